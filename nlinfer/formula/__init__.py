"""Text in, design out: patsy's linear formulas, and arithmetic expressions."""
