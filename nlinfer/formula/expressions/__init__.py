"""Arithmetic that is parsed and never run as Python: curves, variance functions and hypotheses."""
