"""Makes a user's `vmap`, which would put the runs first, put them last and in tiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.custom_derivatives import SymbolicZero

from mnljax.kernels.runs import even_width
from mnljax.validation import is_traced


def with_runs_last(function: Callable, widest: int | None, *arguments: Any) -> Any:
    """`function(*arguments)`, where `function` takes one run, or a last axis of runs on every leaf.

    Under `vmap` it gets that axis, about `widest` runs at a time or all at once, and must return it
    at that length. Derivatives are those of the function of one run, under a plain `vmap`.
    """
    leaves, structure = jax.tree.flatten(arguments)
    plain = jax.jit(lambda leaves: function(*jax.tree.unflatten(structure, leaves)))
    program = jax.make_jaxpr(plain)(leaves)
    # JAX's custom rules cannot follow a named axis, or a value that the function closes over.
    if program.effects or is_traced(program.consts):
        return plain(leaves)

    mapped = custom_vmap(plain)

    @mapped.def_vmap
    def _(runs: int, batched: list[list[bool]], leaves: list[Array]) -> Any:
        tiled = partial(_in_tiles, plain, runs, widest, batched[0])
        # Under a second `vmap` the tiles would outgrow a CPU's cache.
        found = (sequential_vmap(tiled) if widest else tiled)(leaves)
        return found, jax.tree.map(lambda _: True, found)

    differentiable = jax.custom_jvp(lambda leaves: mapped(leaves))
    differentiable.defjvp(partial(_tangents, plain), symbolic_zeros=True)
    return differentiable(leaves)


def _in_tiles(
    function: Callable, runs: int, widest: int | None, batched: list[bool], leaves: list[Array]
) -> Any:
    """`vmap(function)`. Lanes beyond the runs repeat the last, only to fill the width."""
    if runs == 0:
        return jax.vmap(function, ([0 if each else None for each in batched],))(leaves)
    width = runs if widest is None else even_width(runs, widest)
    count = math.ceil(runs / width)
    lanes = jnp.minimum(jnp.arange(count * width), runs - 1).reshape(count, width)

    def tile(lanes: Array) -> Any:
        own = [x[lanes] if each else x[None] for x, each in zip(leaves, batched, strict=True)]
        found = function([x.transpose(*range(1, x.ndim), 0) for x in own])
        return jax.tree.map(lambda x: x.transpose(x.ndim - 1, *range(x.ndim - 1)), found)

    found = jax.lax.map(tile, lanes)
    return jax.tree.map(lambda x: x.reshape(count * width, *x.shape[2:])[:runs], found)


def _tangents(function: Callable, primals: tuple[list], tangents: tuple[list]) -> Any:
    """Only the leaves that vary are differentiated: some agents have no derivative in others."""
    varying = {i: x for i, x in enumerate(tangents[0]) if not isinstance(x, SymbolicZero)}

    def of_varying(own: dict[int, Array]) -> Any:
        return function([own.get(i, x) for i, x in enumerate(primals[0])])

    return jax.jvp(of_varying, ({i: primals[0][i] for i in varying},), (varying,))
