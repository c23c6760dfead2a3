"""Linear formulas: patsy's terms, the Python within them, and the columns that they make."""
