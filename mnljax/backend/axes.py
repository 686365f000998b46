"""Operations along a short leading axis, such as outcomes or feature coordinates.

Every array in mnljax keeps its small axes first and its batch axes last. XLA turns a sum written
term by term into one vectorised loop over the batch, and is many times slower on the same sum
written as a reduction. These helpers choose by length, so each formula is written once.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.fences import computed_once
from mnljax.backend.target import target

LONGEST_UNROLLED = 16
_FOLDED_PARTS = 8
_LARGEST_INDICATOR = 2**20


def add_all(terms: Iterable[Array]) -> Array:
    return reduce(operator.add, terms)


def _fold(pairwise: Callable, whole: Callable, term: Callable[..., Array], operands: Any) -> Array:
    length = max(map(len, jax.tree.leaves(operands)))

    def part(index: int | slice, x: Array) -> Array:
        return x[index] if len(x) > 1 else x if isinstance(index, slice) else x[0]

    def over(indices: Iterable[int | slice]) -> Iterator[Array]:
        return (term(*jax.tree.map(partial(part, i), operands)) for i in indices)

    if length <= LONGEST_UNROLLED:
        return reduce(pairwise, over(range(length)))
    if target().gpu:
        return whole(term(*operands), axis=0)
    # A long axis is folded onto a shorter one, a few equal parts at a time.
    width, left = divmod(length, _FOLDED_PARTS)
    parts = (slice(start, start + width) for start in range(left, length, width))
    shorter = reduce(pairwise, over(parts))
    if not jnp.issubdtype(shorter.dtype, jnp.floating):
        return whole(term(*operands), axis=0)
    rest = _fold(pairwise, whole, jnp.asarray, [computed_once(shorter)])
    return computed_once(reduce(pairwise, over(range(left)), rest))


def sum_over(term: Callable[..., Array], *operands: Any) -> Array:
    """Σᵢ term(x[i], y[i], ...). `term` must also work on the whole operands, by broadcasting."""
    return _fold(operator.add, jnp.sum, term, operands)


def max_over(term: Callable[..., Array], *operands: Any) -> Array:
    """maxᵢ term(x[i], y[i], ...), as `sum_over`."""
    return _fold(jnp.maximum, jnp.max, term, operands)


def total(x: Array) -> Array:
    return sum_over(jnp.asarray, x)


def sum_to(shape: tuple[int, ...], *factors: Array) -> Array:
    """The product of arrays of one rank, summed over the axes where `shape` has length 1."""
    factors = tuple(map(computed_once, factors))
    whole = jnp.broadcast_shapes(*(x.shape for x in factors))
    axes, fused = [axis for axis, length in enumerate(whole) if length > shape[axis]], 1
    # Outermost first, so that each sum adds long contiguous rows, and a few short axes at once.
    for axis in axes:
        varying = [jnp.moveaxis(x, axis, 0) for x in factors if x.shape[axis] > 1]
        summed = jnp.expand_dims(sum_over(lambda *x: reduce(operator.mul, x), *varying), axis)
        fused *= whole[axis]
        if fused >= _FOLDED_PARTS or axis == axes[-1]:
            summed, fused = computed_once(summed), 1
        factors = summed, *(x for x in factors if x.shape[axis] == 1)
    return reduce(operator.mul, factors)


def largest(x: Array) -> Array:
    return max_over(jnp.asarray, x)


def extremes(x: Array, mask: Array) -> tuple[Array, Array]:
    """The least and the greatest x[i] where mask[i] is true."""
    return -largest(jnp.where(mask, -x, -jnp.inf)), largest(jnp.where(mask, x, -jnp.inf))


def dot(x: Array, y: Array) -> Array:
    """Σᵢ x[i]·y[i], where x[i] and y[i] have the same rank."""
    return sum_over(operator.mul, x, y)


def positions(length: int, batch_rank: int = 0) -> Array:
    """0, 1, ... along a leading axis, ready to broadcast against `batch_rank` more."""
    return jnp.arange(length).reshape(length, *(1,) * batch_rank)


def take(x: Array, index: Array, axis: int = 0) -> Array:
    """`x` at `index` along `axis`. `index` broadcasts against the axes that follow `axis`."""
    index = jnp.expand_dims(index, range(x.ndim - index.ndim))
    if x.shape[axis] == 1:
        return x.squeeze(axis)
    return computed_once(
        jnp.take_along_axis(x, index, axis, mode="promise_in_bounds").squeeze(axis)
    )


def first_largest(x: Array) -> tuple[Array, Array]:
    """The largest of [n] values and its first index, which is n if a value is NaN."""
    most, places = computed_once(largest(x)), positions(len(x)).astype(x.dtype)
    first = -max_over(lambda i, own: jnp.where(own == most, -i, -len(x)), places, x)
    return most, computed_once(jnp.where(jnp.isnan(most), len(x), first).astype(jnp.int32))


def replaced(table: Array, index: Array, new: Array) -> Array:
    """A [..., T, N] table with [..., T] new entries, one in each row at its [T] index."""
    if target().gpu:
        return table.at[..., jnp.arange(len(index)), index].set(new)
    return jnp.where(positions(table.shape[-1]) == index[:, None], new[..., None], table)


def sums_by_index(values: Array, index: Array, length: int) -> Array:
    """[length, ...], each the sum of those of [n, ...] values that have its place as [n] index.

    A GPU would add colliding values in any order, and so could not repeat its last digits.
    """
    if not target().gpu:
        return jax.ops.segment_sum(values, index, length, mode="promise_in_bounds")
    if length * len(index) <= _LARGEST_INDICATOR:
        indicator = (positions(length, 1) == index).astype(values.dtype)
        return jnp.tensordot(indicator, values, 1, precision="highest")

    def running(before: tuple[Array, Array], after: tuple[Array, Array]) -> tuple[Array, Array]:
        return after[0], after[1] + jnp.where(before[0] == after[0], before[1], 0)

    order, rest = jnp.argsort(index), range(1, values.ndim)
    ordered, places = index[order], jnp.arange(length)
    sums = jax.lax.associative_scan(running, (jnp.expand_dims(ordered, rest), values[order]))[1]
    last = jnp.searchsorted(ordered, places, side="right") - 1
    return jnp.where(jnp.expand_dims(ordered[last] == places, rest), sums[last], 0)


def choose(condition: Array, first: Any, second: Any) -> Any:
    """`jnp.where` on every leaf of two pytrees, with a condition over their batch axes."""
    return jax.tree.map(partial(jnp.where, condition), first, second)


def sample(weights: Array, uniform: Array) -> Array:
    """The index that a uniform draw selects from [n, ...] weights; never one of weight zero."""
    if len(weights) > LONGEST_UNROLLED:
        ends: Any = jnp.cumsum(weights, axis=0)
        starts: Any = jnp.concatenate([jnp.zeros_like(ends[:1]), ends[:-1]])
    else:
        ends = list(accumulate(weights))
        starts = jnp.stack([jnp.zeros_like(ends[0]), *ends[:-1]])
    index = max_over(
        lambda i, weight, start: jnp.where((weight > 0) & (start <= uniform * ends[-1]), i, 0),
        positions(len(weights), weights.ndim - 1),
        weights,
        starts,
    )
    return computed_once(index)


def as_floats(*arrays: ArrayLike) -> list[Array]:
    """The arguments as arrays of one floating type; lists and integers are ordinary input."""
    converted = [jnp.asarray(array) for array in arrays]
    dtype = jnp.result_type(float, *converted)
    return [array.astype(dtype) for array in converted]
