"""A function of one run that a user may `vmap`, and that takes its form when it is lowered.

Only then is the device known. Under `vmap`, which would put the runs first, they go last.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from mnljax.backend.devices import even_width
from mnljax.backend.lanes import side_by_side, specialised
from mnljax.backend.target import Target, takes_gpu_form, targeting

# `mapped` says which inputs have a first axis of runs. All outputs have one if any input does.
_runs_p = core.Primitive("runs")
_runs_p.multiple_results = True
# JAX would want a rule of ours for steps such as `searchsorted`. Lowering expands them anyway.
_runs_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]


def with_runs_last(function: Callable, widest: int, *arguments: Any) -> Any:
    """`function(*arguments)`. Under `vmap`, a CPU plays about `widest` runs at a time.

    Derivatives are those of the function as it is written, under a plain `vmap`.
    """
    leaves, structure = jax.tree.flatten(arguments)

    @jax.jit
    def flat(*leaves: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*jax.tree.unflatten(structure, leaves))

    with targeting(Target(whole=True)):
        program, shapes = jax.make_jaxpr(flat, return_shape=True)(*leaves)
    # A rule of ours could not follow a named axis, or a value that the function closes over.
    if program.effects or any(isinstance(x, jax.core.Tracer) for x in program.consts):
        return flat(*leaves)
    mapped = (False,) * len(leaves)
    found = _runs_p.bind(*leaves, function=flat, program=program, widest=widest, mapped=mapped)
    return jax.tree.unflatten(jax.tree.structure(shapes), found)


def _runs(leaves: Sequence[Any], mapped: Sequence[bool]) -> tuple[int, ...]:
    return next((x.shape[:1] for x, each in zip(leaves, mapped, strict=True) if each), ())


def _plain(*leaves: Any, function: Callable, mapped: Sequence[bool], **_: Any) -> list:
    axes = [0 if each else None for each in mapped]
    return jax.tree.leaves((jax.vmap(function, axes) if any(mapped) else function)(*leaves))


def _shapes(*leaves: Any, program: core.ClosedJaxpr, mapped: Sequence[bool], **_: Any) -> list:
    runs = _runs(leaves, mapped)
    return [
        jax.core.ShapedArray((*runs, *x.shape), x.dtype, weak_type=x.weak_type) if runs else x
        for x in program.out_avals
    ]


def _batched(leaves: Sequence[Any], axes: Sequence[int | None], **params: Any) -> tuple[list, list]:
    """A second `vmap` makes more runs."""
    outer = next(x.shape[axis] for x, axis in zip(leaves, axes, strict=True) if axis is not None)
    given = [
        x if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(leaves, axes, strict=True)
    ]
    cases = list(zip(given, (axis is not None for axis in axes), params["mapped"], strict=True))
    inner = next(((x.shape[new],) for x, new, old in cases if old), ())

    def merged(x: Array, new: bool, old: bool) -> Array:
        if not inner or not (new or old):
            return x
        x = jnp.expand_dims(x, [0] * (not new) + [1] * (not old))
        return jnp.broadcast_to(x, (outer, *inner, *x.shape[2:])).reshape(
            outer * inner[0], *x.shape[2:]
        )

    mapped = tuple(new or old for _, new, old in cases)
    found = _runs_p.bind(*(merged(*case) for case in cases), **params | {"mapped": mapped})
    return [x.reshape(outer, *inner, *x.shape[1:]) for x in found], [0] * len(found)


def _tangents(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    """Only the leaves that vary are differentiated: some agents have no derivative in others."""
    varying = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def of_varying(own: dict[int, Array]) -> Any:
        return _plain(*(own.get(i, x) for i, x in enumerate(primals)), **params)

    return jax.jvp(of_varying, ({i: primals[i] for i in varying},), (varying,))


def _for_platform(
    platform: str,
    *leaves: Any,
    function: Callable,
    program: core.ClosedJaxpr,
    widest: int,
    mapped: Sequence[bool],
) -> list[Array]:
    gpu, runs = takes_gpu_form(platform), _runs(leaves, mapped)
    if not runs:
        with targeting(Target(gpu, whole=True)):
            return specialised(jax.make_jaxpr(function)(*leaves) if gpu else program, leaves, gpu)
    if runs == (0,):
        return _plain(*leaves, function=function, mapped=mapped)
    width = runs[0] if gpu else even_width(runs[0], widest)
    return jax.tree.leaves(_in_tiles(side_by_side(function, gpu), runs[0], width, mapped, leaves))


def _in_tiles(
    function: Callable, runs: int, width: int, mapped: Sequence[bool], leaves: Sequence[Array]
) -> Any:
    """Lanes beyond the runs repeat the last, only to fill the width."""
    count = math.ceil(runs / width)
    lanes = jnp.minimum(jnp.arange(count * width), runs - 1).reshape(count, width)

    def tile(lanes: Array) -> Any:
        own = [x[lanes] if each else x[None] for x, each in zip(leaves, mapped, strict=True)]
        found = function(*(x.transpose(*range(1, x.ndim), 0) for x in own))
        return jax.tree.map(lambda x: x.transpose(x.ndim - 1, *range(x.ndim - 1)), found)

    found = jax.lax.map(tile, lanes)
    return jax.tree.map(lambda x: x.reshape(count * width, *x.shape[2:])[:runs], found)


_runs_p.def_impl(_plain)
_runs_p.def_abstract_eval(_shapes)
ad.primitive_jvps[_runs_p] = _tangents
batching.primitive_batchers[_runs_p] = _batched
mlir.register_lowering(_runs_p, mlir.lower_fun(partial(_for_platform, "gpu")))
mlir.register_lowering(_runs_p, mlir.lower_fun(partial(_for_platform, "cpu")), "cpu")
