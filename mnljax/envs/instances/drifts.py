"""Problems that change."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.drifting import changing, shown_start
from mnljax.envs.importers.arrays import from_arrays
from mnljax.envs.instances.chains import decoy_chain
from mnljax.envs.instances.random import random_tables
from mnljax.envs.protocols import Env
from mnljax.envs.switches import switching

_BITS = 32


def abrupt_switch(
    key: Array, *, at: int = 1001, states: int = 8, actions: int = 6, horizon: int = 12
) -> Env:
    """A `decoy_chain` in which another action is the hidden one from episode `at` on."""
    actions, at = (
        validation.count("actions", actions, least=3),
        validation.count("at", at, least=2, most=2**31 - 1),
    )
    first = decoy_chain(key, states=states, actions=actions, horizon=horizon)
    theta = first.theta
    return switching([first, first.with_theta(theta.at[1:].set(jnp.roll(theta[1:], 1)))], [at])


def slow_rotation(
    key: Array,
    *,
    period: int = 4000,
    states: int = 20,
    actions: int = 4,
    outcomes: int = 4,
    dim: int = 8,
    horizon: int = 10,
) -> Env:
    """A `random_mnl` whose shared θ turns in a plane, once in `period` episodes."""
    dim, period = (
        validation.count("dim", dim, least=2),
        validation.count("period", period, most=2**31 - 1),
    )
    features, successors, rewards, (theta, other) = random_tables(
        key, states, actions, outcomes, dim, stages=2
    )
    across = other - (other @ theta) * theta
    plane = 3 * jnp.stack([theta, across / jnp.linalg.norm(across)])
    first = from_arrays(features, successors, rewards, plane[0], horizon)

    def make(_: Array, episode: Array) -> Env:
        angle = 2 * np.pi * ((episode - 1) % period) / period
        return first.with_theta(jnp.cos(angle) * plane[0] + jnp.sin(angle) * plane[1], first.bound)

    return changing(make)


def fresh_features(
    key: Array,
    *,
    states: int = 20,
    actions: int = 4,
    outcomes: int = 4,
    dim: int = 8,
    horizon: int = 10,
) -> Env:
    """A `random_mnl` with new features in every episode of every run: random signs, over √d."""
    features, successors, rewards, theta = random_tables(
        key, states, actions, outcomes, dim, horizon
    )
    *shape, dim = features.shape
    words, places = divmod(np.arange(dim, dtype=np.uint32), _BITS)

    def make(key: Array, episode: Array) -> Env:
        bits = jax.random.bits(
            jax.random.fold_in(key, episode), (*shape, int(words[-1]) + 1), "uint32"
        )
        positive = (jnp.repeat(bits, _BITS, axis=-1)[..., :dim] >> places) & 1 == 1
        return from_arrays(
            jnp.where(positive, 1, -1) / dim**0.5, successors, rewards, 3 * theta, horizon
        )

    return changing(make)


def random_start(
    key: Array,
    *,
    states: int = 20,
    actions: int = 4,
    outcomes: int = 4,
    dim: int = 8,
    horizon: int = 10,
) -> Env:
    """A `random_mnl` whose first state is drawn evenly, and shown before each plan."""
    features, successors, rewards, theta = random_tables(
        key, states, actions, outcomes, dim, horizon
    )
    even = np.full(len(features), 1 / len(features))
    return shown_start(
        from_arrays(features, successors, rewards, 3 * theta, horizon, initial_state=even)
    )
