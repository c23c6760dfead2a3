"""Experiments for a class: compare the algorithms, count how often intervals cover, and test a link for convexity."""

from nlinfer.teaching.convexity import Convexity, check_convexity
from nlinfer.teaching.intervals import coverage
from nlinfer.teaching.solvers import compare_solvers, plot_paths

__all__ = ["Convexity", "check_convexity", "compare_solvers", "coverage", "plot_paths"]
