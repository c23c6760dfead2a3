"""Algorithms that minimise a `Problem`.

Each is a `loop.Step`. `solve` holds the defaults, and `methods` the table of those that ``fit(method=)`` can name.
"""
