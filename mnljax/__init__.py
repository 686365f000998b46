"""Reinforcement learning in multinomial-logit and exponential-family MDPs, in JAX."""

from mnljax import agents, analysis, envs, interop, kernels, models, planning
from mnljax.analysis import plot, summary
from mnljax.caching import keep_compiled
from mnljax.conformance import check_agent, check_env
from mnljax.experiments import (
    Experiment,
    grid,
    load_experiment,
    load_results,
    run_experiment,
    run_key,
    sweep,
)
from mnljax.models import Trajectory, family, logged
from mnljax.offline import fit, learn_features, replay, warm_start
from mnljax.planning import LinearPolicy, Plan
from mnljax.pytree import Node
from mnljax.simulation import Run, optimal_policy, optimal_value, policy_value, rollout, run

__all__ = [
    "Experiment",
    "LinearPolicy",
    "Node",
    "Plan",
    "Run",
    "Trajectory",
    "agents",
    "analysis",
    "check_agent",
    "check_env",
    "envs",
    "family",
    "fit",
    "grid",
    "interop",
    "keep_compiled",
    "kernels",
    "learn_features",
    "load_experiment",
    "load_results",
    "logged",
    "models",
    "optimal_policy",
    "optimal_value",
    "planning",
    "plot",
    "policy_value",
    "replay",
    "rollout",
    "run",
    "run_experiment",
    "run_key",
    "summary",
    "sweep",
    "warm_start",
]
