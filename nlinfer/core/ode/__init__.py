"""Means that are defined by ordinary differential equations."""
