"""Relative value iteration: [S] values to which one more step adds the same in every state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import choose, dot, extremes, largest, total

_STEP = 0.8  # of each sweep's change. Whole steps would go round a periodic chain for ever.
_LEAP_EVERY = 32  # sweeps; more often, leaps undo more than they gain
_FIRST_REACH, _LEAST_REACH, _REACH_FACTOR = 16.0, 2.0, 4  # of a leap, in sweeps
_MOST_WORSENING = 1.001  # of the squared error, by a leap that is kept
_ROUNDING_ULPS = 16


class Sweep(NamedTuple):
    values: Array  # [S]
    change: Array  # [S], what one more step adds to them
    q: Array
    details: Any

    def rounding(self, states: Array) -> Array:
        size = largest(jnp.where(states, jnp.abs(self.values) + jnp.abs(self.change), 0))
        return _ROUNDING_ULPS * jnp.finfo(size.dtype).eps * size


class _Search(NamedTuple):
    sweeps: Array
    excess: Array  # of the span of the changes, over what is tolerated
    last: Sweep
    mark: tuple[Array, Array]  # the values and their errors before the last leap
    reach: Array


def iterate(
    swept: Callable[[Array], Sweep],
    start: Array,
    origin: Array,
    states: Array,
    tolerance: Any,
    most: int,
) -> tuple[Sweep, Array]:
    """The last sweep, and whether the changes of these `states` then lay within the tolerance.

    Values have a mean of 0 under the weights `origin`. A chain that is nearly trapped would need
    millions of sweeps, so every few sweeps a secant step leaps ahead. It is undone if it does harm.
    """

    def errors(sweep: Sweep) -> Array:
        change = jnp.where(states, sweep.change, 0)
        return jnp.where(states, change - total(change) / total(states.astype(float)), 0)

    def span(x: Array) -> Array:
        low, high = extremes(x, states)
        return high - low

    def again(search: _Search) -> _Search:
        count, _, last, mark, reach = search
        error, tiny = errors(last), jnp.finfo(start.dtype).tiny ** 0.5
        gained, squared = mark[1] - error, dot(error, error)
        share = dot(gained, error) / (dot(gained, gained) + 1e-10 * squared + tiny)
        leap = jnp.where(states, share * (last.values - mark[0]), _STEP * last.change)
        length = span(leap) / (span(error) + tiny)
        is_turn = count % _LEAP_EVERY == 0
        leaps = is_turn & (count > _LEAP_EVERY)
        step = jnp.where(leaps, leap * jnp.minimum(reach / (length + tiny), 1), _STEP * last.change)

        new = swept((values := last.values + step) - dot(origin, values))
        harms = leaps & ~(dot(errors(new), errors(new)) < _MOST_WORSENING * squared)
        length = jnp.minimum(length, reach)
        shorter = jnp.maximum(length / _REACH_FACTOR, _LEAST_REACH)
        longer = jnp.maximum(reach, _REACH_FACTOR * length)
        reach = jnp.where(leaps, jnp.where(harms, shorter, longer), reach)
        new, mark = choose(harms, last, new), choose(is_turn, (last.values, error), mark)
        excess = span(new.change) - tolerance - new.rounding(states)
        return _Search(count + 1, excess, new, mark, reach)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(swept, start))._replace(values=start)
    one = jnp.ones((), start.dtype)
    first = _Search(jnp.int32(0), one, blank, (start, blank.change), _FIRST_REACH * one)
    found = jax.lax.while_loop(lambda x: (x.excess > 0) & (x.sweeps < most), again, first)
    return found.last, found.excess <= 0
