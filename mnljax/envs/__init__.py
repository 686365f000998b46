"""Environments: a model with its true parameter."""

from mnljax.envs.arrays import from_arrays
from mnljax.envs.bandits import from_logistic_bandit, needle
from mnljax.envs.benchmark import suite
from mnljax.envs.chains import blind_river, decoy_chain, lock, riverswim
from mnljax.envs.exponential import from_exponential_family
from mnljax.envs.factored import flattened, from_factored, sysadmin
from mnljax.envs.finite import FiniteDynamics, FiniteEnv
from mnljax.envs.grid import on_grid, sinusoidal
from mnljax.envs.linear import LinearDynamics, LinearQuadraticEnv
from mnljax.envs.prior import from_prior
from mnljax.envs.random import random_mnl
from mnljax.envs.systems import laplacian, linear_quadratic
from mnljax.envs.tabular import from_tabular

Env = FiniteEnv | LinearQuadraticEnv
Dynamics = FiniteDynamics | LinearDynamics

__all__ = [
    "Dynamics",
    "Env",
    "FiniteEnv",
    "LinearQuadraticEnv",
    "blind_river",
    "decoy_chain",
    "flattened",
    "from_arrays",
    "from_exponential_family",
    "from_factored",
    "from_logistic_bandit",
    "from_prior",
    "from_tabular",
    "laplacian",
    "linear_quadratic",
    "lock",
    "needle",
    "on_grid",
    "random_mnl",
    "riverswim",
    "sinusoidal",
    "suite",
    "sysadmin",
]
