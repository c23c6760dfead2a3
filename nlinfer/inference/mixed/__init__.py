"""Random effects of one grouping factor: the marginal likelihood, its maximum, and inference from it."""
