"""Summaries and plots of a sweep's results."""

from mnljax.analysis.summary import mean_interval, summary, summary_text

__all__ = ["mean_interval", "summary", "summary_text"]
