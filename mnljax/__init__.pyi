from . import agents, analysis, envs, interop, kernels, models, planning
from .analysis import plot, summary
from .analysis.report_files import write_report
from .backend.caching import keep_compiled
from .conformance import check_agent, check_env
from .envs.labelled import labelled
from .experiments import (
    Experiment,
    grid,
    load_experiment,
    load_results,
    prune,
    run_experiment,
    run_key,
    sweep,
)
from .models import Trajectory, family, logged
from .offline import fit, fit_choices, learn_features, replay, warm_start
from .planning import LinearPolicy, Plan
from .pytree import Node
from .saving import load_state, save_state
from .simulation import Run, optimal_policy, optimal_value, policy_value, rollout, run, state_values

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
    "fit_choices",
    "grid",
    "interop",
    "keep_compiled",
    "kernels",
    "labelled",
    "learn_features",
    "load_experiment",
    "load_results",
    "load_state",
    "logged",
    "models",
    "optimal_policy",
    "optimal_value",
    "planning",
    "plot",
    "policy_value",
    "prune",
    "replay",
    "rollout",
    "run",
    "run_experiment",
    "run_key",
    "save_state",
    "state_values",
    "summary",
    "sweep",
    "warm_start",
    "write_report",
]
