"""Environments: a model with its true parameter."""

from mnljax.envs.arrays import from_arrays
from mnljax.envs.chains import decoy_chain, riverswim
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.random import random_mnl
from mnljax.envs.tabular import from_tabular

__all__ = ["FiniteEnv", "decoy_chain", "from_arrays", "from_tabular", "random_mnl", "riverswim"]
