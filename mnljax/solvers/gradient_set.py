"""The maximisation in Eq. 6 of Li et al. (2024), for each of a stage's P pairs.

Points are [b, G, 1, n], one for each of n climbs. Climbs differ tenfold in length, so a few run
side by side, and one that ends gives its place to the next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import choose, dot, extremes, positions, take
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels import likelihood
from mnljax.kernels.gradient_set import TINY, GradientSet
from mnljax.kernels.linalg import block_dot, identity
from mnljax.kernels.omd import Observation
from mnljax.kernels.projection import Ball

CLIMBS_AT_ONCE = 64

_AIM, _ACCEPT = 1 - 5e-5, 1 - 5e-6  # shares of a radius: steps aim inside, past float32 rounding
_TOLERANCE = 5e-6  # on the gain in expected value that one more step promises
_MOST_STEPS = 30
_STEPS_TOWARDS_FAVOURED = 2
# Tuned: a climb this near to another's end, as a share of the set's size, would end there too.
_SAME_PEAK = 0.3


class Maximum(NamedTuple):
    point: Array  # [b, G, 1, n]
    value: Array  # [1, n]; −∞ until a point of the set is found
    residual: Array  # [1, n], the gain that one more step promised


class _Goal(NamedTuple):
    pair: Observation
    values: Array  # [U, 1, n]
    favoured: Array  # [U, 1, n], 1 for the outcome whose basin it starts towards, if any


class _Climb(NamedTuple):
    steps: Array
    point: Array
    last_step: Array
    multipliers: Array  # [2, 1, n], of the set and of the ball
    caution: Array  # a factor on the curvature, raised when steps turn back
    best: Maximum

    @classmethod
    def at(cls, point: Array) -> _Climb:
        zero = jnp.zeros_like(point[0, 0])
        best = Maximum(point, zero - jnp.inf, zero)
        return cls(zero, point, jnp.zeros_like(point), jnp.stack([zero, zero]), zero + 1, best)


def _norm(x: Array) -> Array:
    return jnp.sqrt(block_dot(x, x))


def _multipliers(normals: list[Array], gradient: Array, slacks: list[Array]) -> Array:
    """μ ≥ 0 for max g·x − ½‖x‖² under two constraints nᵢ·x ≤ slackᵢ, by trying each active set."""
    a, b = (block_dot(normal, normal) * (1 + 1e-5) + TINY for normal in normals)
    c = block_dot(*normals)
    r, s = (block_dot(n, gradient) - slack for n, slack in zip(normals, slacks, strict=True))
    both = jnp.stack([b * r - c * s, a * s - c * r]) / (a * b - c * c)
    r, s = jnp.maximum(r, 0), jnp.maximum(s, 0)
    first = r * r / a >= s * s / b
    one = jnp.stack([jnp.where(first, r / a, 0), jnp.where(first, 0, s / b)])
    return jnp.where((both[0] > 0) & (both[1] > 0), both, one)


def _step(region: GradientSet, goal: _Goal, climb: _Climb, rival: Maximum) -> tuple[_Climb, Array]:
    """One step of sequential quadratic programming, and whether the climb is over.

    With the values scaled to v in [0, 1], it climbs log E[v] − log E[1 − v]. That has the same
    maximiser as E[v], but is linear for two outcomes and never flattens out. The first steps use
    `favoured` in place of v. Only points that were checked to lie in the set count.
    """
    (pair, values, favoured), (steps, x, last_step, multipliers, caution, best) = goal, climb
    exists, blocks = pair.offsets > -jnp.inf, x.shape[1]
    low, high = extremes(values, exists)
    scaled = jnp.where(exists, (values - low) / (high - low), 0.5)
    radius, bound = region.radius + TINY, region.bound
    distance, normal, hessian, whitener = region.distance(x)

    def length(vector: Array) -> Array:
        """As a share of the set's size in that direction."""
        across = jnp.sqrt(jnp.abs(block_dot(vector, matvec(hessian, vector))))
        return jnp.maximum(across / radius, _norm(vector) / bound)

    turning = steps < _STEPS_TOWARDS_FAVOURED
    steered = turning & (dot(favoured, favoured) > 0)
    gains = jnp.where(steered, favoured, scaled)
    up = pair._replace(offsets=pair.offsets + jnp.log(gains)).probabilities(x)
    down = pair._replace(offsets=pair.offsets + jnp.log(1 - scaled)).probabilities(x)
    gradient = pair.spread(likelihood.mean_feature(up - down, pair.features), blocks)

    # Until the multipliers are known, take the largest that they could be.
    steepness = _norm(matvec(whitener, gradient))
    in_reach = (jnp.abs(block_dot(gradient, x)) + steepness * radius) / bound
    most = jnp.stack([steepness + 1e-6, jnp.minimum(_norm(gradient), in_reach) + 1e-6 / bound])
    weights = jnp.where(steps == 0, most, jnp.clip(multipliers, most / 50, most * 1e3))
    metric = weights[0] / radius * hessian + weights[1] / bound * identity(len(x), 3)
    metric += pair.spread(likelihood.covariance(down, pair.features), blocks)
    root = inverse_cholesky(caution * metric)
    normals = [matvec(root, normal), matvec(root, x / (_norm(x) + TINY))]
    ascent = matvec(root, gradient)
    multipliers = _multipliers(normals, ascent, [radius * _AIM - distance, bound * _AIM - _norm(x)])
    move = matvec(root.swapaxes(0, 1), ascent - dot(multipliers[:, None, None], jnp.stack(normals)))
    move /= jnp.maximum(1, length(move))

    p = pair.probabilities(x)
    value, share = dot(p, values), dot(p, scaled)
    promise = jnp.abs(block_dot(gradient, move)) * share * (1 - share) * (high - low)
    inside = (distance <= radius * _ACCEPT) & (_norm(x) <= bound)
    best = choose(inside & (value > best.value), Maximum(x, value, promise), best)
    settled = inside & (promise < _TOLERANCE) & ~steered

    turned = block_dot(last_step, matvec(metric, move)) < 0
    caution = jnp.clip(caution * jnp.where(turned & ~turning, 2, 0.8), 0.5, 1e3)
    x += move
    x *= jnp.minimum(1, bound * _ACCEPT / _norm(x))
    finished = (rival.value > -jnp.inf) & (rival.residual < _TOLERANCE)
    repeats = finished & (length(x - rival.point) < _SAME_PEAK) & ~steered
    over = settled | repeats | (steps + 1 >= _MOST_STEPS)
    return _Climb(steps + 1, x, move, multipliers, caution, best), over[0]


def _at(tree: Any, places: Array) -> Any:
    """These entries of each leaf's last axis."""
    return jax.tree.map(lambda x: take(x[..., None], places, x.ndim - 1), tree)


def _climbed(
    region: GradientSet, goals: _Goal, starts: Array, wanted: Array, pairs: int
) -> Maximum:
    """Where each wanted climb ends. Climbs that are `pairs` apart are for the same pair."""
    tasks, slots = len(wanted), min(pairs, CLIMBS_AT_ONCE)
    # A slot with nothing left to do repeats a climb, and its result is dropped.
    queue, count = jnp.argsort(~wanted, stable=True), wanted.sum(dtype=jnp.int32)

    def turn(carry: Any) -> Any:
        places, begun, climb, found = carry
        task = _at(queue, jnp.minimum(places, count - 1))
        climb = choose(begun, _Climb.at(_at(starts, task)), climb)
        rivals = task % pairs + pairs * positions(tasks // pairs, 1)
        rival = take(rivals, jnp.argmax(found.value[0, rivals], axis=0))
        climb, over = _step(region, _at(goals, task), climb, _at(found, rival))
        ended = jnp.where(over & (places < count), task, tasks)
        found = jax.tree.map(lambda x, y: x.at[..., ended].set(y, mode="drop"), found, climb.best)
        following = places.max() + jnp.cumsum(over, dtype=jnp.int32)
        return jnp.where(over, following, places), over, climb, found

    places, first = jnp.arange(slots, dtype=jnp.int32), _Climb.at(starts[..., :slots])
    carry = places, jnp.ones(slots, bool), first, _Climb.at(starts).best
    return jax.lax.while_loop(lambda carry: carry[0].min() < count, turn, carry)[3]


def maximise(
    region: GradientSet,
    pair: Observation,
    values: Array,
    warm: Array,
    restarts: int,
    restart: Array,
) -> Maximum:
    """max over one stage's set of Σ_u p_u(θ)·values_u, for [U, 1, P] values, by a local solver.

    It climbs from the `warm` points. If `restart`, it also climbs from the centre towards each of
    the `restarts` most valuable outcomes. Where it finds no point of the set, which may be empty,
    it returns the centre with value −∞.
    """
    hessian = region.data.hessian(region.estimate, region.data.probabilities(region.estimate))
    centre = Ball(region.bound * _AIM).nearest(region.estimate, hessian)
    inside = region.distance(centre).value <= region.radius
    centre = jnp.broadcast_to(centre[..., None], warm.shape)
    value = jnp.where(inside[:, None], dot(pair.probabilities(centre), values), -jnp.inf)

    exists, pairs = pair.offsets > -jnp.inf, warm.shape[-1]
    low, high = extremes(values, exists)
    ranking = jnp.argsort(jnp.where(exists, -values, jnp.inf), axis=0)
    attempts = [(_Goal(pair, values, jnp.zeros_like(values)), warm, high > low)]
    for rank in range(min(restarts, len(values) - 1)):
        goal = _Goal(pair, values, likelihood.indicator(ranking[rank], values))
        attempts.append((goal, centre, (high > low) & restart & take(exists, ranking[rank + 1])))

    def joined(*leaves: Array) -> Array:
        return jnp.concatenate([jnp.broadcast_to(x, (*x.shape[:-1], pairs)) for x in leaves], -1)

    goals, starts, wanted = jax.tree.map(joined, *attempts)
    found = _climbed(region.for_many_points(), goals, starts, wanted[0], pairs)
    best = Maximum(centre, value, jnp.zeros_like(value))
    for start in range(0, found.value.size, pairs):
        own = Maximum(*(x[..., start : start + pairs] for x in found))
        best = choose(own.value > best.value, own, best)
    return best
