"""Summaries, tables and plots: the only importer of statsmodels and matplotlib."""
