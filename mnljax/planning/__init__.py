"""Dynamic programming in a known model."""

from mnljax.planning.backward import Solution, backward_induction, evaluate, solve
from mnljax.planning.criteria import optimal_plan, value_and_gradient
from mnljax.planning.plan import Plan, greedy_plan
from mnljax.planning.riccati import LinearPolicy

__all__ = [
    "LinearPolicy",
    "Plan",
    "Solution",
    "backward_induction",
    "evaluate",
    "greedy_plan",
    "optimal_plan",
    "solve",
    "value_and_gradient",
]
