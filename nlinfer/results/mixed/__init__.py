"""The results of a model with random effects."""
