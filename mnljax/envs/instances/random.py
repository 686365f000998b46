"""Dense random instances."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.arrays import from_arrays


def random_mnl(
    key: Array,
    *,
    states: int = 20,
    actions: int = 4,
    outcomes: int = 4,
    dim: int = 8,
    horizon: int = 10,
    norm: Any = 3.0,
    bound: Any = None,
    shared: bool = False,
) -> FiniteEnv:
    """Unit features and parameters of the given `norm`, all in uniformly random directions.

    Each pair reaches `outcomes` distinct states. A state pays u⁴ for uniform u, whatever the
    action. Stages have their own θ unless `shared`. Such instances hardly test exploration.
    """
    horizon, norm = validation.horizon(horizon), validation.number("norm", norm, zero=True)
    stages = None if validation.flag("shared", shared) else horizon
    features, successors, rewards, theta = random_tables(
        key, states, actions, outcomes, dim, stages
    )
    return from_arrays(features, successors, rewards, norm * theta, horizon, bound=bound)


def random_tables(
    key: Array, states: int, actions: int, outcomes: int, dim: int, stages: int | None
) -> tuple[Array, Array, Array, Array]:
    """Features, successors, rewards, and a unit θ for each of the `stages` or one for all."""
    states, actions = validation.count("states", states), validation.count("actions", actions)
    outcomes, dim = validation.count("outcomes", outcomes), validation.count("dim", dim)
    theta_shape = (dim,) if stages is None else (validation.horizon(stages), dim)
    if outcomes > states:
        raise ValueError(f"outcomes is {outcomes}; pass at most states, which is {states}")
    needed = 32 * (states * actions * outcomes * (dim + 2) + math.prod(theta_shape))
    memory.require("building this instance", needed, "make it smaller")
    return _draw(validation.random_key(key), (states, actions, outcomes), theta_shape)


def unit_vectors(key: Array, shape: tuple[int, ...]) -> Array:
    vectors = jax.random.normal(key, shape)
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True)


@partial(jax.jit, static_argnums=(1, 2))
def _draw(key: Array, shape: tuple[int, int, int], theta_shape: tuple[int, ...]) -> Any:
    keys = jax.random.split(key, 4)
    rewards = jnp.broadcast_to(jax.random.uniform(keys[2], (shape[0], 1)) ** 4, shape[:2])
    features = unit_vectors(keys[0], (*shape, theta_shape[-1]))
    return features, _distinct_states(keys[1], shape), rewards, unit_vectors(keys[3], theta_shape)


def _distinct_states(key: Array, shape: tuple[int, int, int]) -> Array:
    """Floyd's sampling without replacement, whose cost per pair does not grow with the states."""
    states, _, outcomes = shape

    def add(slot: Array, chosen: Array) -> Array:
        last = states - outcomes + slot
        draw = jax.random.randint(jax.random.fold_in(key, slot), shape[:2], 0, last + 1)
        taken = (chosen == draw[..., None]).any(-1)
        return chosen.at[..., slot].set(jnp.where(taken, last, draw))

    return jax.lax.fori_loop(0, outcomes, add, jnp.full(shape, -1))
