"""Ridge, lasso and elastic-net fits of a linear predictor."""
