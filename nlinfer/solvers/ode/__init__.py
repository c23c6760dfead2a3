"""Fitting differential equations without starting values."""
