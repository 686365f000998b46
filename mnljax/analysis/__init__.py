"""Summaries and plots of a sweep's results, and the bounds to set beside them."""

from mnljax.analysis import plot as plot
from mnljax.analysis.bounds import kappa_bound, kappa_star, lower_bound_rate, upper_bound
from mnljax.analysis.family_bounds import exp_psrl_bound, exp_ucrl_bound
from mnljax.analysis.history import estimate_history
from mnljax.analysis.intervals import mean_band, mean_interval
from mnljax.analysis.selection import best_settings, environments
from mnljax.analysis.summary import compare, slope, summary, summary_text

__all__ = [
    "best_settings",
    "compare",
    "environments",
    "estimate_history",
    "exp_psrl_bound",
    "exp_ucrl_bound",
    "kappa_bound",
    "kappa_star",
    "lower_bound_rate",
    "mean_band",
    "mean_interval",
    "slope",
    "summary",
    "summary_text",
    "upper_bound",
]
