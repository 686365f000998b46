"""Environments: a model with its true parameter."""

from mnljax.envs.finite import FiniteDynamics, FiniteEnv
from mnljax.envs.importers.arrays import from_arrays, model_from_arrays
from mnljax.envs.importers.exponential import from_exponential_family
from mnljax.envs.importers.factored import flattened, from_factored, sysadmin
from mnljax.envs.importers.grid import on_grid, sinusoidal
from mnljax.envs.importers.linear_quadratic import laplacian, linear_quadratic
from mnljax.envs.importers.tabular import from_tabular
from mnljax.envs.importers.toy_text import from_gymnasium
from mnljax.envs.instances.bandits import from_logistic_bandit, needle
from mnljax.envs.instances.chains import blind_river, decoy_chain, lock, riverswim
from mnljax.envs.instances.prior import from_prior
from mnljax.envs.instances.random import random_mnl
from mnljax.envs.instances.shops import assortment, from_assortment, shelves
from mnljax.envs.instances.suite import suite
from mnljax.envs.linear import LinearDynamics, LinearQuadraticEnv
from mnljax.envs.misspecification import (
    Misspecified,
    misspecified,
    truth_of,
    with_features,
)
from mnljax.envs.misspecification import dynamics_of as dynamics_of
from mnljax.envs.protocols import Dynamics, Env

__all__ = [
    "Dynamics",
    "Env",
    "FiniteDynamics",
    "FiniteEnv",
    "LinearDynamics",
    "LinearQuadraticEnv",
    "Misspecified",
    "assortment",
    "blind_river",
    "decoy_chain",
    "flattened",
    "from_arrays",
    "from_assortment",
    "from_exponential_family",
    "from_factored",
    "from_gymnasium",
    "from_logistic_bandit",
    "from_prior",
    "from_tabular",
    "laplacian",
    "linear_quadratic",
    "lock",
    "misspecified",
    "model_from_arrays",
    "needle",
    "on_grid",
    "random_mnl",
    "riverswim",
    "shelves",
    "sinusoidal",
    "suite",
    "sysadmin",
    "truth_of",
    "with_features",
]
