"""Reinforcement learning in multinomial-logit MDPs, in JAX."""

from mnljax import agents, analysis, envs, kernels
from mnljax.analysis import plot, summary
from mnljax.experiments import run_key, sweep
from mnljax.models import Trajectory
from mnljax.planning import Plan
from mnljax.simulation import Run, optimal_value, policy_value, rollout, run

__all__ = [
    "Plan",
    "Run",
    "Trajectory",
    "agents",
    "analysis",
    "envs",
    "kernels",
    "optimal_value",
    "plot",
    "policy_value",
    "rollout",
    "run",
    "run_key",
    "summary",
    "sweep",
]
