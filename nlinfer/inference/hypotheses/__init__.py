"""Tests of restrictions on a single fit."""
