"""Intervals that refit the model, or invert it."""
