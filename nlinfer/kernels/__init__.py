"""Kernel ridge regression and support vector regression, on arrays alone. Both need scikit-learn."""
