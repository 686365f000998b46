"""A bandit's likelihood sets: {θ in the ball: L(θ) ≤ level}. docs/certified.md has a proof."""

from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.ellipsoid import EllipsoidRegion
from mnljax.agents.estimators.rows import RowEstimate, RowLikelihood
from mnljax.agents.parts import ConfidenceSet, WithRadius
from mnljax.agents.settings import Episode, Formula, recorded
from mnljax.backend.axes import choose, dot, largest, total
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, transposed
from mnljax.kernels import likelihood
from mnljax.kernels.likelihood_set import least_complexity, smoothing_costs
from mnljax.kernels.linalg import (
    ROUNDING_ULPS,
    diagonal,
    identity,
    log_determinant,
    rounded_up,
    rounding_share,
    sandwich,
    squared_norm,
    whiten,
)
from mnljax.kernels.omd import Curvature, Observation
from mnljax.kernels.rows import Moments, summed_matrices
from mnljax.models import BanditModel
from mnljax.pytree import Node, Scalar
from mnljax.solvers import sublevel
from mnljax.validation import ROUNDING

LENIENCE = 1 + 2 * ROUNDING  # a θ may pass its bound by rounding
_WIDEST_PRIOR = 8  # a standard deviation. It is a choice, and the proof holds for any.
_MOST_NARROWINGS = 12  # each about halves the logarithm of the ellipsoid's excess
_SETTLED_SHRINKAGE = 0.1  # of the logarithm of a typical axis


class SublevelRegion(Node):
    model: BanditModel
    state: RowEstimate
    at_centre: Moments
    level: Array  # over the loss at the centre
    outer: EllipsoidRegion | None = None  # an ellipsoid that holds the set
    refuted: Any = False  # whether that ellipsoid misses the ball

    @property
    def theta(self) -> Array:
        return self.state.theta

    def contains(self, theta: Array) -> Array:
        return (self.state.rows.moments(theta).loss - self.at_centre.loss).sum() <= self.level

    def highest(self, items: Array) -> Array:
        """The largest utility of each of [d, n] items on the set."""
        model, (radius, lengths) = self.model, self.model.ball
        lengths = lengths[:, 0]  # the search works where the ball is round

        def rounded(found: Moments) -> tuple[Array, ...]:
            loss, gradient, hessian = found.loss[0, 0], found.gradient[:, 0, 0], found.hessian
            return loss, gradient / lengths, hessian[:, :, 0, 0] / lengths / lengths[:, None]

        def moments(theta: Array) -> Any:
            return rounded(self.state.rows.moments((theta / lengths)[:, None, None]))

        first = rounded(jax.tree.map(lambda x: x[..., None], self.at_centre))
        region = sublevel.Sublevel(
            moments, first[0] + self.level, radius * LENIENCE, _reach(model, self.state)
        )
        arms = model.stored(items) / lengths
        return sublevel.highest(region, arms, self.theta[:, 0] * lengths, first)


class LikelihoodSet(WithRadius[BanditModel, SublevelRegion]):
    """The θ of the ball whose loss is within `radius` nats of the least (Lee, Yun and Jun 2024)."""

    reads: ClassVar = "moments"

    def region(self, model: BanditModel, estimator: Any, state: Any) -> SublevelRegion:
        return SublevelRegion(
            model, state, estimator.moments(model, state), self.size(model, state)
        )


class MixturePrior(Formula[BanditModel]):
    """λ = d/B², which makes the mixture's set smallest if the ball is tight."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return model.dim / model.bound**2


class MixtureEstimate(RowEstimate):
    prior: Any = None  # [b, b, 1, 1]; the proof needs it to stay as it was before any data

    def moved(self, change: Array, inverse: Array) -> Self:
        prior = sandwich(transposed(inverse), self.prior)
        return super().moved(change, inverse).replace(prior=prior)


class MixtureMode(RowLikelihood):
    """The prior is no wider than the ball, nor than `_WIDEST_PRIOR` in a typical utility."""

    def init(self, model: Any) -> MixtureEstimate:
        first = super().init(model)
        prior = super().ridge(model, first) + (2 / _WIDEST_PRIOR) ** 2 * model.spread[..., None]
        return MixtureEstimate(first.theta, first.rows, first.gram, first.reach, prior=prior)

    def ridge(self, model: Any, state: Any) -> Array:
        return state.prior


class MixtureSet(Node, ConfidenceSet[BanditModel, SublevelRegion]):
    """Holds θ* at all times, with probability 1 − δ, around a `MixtureMode`."""

    delta: Scalar

    reads: ClassVar = "moments"

    def constants(self, model: BanditModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, delta=self.delta)

    def diagnose(self, region: SublevelRegion, truth: Array) -> dict[str, Array]:
        return {"covered": region.contains(truth), "refuted": region.refuted}

    def region(self, model: BanditModel, estimator: Any, state: Any) -> SublevelRegion:
        at_centre, ridge = estimator.moments(model, state), MixturePrior()(model, 1)
        (bound, lengths), eps = model.ball, jnp.finfo(state.theta.dtype).eps
        bound, lengths = bound * LENIENCE, lengths[:, 0, 0]
        # All else is in coordinates where the ball is round. The rows are stored in others.
        theta, scales = state.theta[:, 0, 0] * lengths, lengths * lengths[:, None]
        gradient = at_centre.gradient[:, 0, 0] / lengths + ridge * theta
        farthest = bound + jnp.sqrt(dot(theta, theta))
        widest = _reach(model, state) * farthest

        def metric_of(hessian: Array) -> Array:
            return rounded_up(hessian[:, :, 0, 0] / scales + ridge * identity(model.dim))

        level = _evidence(state, at_centre) - jnp.log(self.delta)

        def ellipsoid(hessian: Array) -> tuple[Array, Array, Array]:
            """Around the set, given a curvature that holds all over it."""
            whitener = inverse_cholesky(metric := metric_of(hessian))
            # Rounding is allowed for as a share of the curvature, unless that is nearly singular.
            share = rounding_share(metric, whitener)
            singular = 2 * ROUNDING_ULPS * eps * largest(diagonal(metric)) * farthest**2
            kept, extra = choose(share < 1 / 2, (1 - share, 0 * share), (1 + 0 * share, singular))
            slope = dot(pull := matvec(whitener, gradient), pull)
            most = jnp.maximum(2 * level + ridge * (bound**2 - dot(theta, theta)), 0) + extra
            return metric, whitener, (jnp.sqrt(slope) + jnp.sqrt(slope + kept * most)) / kept

        def narrowed(carry: Any) -> Any:
            count, _, (_, whitener, radius) = carry
            known = radius * whitener / lengths
            new = ellipsoid(state.rows.over(partial(_flattened, state.theta, known, widest)))
            shrinkage = log_determinant(radius * whitener) - log_determinant(new[2] * new[1])
            return count + 1, shrinkage > _SETTLED_SHRINKAGE * model.dim, new

        first = jnp.int32(0), jnp.asarray(True), ellipsoid(at_centre.hessian * 2 / (2 + widest))
        metric, _, radius = jax.lax.while_loop(
            lambda carry: carry[1] & (carry[0] < _MOST_NARROWINGS), narrowed, first
        )[2]
        stored = (metric * scales)[:, :, None, None]
        outer = EllipsoidRegion(state.theta, stored, radius, state.episodes + 1)
        refuted = ~outer.contains(model.ball._replace(radius=bound).nearest(state.theta, stored))
        return SublevelRegion(model, state, at_centre, level, outer, refuted)


def _reach(model: BanditModel, state: RowEstimate) -> Array:
    """No difference of a round's logits moves by more than this times the length of a step."""
    return min(model.shelf, 2) * state.reach / model.feature_scale


def _evidence(state: MixtureEstimate, at_centre: Moments) -> Array:
    """At least −log Z, less the loss at the centre."""
    theta, prior = state.theta[:, 0, 0], state.prior[:, :, 0, 0]
    whitener = inverse_cholesky(rounded_up(at_centre.hessian[:, :, 0, 0] + prior))
    spread = state.rows.over(partial(_smoothing_costs, state.theta, whitener))
    root = matmul(prior, transposed(inverse_cholesky(prior)))
    complexity = least_complexity(spread, matmul(whitener, root), jnp.ones(()))
    rounding = 8 * jnp.finfo(theta.dtype).eps * at_centre.loss[0, 0]
    return complexity + dot(theta, matvec(prior, theta)) / 2 + rounding


def _about(theta: Array, whitener: Array, seen: Observation) -> tuple[Array, Array, Array]:
    """Each row's log-probabilities, its centred features, and their squared norms."""
    log_p = likelihood.log_softmax(theta, seen.features, seen.offsets)
    centred = likelihood.centred(jnp.exp(log_p), seen.features)
    variances = squared_norm(whiten(whitener[..., None, None], centred))
    return log_p, centred, jnp.where(seen.offsets > -jnp.inf, variances, 0)


def _smoothing_costs(theta: Array, whitener: Array, seen: Observation) -> Array:
    log_p, _, variances = _about(theta, whitener, seen)
    return total(smoothing_costs(log_p, variances)[:, 0].T)


def _flattened(theta: Array, whitener: Array, widest: Array, seen: Observation) -> Array:
    """The rows' Hessians, each lowered by as much as it can fall on a unit ellipsoid."""
    log_p, centred, variances = _about(theta, whitener, seen)
    norms = jnp.sqrt(variances)
    apart = jnp.minimum(jnp.minimum(2 * largest(norms), total(norms)), widest)
    return summed_matrices(Curvature(jnp.exp(log_p) * 2 / (2 + apart), centred), seen.block, theta)
