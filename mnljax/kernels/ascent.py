"""Maximising a function that is not concave over a sublevel set of a convex divergence D."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.kernels.divergence import Divergence
from mnljax.kernels.runs import per_key, random_table

# A climb ends once its next step promises less than this share of the value's size.
_TOLERANCE = 1e-4
# This share of the budget, at the end, goes to the best climb.
_POLISH = 0.25


class Climb(NamedTuple):
    offset: Array  # a Δ of the set
    value: Array
    target: Array  # the best point of the set, were the function linear and D quadratic
    promise: Array  # the gain there
    stride: Array  # the share of the way to the target that is tried next


def _choose(condition: Array, first: Climb, second: Climb) -> Climb:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def _inside(divergence: Divergence, radius: Array, offset: Array) -> Array:
    """Δ, or if that is outside, a point on the way to it that is just inside.

    The first guess is exact for a quadratic D. The second follows a chord, above a convex D.
    """
    far = divergence.value(offset)
    guess = jnp.where(far > radius, jnp.sqrt(radius / far), 1)
    near = divergence.value(guess * offset)
    outwards = guess + (1 - guess) * (radius - near) / jnp.maximum(far - near, radius - near)
    share = jnp.where(near >= radius, guess * radius / near, outwards)
    return jnp.where(far > radius, share, 1) * offset


def maximise(
    key: Array,
    objective: Callable[[Array], tuple[Array, Array]],
    divergence: Divergence,
    radius: Array,
    evaluations: int,
) -> Climb:
    """The best point found with this many evaluations of `objective(θ) -> (value, gradient)`.

    Each climb is a Frank-Wolfe ascent. The first starts from θ̂. Each later one starts along the
    gradient at a random point, often far outside the set, where other policies are best. A climb
    that cannot beat the best one is dropped at once. Runs of a batch do not wait for each other.
    """
    theta = divergence.theta
    shape = theta.shape[: theta.ndim - key.ndim]
    polish_from = int(evaluations * (1 - _POLISH))

    def evaluate(number: Array, carry: Any) -> Any:
        current, best, fresh = carry
        normal = random_table(
            jax.random.normal, per_key(lambda key: jax.random.fold_in(key, number), key), shape
        )
        probe = divergence.laplace(normal) * jnp.sqrt(2 * radius) * (number > 0)
        way = current.target - current.offset
        trial = _inside(divergence, radius, current.offset + current.stride * way)
        value, gradient = objective(theta + jnp.where(fresh, probe, trial))

        offset = jnp.where(fresh, 0, trial)
        least, centre, solve = divergence.near(offset)
        direction = solve(gradient)
        squared = divergence.inner(gradient, direction)
        reach = jnp.sqrt(2 * jnp.maximum(radius - least, 0) / jnp.where(squared > 0, squared, 1))
        target = jnp.where(squared > 0, centre + reach * direction, offset)
        promise = divergence.inner(gradient, target - offset)

        # The top of the parabola through the last two values, with the slope that was promised.
        kept = (value - current.value) / (current.stride * current.promise)
        stride = current.stride * jnp.where(kept > -1, 0.5 / jnp.maximum(1 - kept, 0.125), 0.25)
        stride = jnp.where(fresh | (current.value == -jnp.inf), 1, jnp.minimum(stride, 1))
        reached = jnp.where(fresh & (number > 0), -jnp.inf, value)
        moved = Climb(offset, reached, target, promise, stride)
        current = _choose(fresh | (value >= current.value), moved, current._replace(stride=stride))
        best = _choose((current.value >= best.value) | (number == 0), current, best)

        hope = current.value + 2 * current.stride * current.promise
        going = ~fresh & (hope > best.value + _TOLERANCE * jnp.abs(best.value))
        going |= fresh & (squared > 0)
        polishing = number + 1 >= polish_from
        return _choose(polishing, best, current), best, ~going & ~polishing

    origin, zero = jnp.zeros(shape + key.shape), jnp.zeros(key.shape)
    start = Climb(origin, zero, origin, zero, zero)
    return jax.lax.fori_loop(0, evaluations, evaluate, (start, start, jnp.ones(key.shape, bool)))[1]
