"""From a solution to standard errors, tests and intervals, on arrays alone."""
