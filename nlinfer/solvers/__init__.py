"""Algorithms that minimise a `Problem`. Each is a `Step` on the one loop; `methods.solve` chooses."""
