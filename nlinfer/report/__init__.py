"""Summaries, tables and plots: the only importer of matplotlib."""
