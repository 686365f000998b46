"""Maximising a function that is not concave over a sublevel set of a convex divergence D."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import choose
from mnljax.kernels.divergence import Divergence

# As shares of the best value: what a climb must hope to gain on it, and how far it is polished.
_WORTH_CLIMBING, _WORTH_POLISHING = 3e-4, 2e-6
# A step this many times the set's width ends, in effect, at the set's best point for the gradient.
_LONGEST_STEP = 100


class Climb(NamedTuple):
    offset: Array  # a Δ of the set
    value: Array
    gradient: Array
    target: Array  # where the next step ends
    promise: Array  # the most that any step could gain, were the function linear and D quadratic
    stride: Array  # the share of that step that is tried next


def _inside(divergence: Divergence, radius: Array, offset: Array) -> Array:
    """Δ, or if that is outside, a point on the way to it that is just inside.

    The first guess is exact for a quadratic D. The second follows a chord, above a convex D.
    """
    far = divergence.value(offset)
    guess = jnp.where(far > radius, jnp.sqrt(radius / far), 1)
    near = divergence.value(guess * offset)
    outwards = guess + (1 - guess) * (radius - near) / (far - near)
    share = jnp.where(near > radius, guess * radius / near, outwards)
    return jnp.where(far > radius, share, 1) * offset


def _pulled_in(divergence: Divergence, radius: Array, offset: Array) -> tuple[Array, Array, Array]:
    """A guess at `_inside`, with D and its gradient there. It takes D for a power of ‖Δ‖."""
    level, normal = divergence.value_and_gradient(offset)
    power = jnp.clip(divergence.inner(normal, offset) / level, 1, 2)
    shrink = jnp.where(level > radius, radius / level, 1)
    share = jnp.where(level > radius, shrink ** (1 / power), 1)
    return share * offset, shrink * level, shrink / share * normal


def _aim(
    divergence: Divergence, room: Array, offset: Array, normal: Array, gradient: Array, last: Climb
) -> tuple[Array, Array]:
    """The target and promise of a gradient step, projected on an ellipsoid that touches the set.

    That has D's gradient at the offset, the `normal`, with the `room` that is left of the radius,
    and D's curvature at θ̂. The step's length is Barzilai and Borwein's.
    """
    inner, solve = divergence.inner, divergence.solve
    outwards = solve(normal)  # from the ellipsoid's centre
    depth = inner(normal, outwards)
    direction, room = solve(gradient), depth + 2 * room
    squared, along = inner(gradient, direction), inner(gradient, outwards)
    longest = jnp.where(squared > 0, _LONGEST_STEP * jnp.sqrt(room) / jnp.sqrt(squared), 0)
    turn = gradient - last.gradient
    secant = inner(turn, last.offset - offset) / inner(turn, solve(turn))
    length = jnp.where((secant > 0) & (secant < longest) & (last.value > -jnp.inf), secant, longest)
    reach = depth + length * (2 * along + length * squared)
    shrink = jnp.where(reach > room, jnp.sqrt(room / reach), 1)
    target = offset - outwards + shrink * (outwards + length * direction)
    return target, jnp.sqrt(room * squared) - along


def maximise(
    key: Array,
    objective: Callable[[Array], tuple[Array, Array]],
    divergence: Divergence,
    radius: Array,
    evaluations: int,
) -> Climb:
    """The best point found with this many evaluations of `objective(θ) -> (value, gradient)`.

    The first climb starts from θ̂. Later ones start from a random point of the set, or along the
    gradient at one outside it, where quite other policies are best. A climb that cannot beat the
    best is dropped at once. The second half of the budget polishes the best for as long as that
    helps. Only the answer is sure to lie in the set.
    """
    theta = divergence.theta

    def evaluate(carry: Any) -> Any:
        number, current, best, fresh = carry
        normal = jax.random.normal(jax.random.fold_in(key, number), theta.shape)
        probe = divergence.laplace(normal) * jnp.sqrt(2 * radius) * (number > 0)
        onwards = current.offset + current.stride * (current.target - current.offset)
        outside = fresh & (number % 4 > 1)
        edge = probe * jax.lax.rsqrt(divergence.inner(normal, normal))
        start = jnp.where(fresh, jnp.where(outside, 0, edge), onwards)
        trial, level, slope = _pulled_in(divergence, radius, start)
        value, gradient = objective(theta + jnp.where(outside, probe, trial))

        last = current._replace(value=jnp.where(fresh, -jnp.inf, current.value))
        value = jnp.where(outside, -jnp.inf, value)
        aim = _aim(divergence, jnp.maximum(radius - level, 0), trial, slope, gradient, last)
        moved = Climb(trial, value, gradient, *aim, jnp.ones_like(value))
        # After a loss, go back to the top of the parabola through both values.
        kept = (value - last.value) / divergence.inner(last.gradient, trial - last.offset)
        shorter = last.stride * jnp.where((kept > -4) & (kept < 0), 0.5 / (1 - kept), 0.1)
        current = choose(fresh | (value >= last.value), moved, last._replace(stride=shorter))
        best = choose((current.value >= best.value) | (number == 0), current, best)

        gain = current.stride * divergence.inner(current.gradient, current.target - current.offset)
        hopeful = current.value + 1.5 * gain > best.value + _WORTH_CLIMBING * jnp.abs(best.value)
        rough = best.stride * best.promise > _WORTH_POLISHING * jnp.abs(best.value)
        polishing = rough & (number >= evaluations // 2)
        going = hopeful | polishing | (outside & (gain > 0))
        return number + 1, choose(polishing, best, current), best, ~going

    origin, zero = jnp.zeros(theta.shape), jnp.zeros(())
    start = Climb(origin, zero, origin, origin, zero, zero)
    carry = jnp.int32(0), start, start, jnp.asarray(True)
    # The search has no reverse derivative. This kind of loop says so, where a scan would give NaN.
    best = jax.lax.while_loop(lambda carry: carry[0] < evaluations, evaluate, carry)[2]
    return best._replace(offset=_inside(divergence, radius, best.offset))
