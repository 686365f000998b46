"""The lower-bound construction of Li et al. (2024), Theorem 3."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.arrays import from_arrays
from mnljax.envs.instances.random import unit_vectors


def from_logistic_bandit(arms: Any, theta: Any, horizon: int, *, bound: Any = None) -> FiniteEnv:
    """H/2 logistic bandits in a row, each learned on its own (Appendix G.1).

    In state 0, arm x leads with probability 1/(1 + exp(−x·θ)) to state 1, which pays 1, and
    otherwise to state 2. Both lead back to state 0.

    Args:
        arms: [A, d].
        theta: [d] for copies of one bandit, or [H/2, d].
        horizon: H, an even number.
        bound: as in `from_arrays`.
    """
    horizon = validation.horizon(horizon, least=2)
    if horizon % 2:
        raise ValueError(f"horizon is {horizon}; pass an even number, two stages for each bandit")
    arms, theta = validation.real_array("arms", arms), validation.real_array("theta", theta)
    if arms.ndim != 2 or 0 in arms.shape:
        raise ValueError(f"arms has shape {arms.shape}; pass [A, d], with no empty axis")
    (actions, dim), bandits = arms.shape, horizon // 2
    if theta.shape not in ((dim,), (bandits, dim)):
        raise ValueError(
            f"theta has shape {theta.shape}; pass [d] = {(dim,)} or [H/2, d] = {(bandits, dim)}"
        )
    _require_room(actions, dim, bandits)
    validation.require_finite("arms", arms)
    validation.require_finite("theta", theta)

    successors = np.broadcast_to(np.array([[2, 1], [0, 0], [0, 0]])[:, None], (3, actions, 2))
    success, failure = successors == 1, np.arange(2) == 0
    rewards = np.broadcast_to(np.array([[0], [1], [0]]), (3, actions))
    # The second stage of each bandit has nothing to learn, and θ = 0.
    stages = np.kron(np.eye(bandits), [[1], [0]])[..., None] * theta
    return from_arrays(
        success[..., None] * arms[:, None],
        successors,
        rewards,
        stages.sum(axis=1),
        horizon,
        mask=success | failure,
        bound=bound,
    )


def _require_room(actions: int, dim: int, bandits: int) -> None:
    needed = 192 * actions * (dim + 2) + 16 * bandits**2 * (dim + 1)
    memory.require("building these bandits", needed, "use fewer arms or a shorter horizon")


def needle(
    key: Array,
    *,
    actions: int = 64,
    dim: int = 8,
    horizon: int = 4,
    norm: Any = 4.0,
    bound: Any = None,
) -> FiniteEnv:
    """Logistic bandits in which success is rare, so that one good arm must be searched for.

    An arm is (1, u)/√2 for a random unit vector u. Each bandit's θ is norm·(−1, w) for its own
    unit vector w, so the logit is −norm·(1 − u·w)/√2.
    """
    actions, dim = validation.count("actions", actions), validation.count("dim", dim, least=2)
    bandits = validation.horizon(horizon, least=2) // 2
    _require_room(actions, dim, bandits)
    arm_key, theta_key = jax.random.split(validation.random_key(key))
    arms = jnp.insert(unit_vectors(arm_key, (actions, dim - 1)), 0, 1, axis=1) / 2**0.5
    theta = jnp.insert(unit_vectors(theta_key, (bandits, dim - 1)), 0, -1, axis=1)
    return from_logistic_bandit(arms, validation.number("norm", norm) * theta, horizon, bound=bound)
