"""Each primitive of JAX on arrays that have one more last axis, of lanes.

`jax.vmap` does the same, but moves that axis to the front at every look-up, loop and reshape.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from mnljax.backend.fences import computed_once

_LONGEST_WRITTEN_OUT = 32  # terms of a product in which both factors have lanes
_FEWEST_FUSED_DRAWS = 128  # fewer are not worth the longer program
_ROTATIONS = (17, 29, 16, 24), (13, 15, 26, 6)  # Threefry-2x32 (Salmon et al. 2011)


class Lanes(NamedTuple):
    """A value. One that does not vary has no axis of lanes."""

    array: Any
    varies: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """In one lane."""
        shape = jnp.shape(self.array)
        return shape[:-1] if self.varies else shape

    def spread(self, width: int, shape: tuple[int, ...] | None = None) -> Array:
        """With the axis of lanes, and broadcast to `shape` in each."""
        own, whole = self.shape, (*(self.shape if shape is None else shape), width)
        if self.varies and own == whole[:-1]:
            return self.array
        axes = (*range(len(own)), *[len(whole) - 1] * self.varies)
        return lax.broadcast_in_dim(self.array, whole, axes)


# From an equation, its inputs and the width, to results that vary. None leaves it to `jax.vmap`.
Rule = Callable[[JaxprEqn, Sequence[Lanes], int], Any]


def bind(equation: JaxprEqn, *arrays: Any, **changed: Any) -> Any:
    with equation.ctx.manager:
        params = equation.primitive.get_bind_params(equation.params | changed)
        return equation.primitive.bind(*arrays, **params)


def by_vmap(function: Callable, inputs: Sequence[Lanes], width: int) -> Any:
    axes = [-1 if x.varies else None for x in inputs]
    return jax.vmap(function, axes, -1, axis_size=width)(*(x.array for x in inputs))


def _elementwise(equation: Any, inputs: Sequence[Lanes], width: int) -> Any:
    shape, scalars_pass = equation.outvars[0].aval.shape, equation.primitive.name != "select_n"
    stays = [scalars_pass and not (x.varies or x.shape) for x in inputs]
    return bind(
        equation,
        *(x.array if own else x.spread(width, shape) for x, own in zip(inputs, stays, strict=True)),
    )


def _threefry(equation: Any, inputs: Sequence[Lanes], width: int) -> Any:
    """JAX's generator, bit for bit. Its own form for a CPU goes through memory in every round."""
    shape = equation.outvars[0].aval.shape
    if math.prod(shape) * width < _FEWEST_FUSED_DRAWS:
        return _elementwise(equation, inputs, width)
    first, second, x, y = (one.spread(width, shape) for one in inputs)
    keys = first, second, first ^ second ^ np.uint32(0x1BD11BDA)
    x, y = x + first, y + second
    for n in range(1, 6):
        for bits in _ROTATIONS[n % 2]:
            x += y
            y = x ^ ((y << bits) | (y >> (32 - bits)))
        x, y = x + keys[n % 3], y + keys[(n + 1) % 3] + n
    return computed_once(x), computed_once(y)


def _along_own_axes(equation: JaxprEqn, inputs: Sequence[Lanes], width: int) -> Any:
    return bind(equation, *(x.spread(width) for x in inputs))


def _extending(added: Callable[[int, int], dict[str, Any]]) -> Rule:
    """For a primitive whose parameters have an entry for each axis: `added(width, rank)`."""

    def rule(equation: Any, inputs: Sequence[Lanes], width: int) -> Any:
        first, *rest = inputs
        if any(x.varies for x in rest) or equation.params.get("dimensions") is not None:
            return None
        entries, params = added(width, len(equation.outvars[0].aval.shape)), equation.params
        longer = {
            name: (*params[name], x) for name, x in entries.items() if params[name] is not None
        }
        return bind(equation, first.array, *(x.array for x in rest), **longer)

    return rule


def _dynamic_slice(equation: JaxprEqn, inputs: Sequence[Lanes], width: int) -> Any:
    updates = equation.primitive.name == "dynamic_update_slice"
    arrays, starts = inputs[: 1 + updates], inputs[1 + updates :]
    if not starts or any(x.varies for x in starts):
        return None
    sizes = {} if updates else {"slice_sizes": (*equation.params["slice_sizes"], width)}
    indices = *(x.array for x in starts), jnp.zeros_like(starts[0].array)
    return bind(equation, *(x.spread(width) for x in arrays), *indices, **sizes)


def _paired(numbers: Any, index_field: str, operand: Lanes, indices: Lanes) -> Any:
    """Dimension numbers under which each lane's indices point into that lane."""
    return numbers._replace(
        operand_batching_dims=(*numbers.operand_batching_dims, len(operand.shape)),
        **{index_field: (*getattr(numbers, index_field), len(indices.shape) - 1)},
    )


def _index_array(indices: Lanes) -> Array:
    return indices.array.swapaxes(-1, -2) if indices.varies else indices.array


def _gather(equation: Any, inputs: Sequence[Lanes], width: int) -> Any:
    operand, indices = inputs
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    if not indices.varies:
        last = len(equation.outvars[0].aval.shape)
        numbers, sizes = numbers._replace(offset_dims=(*numbers.offset_dims, last)), (*sizes, width)
    elif operand.varies:
        numbers = _paired(numbers, "start_indices_batching_dims", operand, indices)
        sizes = *sizes, 1
    changed = {"dimension_numbers": numbers, "slice_sizes": sizes} | _unordered(indices)
    return bind(equation, operand.array, _index_array(indices), **changed)


def _scatter(equation: JaxprEqn, inputs: Sequence[Lanes], width: int) -> Any:
    (operand, indices, updates), numbers = inputs, equation.params["dimension_numbers"]
    if indices.varies:
        numbers = _paired(numbers, "scatter_indices_batching_dims", operand, indices)
    else:
        window = *numbers.update_window_dims, len(updates.shape)
        numbers = numbers._replace(update_window_dims=window)
    arrays = operand.spread(width), _index_array(indices), updates.spread(width)
    return bind(equation, *arrays, dimension_numbers=numbers, **_unordered(indices))


def _unordered(indices: Lanes) -> dict[str, bool]:
    return {"indices_are_sorted": False, "unique_indices": False} if indices.varies else {}


def _dot_general(equation: Any, inputs: Sequence[Lanes], width: int) -> Any:
    (left, right), (summed, batch) = inputs, equation.params["dimension_numbers"]
    if not left.varies:
        return bind(equation, left.array, right.array)
    shared, own = len(batch[0]), len(left.shape) - len(summed[0])
    if not right.varies or len(summed[0]) != 1:
        return None
    if not 0 < left.shape[summed[0][0]] <= _LONGEST_WRITTEN_OUT:
        return None
    result = equation.outvars[0].aval
    first, second = (
        jnp.moveaxis(x.array.astype(result.dtype), (*axes, *kept), range(1 + shared))
        for x, axes, kept in zip(inputs, summed, batch, strict=True)
    )
    first = jnp.expand_dims(first, range(1 + own, 1 + len(result.shape)))
    second = jnp.expand_dims(second, range(1 + shared, 1 + own))
    return reduce(operator.add, map(operator.mul, first, second))


ELEMENTWISE = frozenset(
    """abs add add_any and ceil clamp clz convert_element_type copy cos div eq erf_inv exp exp2
    expm1 fence floor ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg not
    or pow rem round rsqrt select_n shift_left shift_right_logical sign sin sqrt square
    stop_gradient sub tanh threefry2x32 xor""".split()  # noqa: SIM905
)
_ALONG_OWN_AXES = """argmax argmin concatenate cummax cummin cumprod cumsum reduce_and reduce_max
    reduce_min reduce_or reduce_prod reduce_sum rev sort split squeeze stack""".split()  # noqa: SIM905

RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(_ALONG_OWN_AXES, _along_own_axes),
    **dict.fromkeys(["dynamic_slice", "dynamic_update_slice"], _dynamic_slice),
    **dict.fromkeys(["scatter", "scatter-add", "scatter-max", "scatter-min"], _scatter),
    "broadcast_in_dim": _extending(lambda n, rank: {"shape": n, "broadcast_dimensions": rank}),
    "dot_general": _dot_general,
    "gather": _gather,
    "pad": _extending(lambda n, rank: {"padding_config": (0, 0, 0)}),
    "reshape": _extending(lambda n, rank: {"new_sizes": n}),
    "slice": _extending(lambda n, rank: {"start_indices": 0, "limit_indices": n, "strides": 1}),
    "threefry2x32": _threefry,
    "tile": _extending(lambda n, rank: {"reps": 1}),
    "transpose": _extending(lambda n, rank: {"permutation": rank}),
}
