"""An interval for each outcome's probability. docs/certified.md proves every bound here."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlogy

from mnljax.backend.axes import LONGEST_UNROLLED, choose, largest, max_over, sum_over, total

_NEWTON_STEPS = 4  # each one ends outside the exact interval, so more would only tighten it
_HALVINGS = 22
_ROUNDING_ULPS = 64


class Intervals(NamedTuple):
    """The distributions p with low ≤ p ≤ high. Both are [U, ...], and 0 for a masked outcome."""

    low: Array
    high: Array

    def narrowed(self, new: Intervals) -> tuple[Intervals, Array]:
        """The intersection, and where it is empty. There `new` stands alone. NaN is ignored."""
        both = Intervals(
            jnp.where(new.low > self.low, new.low, self.low),
            jnp.where(new.high < self.high, new.high, self.high),
        )
        empty = both.empty
        return choose(empty, new, both), empty

    def widened(self) -> Intervals:
        """By more than the rounding of their ends, and of the sums in `best`."""
        slack = _ROUNDING_ULPS * jnp.finfo(self.low.dtype).eps * (self.low < self.high)
        return Intervals(self.low * (1 - slack), self.high * (1 + slack))

    def contain(self, probabilities: Array) -> Array:
        slack = 1 + _ROUNDING_ULPS * jnp.finfo(probabilities.dtype).eps
        return ((self.low <= slack * probabilities) & (probabilities <= slack * self.high)).all(0)

    @property
    def empty(self) -> Array:
        slack = 1 + _ROUNDING_ULPS * jnp.finfo(self.low.dtype).eps
        crossed = largest(self.low - slack * self.high) > 0
        return crossed | (total(self.low) > slack) | (slack * total(self.high) < 1)

    def best(self, values: Array) -> Array:
        """The largest mean of [U, ...] values.

        For any pivot ν, the mean is ν + Σ p_u(V_u − ν), and each term is largest at one end of its
        interval. By duality the best pivot, which is one of the values, makes this bound exact.
        Each bound is raised by its own rounding error, or a far pivot could win by that alone.
        """
        operands = self.low, self.high, values
        rounding = jnp.finfo(values.dtype).eps

        def bound(pivot: Array) -> Array:
            def term(low: Array, high: Array, value: Array) -> Array:
                return jnp.where(value > pivot, high, low) * (value - pivot)

            return pivot + sum_over(term, *operands) + rounding * jnp.abs(pivot)

        if len(values) <= LONGEST_UNROLLED:
            return -max_over(lambda pivot: -bound(pivot), operands[2])

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            pivot = (ends[0] + ends[1]) / 2
            under = sum_over(lambda low, high, v: jnp.where(v > pivot, high, low), *operands) > 1
            return jnp.where(under, pivot, ends[0]), jnp.where(under, ends[1], pivot)

        ends = jnp.broadcast_arrays(-largest(-values), largest(values), self.low[0])[:2]
        low, high = jax.lax.fori_loop(0, _HALVINGS, halve, tuple(ends))
        # Beside a huge penalty the last bracket is still wide, so a value in it is tried too.
        return jnp.minimum(bound(high), bound(largest(jnp.where(values <= high, values, low))))

    def worst(self, values: Array) -> Array:
        return -self.best(-values)


def frequency_intervals(counts: Array, level: Array) -> Intervals:
    """{p: n·kl(count/n, p) ≤ level + log 2√n} for each of [U, ...] integer counts, of sum n.

    Each holds its outcome's probability at all times, but for a chance of e^−level.
    """
    visits = total(counts)
    counted = jnp.maximum(visits, 1)
    budget = (level + jnp.log(4.0 * counted) / 2) / counted
    shares = jnp.stack([counts, visits - counts]) / counted
    low, rest = _log_lower_end(shares, shares[::-1], budget)
    return Intervals(jnp.exp(low), -jnp.expm1(rest))


def _log_lower_end(share: Array, rest: Array, budget: Array) -> Array:
    """log p for the least p with kl(share, p) ≤ budget, by Newton's method in t = log(share/p)."""
    seen = share > 0
    share = jnp.where(seen, share, 1)
    ratio = budget / share
    # The best of three bounds: close for a share that is rarely seen, that is small, or near 1.
    t = jnp.minimum(ratio - xlogy(rest, rest) / share, (ratio + jnp.sqrt(ratio * (ratio + 8))) / 2)
    drop = ratio + jnp.sqrt(ratio * (ratio + 2 * rest / share))
    t = jnp.minimum(t, -jnp.log1p(-jnp.minimum(drop, 1)))
    for _ in range(_NEWTON_STEPS):
        fall = -share * jnp.expm1(-t)
        divergence = share * t - rest * jnp.log1p(fall / jnp.where(rest > 0, rest, 1))
        t = t - (divergence - budget) * (rest + fall) / fall
    log_share = jnp.where(rest < 0.5, jnp.log1p(-rest), jnp.log(share))
    return jnp.where(seen, log_share - t, -jnp.inf)


def logit_intervals(log_probabilities: Array, widths: Array) -> Intervals:
    """What p can become if each logit, less the logits' mean under p, moves by up to its width."""
    p, raised = jnp.exp(log_probabilities), jnp.exp(log_probabilities + widths)
    rest = jnp.maximum(_others(p), jnp.finfo(p.dtype).tiny)
    odds = jnp.where(log_probabilities > -jnp.inf, widths / rest, 0) + log_probabilities
    lowered = jnp.exp(log_probabilities - widths)
    normaliser = jnp.minimum(lowered + _others(raised), total(raised - p * widths))
    return Intervals(lowered / jnp.maximum(normaliser, rest), jax.nn.sigmoid(odds - jnp.log(rest)))


def _others(x: Array) -> Array:
    """Σ_{v≠u} x_v for each u, accurate also where x_u is nearly all of the sum."""
    whole = total(x)
    most = x > 0.75 * whole
    rest = jnp.where(most, total(jnp.where(most, 0, x)), whole - x)
    return jnp.where(whole < jnp.inf, rest, jnp.inf)
