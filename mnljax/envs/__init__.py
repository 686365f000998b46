"""Environments: a model with its true parameter."""

from mnljax.envs.arrays import from_arrays
from mnljax.envs.bandits import from_logistic_bandit, needle
from mnljax.envs.benchmark import suite
from mnljax.envs.chains import blind_river, decoy_chain, lock, riverswim
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.random import random_mnl
from mnljax.envs.tabular import from_tabular

__all__ = [
    "FiniteEnv",
    "blind_river",
    "decoy_chain",
    "from_arrays",
    "from_logistic_bandit",
    "from_tabular",
    "lock",
    "needle",
    "random_mnl",
    "riverswim",
    "suite",
]
