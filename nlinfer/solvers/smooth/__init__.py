"""The default steps for a smooth loss: second-order ones, and secant ones to finish."""
