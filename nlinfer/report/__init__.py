"""Summaries, tables and plots, of anything that meets the protocols in `protocols`."""
