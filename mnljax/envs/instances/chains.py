"""Chains with a small reward near the start and a large one at the far end."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.arrays import from_arrays
from mnljax.envs.importers.tabular import from_tabular, tabular_env


def _walk(states: int, back_stay_on: Any) -> np.ndarray:
    """[S, A, S] transitions from [A, 3] probabilities. A step off either end stays."""
    memory.require("building this chain", 48 * states**2 * len(back_stay_on), "use fewer states")
    steps = np.clip(np.arange(states)[:, None] + np.array([-1, 0, 1]), 0, states - 1)
    return np.einsum("am,smt->sat", back_stay_on, np.eye(states)[steps])


def _river_rewards(states: int, small: float) -> np.ndarray:
    rewards = np.zeros((states, 2))
    rewards[0, 0], rewards[-1, 1] = small, 1
    return rewards


def _chain_rewards(states: int, actions: int) -> np.ndarray:
    rewards = np.zeros((states, actions))
    rewards[:, 0] = 0.1
    rewards[-1] = 1
    return rewards


def riverswim(states: int = 6, horizon: int = 20, *, bound: Any = None) -> FiniteEnv:
    """RiverSwim: action 0 drifts left for certain, and action 1 swims right against the current.

    With the reachable states known, a uniform guess already says to swim right. So this tests
    correctness, not exploration.
    """
    states = validation.count("states", states, least=2)
    transitions = _walk(states, [[1, 0, 0], [0.05, 0.6, 0.35]])
    transitions[0, 1, :2] = transitions[-1, 1, -2:] = 0.4, 0.6
    return from_tabular(transitions, _river_rewards(states, 0.005), horizon, bound=bound)


def blind_river(states: int = 6, horizon: int = 20, *, bound: Any = None) -> FiniteEnv:
    """RiverSwim in which both actions can go back, stay or go on, so the model gives no hint."""
    states = validation.count("states", states, least=2)
    transitions = _walk(states, [[0.9, 0.09, 0.01], [0.05, 0.6, 0.35]])
    return from_tabular(transitions, _river_rewards(states, 0.05), horizon, bound=bound)


def lock(
    key: Array, *, states: int = 10, actions: int = 3, horizon: int = 16, bound: Any = None
) -> FiniteEnv:
    """A combination lock: each state has its own hidden action, and each pair its own parameter.

    The hidden action advances with probability 0.9 and the others with 0.1; otherwise the agent
    falls one step back. Action 0 pays 0.1 and is never the hidden one. The last state pays 1.
    """
    states = validation.count("states", states, least=2)
    actions = validation.count("actions", actions, least=2)
    memory.require("building this chain", 96 * states**2 * actions, "make it smaller")
    hidden = jax.random.randint(validation.random_key(key), (states, 1, 1), 1, actions)
    right, wrong = (_walk(states, [[1 - on, 0, on]] * actions) for on in (0.9, 0.1))
    transitions = jnp.where(jnp.arange(actions)[:, None] == hidden, right, wrong)
    rewards, horizon = _chain_rewards(states, actions), validation.horizon(horizon)
    transitions = validation.real_array("transitions", transitions)
    return tabular_env(transitions, right > 0, rewards[None], horizon, bound, initial_state=0)


def decoy_chain(
    key: Array, *, states: int = 8, actions: int = 6, horizon: int = 12, bound: Any = None
) -> FiniteEnv:
    """Each action advances or resets, with one logit per action for all states and stages.

    The logit is 3 for one hidden action and −1 for the rest. Action 0, the decoy, pays 0.1 and is
    never the hidden one. The last state pays 1.
    """
    states = validation.count("states", states, least=2)
    actions = validation.count("actions", actions, least=2)
    memory.require("building this chain", 80 * states * actions**2, "make it smaller")
    features = np.zeros((states, actions, 2, actions))
    features[:, :, 1] = np.eye(actions)
    successors = np.zeros((states, actions, 2), int)
    successors[:, :, 1] = np.minimum(np.arange(1, states + 1), states - 1)[:, None]
    hidden = jax.random.randint(validation.random_key(key), (), 1, actions)
    theta = jnp.where(jnp.arange(actions) == hidden, 3.0, -1.0)
    rewards = _chain_rewards(states, actions)
    return from_arrays(features, successors, rewards, theta, horizon, bound=bound)
