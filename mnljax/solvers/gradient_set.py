"""The confidence set of Li et al. (2024), Eq. 3, and the maximisation over it in Eq. 6.

Points are [b, G, 1, P]: one parameter, for each of P problems that are solved side by side.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import choose, dot, extremes, take
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels import likelihood
from mnljax.kernels.counts import Counts, per_pair
from mnljax.kernels.linalg import block_dot, identity, solve
from mnljax.kernels.omd import Observation
from mnljax.kernels.projection import Ball

_AIM, _ACCEPT = 1 - 5e-5, 1 - 5e-6  # shares of a radius: steps aim inside, past float32 rounding
_TOLERANCE = 5e-6  # on the gain in expected value that one more step promises
_MOST_STEPS = 30
_STEPS_TOWARDS_FAVOURED = 2
_TINY = 1e-12


class GradientSet(NamedTuple):
    """{θ: ‖θ‖ ≤ bound, ‖G(θ) − G(estimate)‖ ≤ radius in the norm of 𝓗(θ)⁻¹}."""

    data: Counts
    estimate: Array  # [b, G, T, ...], the MLE
    radius: Array
    bound: Array

    def distance(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        """Eq. 3's left side [T, ...], its gradient, 𝓗(θ), and that matrix's inverse factor."""
        data = self.data
        p = data.probabilities(theta)
        shift = data.surplus(p) - data.surplus(data.probabilities(self.estimate))
        change = data.summed(shift, data.features, theta)
        change += data.pull(theta - self.estimate)
        hessian = data.hessian(theta, p)
        whitener = inverse_cholesky(hessian)
        direction = solve(whitener, change)
        distance = jnp.sqrt(jnp.abs(block_dot(change, direction)))

        # 𝓗 moves with θ too, by the features' third moment.
        logits = matvec(data.features, per_pair(direction, data.block))
        squares = jnp.square(logits - dot(p, logits))
        weights = data.visits * p * (squares - dot(p, squares))
        skew = data.summed(weights, data.features, theta)
        return distance, (change - skew / 2) / (distance + _TINY), hessian, whitener

    def centre(self) -> Array:
        """The point of the ball nearest to the MLE in its Hessian's norm."""
        hessian = self.data.hessian(self.estimate, self.data.probabilities(self.estimate))
        return Ball(self.bound * _AIM).nearest(self.estimate, hessian)


class Maximum(NamedTuple):
    point: Array  # [b, G, 1, P]
    value: Array  # [1, P]; −∞ until a point of the set is found
    residual: Array  # [1, P], the gain that one more step promised


class _Search(NamedTuple):
    point: Array
    last_step: Array
    multipliers: Array  # [2, 1, P], of the set and of the ball
    caution: Array  # a factor on the curvature, raised when steps turn back
    going: Array
    best: Maximum


def _norm(x: Array) -> Array:
    return jnp.sqrt(block_dot(x, x))


def _multipliers(normals: list[Array], gradient: Array, slacks: list[Array]) -> Array:
    """μ ≥ 0 for max g·x − ½‖x‖² under two constraints nᵢ·x ≤ slackᵢ, by trying each active set."""
    a, b = (block_dot(normal, normal) * (1 + 1e-5) + _TINY for normal in normals)
    c = block_dot(*normals)
    r, s = (block_dot(n, gradient) - slack for n, slack in zip(normals, slacks, strict=True))
    both = jnp.stack([b * r - c * s, a * s - c * r]) / (a * b - c * c)
    r, s = jnp.maximum(r, 0), jnp.maximum(s, 0)
    first = r * r / a >= s * s / b
    one = jnp.stack([jnp.where(first, r / a, 0), jnp.where(first, 0, s / b)])
    return jnp.where((both > 0).all(axis=0), both, one)


def _ascend(
    region: GradientSet, pair: Observation, values: Array, start: Array, favoured: Array,
    wanted: Array, best: Maximum,
) -> Maximum:  # fmt: skip
    """Sequential quadratic programming from `start`. Only points checked to lie in the set count.

    With the values scaled to v in [0, 1], it climbs log E[v] − log E[1 − v]. That has the same
    maximiser as E[v], but is linear for two outcomes and never flattens out. The first steps use
    `favoured` in place of v, to enter the basin of one outcome.
    """
    exists, blocks = pair.offsets > -jnp.inf, start.shape[1]
    low, high = extremes(values, exists)
    scaled = jnp.where(exists & (high > low), (values - low) / (high - low), 0.5)
    radius, bound = region.radius + _TINY, region.bound

    def step(carry: tuple[Array, _Search]) -> tuple[Array, _Search]:
        count, (x, last_step, multipliers, caution, going, best) = carry
        distance, normal, hessian, whitener = region.distance(x)
        turning = count < _STEPS_TOWARDS_FAVOURED
        steered = turning & favoured.any(axis=0)
        gains = jnp.where(steered, favoured, scaled)
        up = pair._replace(offsets=pair.offsets + jnp.log(gains)).probabilities(x)
        down = pair._replace(offsets=pair.offsets + jnp.log1p(-scaled)).probabilities(x)
        gradient = pair.spread(likelihood.mean_feature(up - down, pair.features), blocks)

        # Until the multipliers are known, take the largest that they could be.
        steepness = _norm(matvec(whitener, gradient))
        in_reach = (jnp.abs(block_dot(gradient, x)) + steepness * radius) / bound
        most = jnp.stack([steepness + 1e-6, jnp.minimum(_norm(gradient), in_reach) + 1e-6 / bound])
        weights = jnp.where(count == 0, most, jnp.clip(multipliers, most / 50, most * 1e3))
        metric = weights[0] / radius * hessian + weights[1] / bound * identity(len(x), 3)
        metric += pair.spread(likelihood.covariance(down, pair.features), blocks)
        root = inverse_cholesky(caution * metric)
        normals = [matvec(root, normal), matvec(root, x / (_norm(x) + _TINY))]
        ascent = matvec(root, gradient)
        multipliers = _multipliers(
            normals, ascent, [radius * _AIM - distance, bound * _AIM - _norm(x)]
        )
        move = matvec(
            root.swapaxes(0, 1), ascent - dot(multipliers[:, None, None], jnp.stack(normals))
        )
        length = jnp.sqrt(jnp.abs(block_dot(move, matvec(hessian, move))))
        move /= jnp.maximum(1, jnp.maximum(length / radius, _norm(move) / bound))

        p = pair.probabilities(x)
        value, share = dot(p, values), dot(p, scaled)
        promise = jnp.abs(block_dot(gradient, move)) * share * (1 - share) * (high - low)
        inside = (distance <= radius * _ACCEPT) & (_norm(x) <= bound)
        better = going & inside & (value > best.value)
        best = choose(better, Maximum(x, value, promise), best)
        settled = inside & (promise < _TOLERANCE) & ~steered

        turned = block_dot(last_step, matvec(metric, move)) < 0
        caution = jnp.clip(caution * jnp.where(turned & ~turning, 2, 0.8), 0.5, 1e3)
        x += move
        x *= jnp.minimum(1, bound * _ACCEPT / _norm(x))
        return count + 1, _Search(x, move, multipliers, caution, going & ~settled, best)

    ones = jnp.ones_like(high)
    search = _Search(start, 0 * start, jnp.stack([ones, ones]), ones, wanted & (high > low), best)
    return jax.lax.while_loop(
        lambda carry: carry[1].going.any() & (carry[0] < _MOST_STEPS), step, (jnp.int32(0), search)
    )[1].best


def maximise(
    region: GradientSet,
    pair: Observation,
    values: Array,
    warm: Array,
    restarts: int,
    restart: Array,
) -> Maximum:
    """max over the set of Σ_u p_u(θ)·values_u, for [U, 1, P] values, by a local solver.

    It climbs from the `warm` points. If `restart`, it also climbs from the centre towards each of
    the `restarts` most valuable outcomes. Where it finds no point of the set, which may be empty,
    it returns the centre with value −∞.
    """
    centre = region.centre()
    inside = region.distance(centre)[0] <= region.radius
    centre = jnp.broadcast_to(centre, warm.shape)
    value = jnp.where(inside, dot(pair.probabilities(centre), values), -jnp.inf)
    exists = pair.offsets > -jnp.inf
    ranking = jnp.argsort(jnp.where(exists, -values, jnp.inf), axis=0)

    def climb(best: Maximum, attempt: Any) -> tuple[Maximum, None]:
        cold = attempt > 0
        favoured = cold * likelihood.indicator(ranking[attempt - 1], values)
        wanted = ~cold | (restart & take(exists, ranking[attempt]))
        return _ascend(
            region, pair, values, jnp.where(cold, centre, warm), favoured, wanted, best
        ), None

    attempts = jnp.arange(min(restarts + 1, len(values)))
    return jax.lax.scan(climb, Maximum(centre, value, jnp.zeros_like(value)), attempts)[0]
