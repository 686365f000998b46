"""Environments: a model with its true parameter."""

from mnljax.envs.bandit import BanditEnv
from mnljax.envs.drifting import changing, shown_start
from mnljax.envs.finite import FiniteDynamics, FiniteEnv
from mnljax.envs.hidden_rewards import unknown_rewards
from mnljax.envs.importers.arrays import from_arrays, model_from_arrays
from mnljax.envs.importers.bandits import assortment_bandit, logistic_bandit
from mnljax.envs.importers.continuing import continuing
from mnljax.envs.importers.exponential import from_exponential_family
from mnljax.envs.importers.factored import flattened, from_factored, sysadmin
from mnljax.envs.importers.function import from_function
from mnljax.envs.importers.grid import on_grid, sinusoidal
from mnljax.envs.importers.linear_quadratic import laplacian, linear_quadratic
from mnljax.envs.importers.outcomes import Outcome
from mnljax.envs.importers.shops import from_assortment, shelves
from mnljax.envs.importers.tabular import from_tabular
from mnljax.envs.importers.toy_text import from_gymnasium
from mnljax.envs.instances.arms import bandit_suite, random_arms, random_items
from mnljax.envs.instances.bandits import from_logistic_bandit, needle
from mnljax.envs.instances.chains import blind_river, decoy_chain, lock, riverswim
from mnljax.envs.instances.drifts import abrupt_switch, fresh_features, random_start, slow_rotation
from mnljax.envs.instances.long_run import continuing_suite, priced_queue, two_states
from mnljax.envs.instances.prior import from_prior
from mnljax.envs.instances.random import random_mnl
from mnljax.envs.instances.shops import assortment
from mnljax.envs.instances.suite import suite
from mnljax.envs.linear import LinearDynamics, LinearQuadraticEnv
from mnljax.envs.misspecification import (
    Misspecified,
    misspecified,
    truth_of,
    with_features,
)
from mnljax.envs.misspecification import dynamics_of as dynamics_of
from mnljax.envs.protocols import Dynamics, Env, in_episode
from mnljax.envs.switches import switching

__all__ = [
    "BanditEnv",
    "Dynamics",
    "Env",
    "FiniteDynamics",
    "FiniteEnv",
    "LinearDynamics",
    "LinearQuadraticEnv",
    "Misspecified",
    "Outcome",
    "abrupt_switch",
    "assortment",
    "assortment_bandit",
    "bandit_suite",
    "blind_river",
    "changing",
    "continuing",
    "continuing_suite",
    "decoy_chain",
    "flattened",
    "fresh_features",
    "from_arrays",
    "from_assortment",
    "from_exponential_family",
    "from_factored",
    "from_function",
    "from_gymnasium",
    "from_logistic_bandit",
    "from_prior",
    "from_tabular",
    "in_episode",
    "laplacian",
    "linear_quadratic",
    "lock",
    "logistic_bandit",
    "misspecified",
    "model_from_arrays",
    "needle",
    "on_grid",
    "priced_queue",
    "random_arms",
    "random_items",
    "random_mnl",
    "random_start",
    "riverswim",
    "shelves",
    "shown_start",
    "sinusoidal",
    "slow_rotation",
    "suite",
    "switching",
    "sysadmin",
    "truth_of",
    "two_states",
    "unknown_rewards",
    "with_features",
]
