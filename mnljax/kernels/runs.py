"""The axis of runs. In a sweep, every leaf ends in one; length 1 means that the runs share it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import computed_once

Method = TypeVar("Method", bound=Callable)

VECTOR = 16  # the runs that fill a CPU's widest register


def even_width(runs: int, widest: int) -> int:
    """The whole vectors that hold each of the fewest equal tiles of about `widest` runs or less."""
    # With too few runs to fill a vector, each runs alone and XLA vectorises over its states.
    if min(runs, widest) < VECTOR // 2:
        return 1
    return math.ceil(runs / math.ceil(runs / widest) / VECTOR) * VECTOR


def per_key(draw: Callable[[Array], Any], key: Array) -> Any:
    """`draw(key)` for one key, or for a row of keys with the results along a last axis."""
    return draw(key) if key.ndim == 0 else jax.vmap(draw, out_axes=-1)(key)


def random_table(sampler: Callable, key: Array, shape: tuple[int, ...]) -> Array:
    """`sampler(key, shape)` for each key. Drawn flat and stored, so that XLA vectorises it."""
    flat = per_key(lambda key: computed_once(sampler(key, [math.prod(shape)])), key)
    return computed_once(flat).reshape(*shape, *key.shape)


def per_run(function: Callable) -> Callable:
    """Lift a function of one run to arguments that end in an axis of runs."""

    def lifted(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        mapped = jax.vmap(
            lambda *one: function(*jax.tree.unflatten(structure, one)),
            in_axes=[None if leaf.shape[-1] == 1 else -1 for leaf in leaves],
            out_axes=-1,
            axis_size=max(leaf.shape[-1] for leaf in leaves),
        )
        return mapped(*(leaf[..., 0] if leaf.shape[-1] == 1 else leaf for leaf in leaves))

    return lifted


def for_each_run(tree: Any, runs: int) -> Any:
    """The pytree with a copy for each run of every leaf that they shared."""
    # The cast drops a weak type, which would compile a loop's next call anew.
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], runs)).astype(x.dtype), tree)


def handles_runs(method: Method) -> Method:
    """Mark a method that works with a last axis of runs as well as without.

    On a CPU that is several times faster than `vmap`, which puts the runs first. The mark is on
    the method and not its class, so that an override written for one run does not inherit it.
    """
    method.handles_runs = True  # type: ignore[attr-defined]
    return method


def across_runs(method: Any, batch_rank: int) -> Callable:
    """A pytree's bound method, lifted to `batch_rank` last axes unless it handles them itself."""
    if batch_rank == 0 or getattr(method, "handles_runs", False):
        return method
    function = method.__func__
    for _ in range(batch_rank):
        function = per_run(function)
    return partial(function, method.__self__)
