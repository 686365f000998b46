"""The largest mean of [U, ...] values, over a ball of distributions around p."""

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, extremes, largest, positions
from mnljax.kernels.intervals import Intervals

Ball = tuple[Array, Array, Array]  # p, the radius, and which outcomes exist

_LOG_RANGE, _HALVINGS = (-16.0, 12.0), 12  # of the multiplier, over the span of the values


def best_in_l1(ball: Ball, values: Array) -> Array:
    """‖q − p‖₁ ≤ radius. The best outcome gains half of it, and the worst ones give that up."""
    p, radius, exists = ball
    order, values = positions(len(p), p.ndim - 1), jnp.broadcast_to(values, p.shape)
    best = largest(jnp.where(exists & (values == extremes(values, exists)[1]), order, 0))
    moved = jnp.where(order == best, jnp.minimum(radius / 2, 1), 0)
    return Intervals(moved, p + moved).best(values)


def best_in_kl(ball: Ball, values: Array) -> Array:
    """KL(p, q) ≤ radius (Filippi et al. 2010, Algorithm 2).

    With dᵤ each outcome's distance under the best, the dual is the least over x > 0 of
    best − x·(exp(Σ pᵤ·log(1 + dᵤ/x) − radius) − 1). Bisection finds where its slope vanishes.
    """
    p, radius, exists = ball
    worst, best = extremes(values, exists)
    span = jnp.where(best > worst, best - worst, 1)
    under = jnp.where(exists, (best - values) / span, 0)

    def excess(x: Array | float) -> Array:
        return dot(p, jnp.log1p(under / x)) - radius

    def halve(step: Array, high: Array) -> Array:
        trial = high - (_LOG_RANGE[1] - _LOG_RANGE[0]) / 2.0 ** (step + 1)
        x = jnp.exp(trial)
        near, far = dot(p, x / (x + under)), dot(p, under / (x + under))
        slope = excess(x) + jnp.where(far < 1 / 2, jnp.log1p(-far), jnp.log(near))
        return jnp.where(slope > 0, high, trial)

    x = jnp.exp(jax.lax.fori_loop(0, _HALVINGS, halve, jnp.zeros_like(excess(1)) + _LOG_RANGE[1]))
    return jnp.minimum(best - span * x * jnp.expm1(excess(x)), best)
