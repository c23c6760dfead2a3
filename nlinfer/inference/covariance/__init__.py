"""Covariances of a fit. A new one subclasses `base.CovarianceType`, and gets its name in `options`."""
