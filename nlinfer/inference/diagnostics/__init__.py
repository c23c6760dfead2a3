"""Checks of a single fit: its rows' influence, its mean and its variance."""
