"""Dynamic programming in a known model."""

from mnljax.planning.backward import Solution, backward_induction, evaluate, solve
from mnljax.planning.plan import Plan, greedy_plan

__all__ = ["Plan", "Solution", "backward_induction", "evaluate", "greedy_plan", "solve"]
