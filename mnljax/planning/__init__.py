"""Dynamic programming in a known model."""

from mnljax.planning.backward import backward_induction, evaluate, optimal_q
from mnljax.planning.plan import Plan, greedy_plan

__all__ = ["Plan", "backward_induction", "evaluate", "greedy_plan", "optimal_q"]
