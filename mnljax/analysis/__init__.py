"""Summaries and plots of a sweep's results, and the bounds to set beside them."""

from mnljax.analysis.bounds import kappa_bound, kappa_star, lower_bound_rate, upper_bound
from mnljax.analysis.family_bounds import exp_psrl_bound, exp_ucrl_bound
from mnljax.analysis.summary import mean_interval, summary, summary_text

__all__ = [
    "exp_psrl_bound",
    "exp_ucrl_bound",
    "kappa_bound",
    "kappa_star",
    "lower_bound_rate",
    "mean_interval",
    "summary",
    "summary_text",
    "upper_bound",
]
