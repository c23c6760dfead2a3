"""Algorithms that run only when ``fit(method=)`` names them, for comparison and teaching."""
