"""A bandit's likelihood sets: {θ in the ball: L(θ) ≤ level}. docs/certified.md has a proof."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.ellipsoid import EllipsoidRegion
from mnljax.agents.estimators.rows import RowEstimate
from mnljax.agents.parts import ConfidenceSet, WithRadius
from mnljax.agents.settings import Episode, Formula, recorded
from mnljax.backend.axes import dot, largest, total
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels import likelihood
from mnljax.kernels.likelihood_set import least_complexity, smoothing_costs
from mnljax.kernels.linalg import ROUNDING_ULPS, diagonal, identity, squared_norm, whiten
from mnljax.kernels.omd import Observation
from mnljax.kernels.rows import Moments
from mnljax.models import BanditModel
from mnljax.pytree import Node, Scalar
from mnljax.solvers import sublevel


class SublevelRegion(Node):
    model: BanditModel
    state: RowEstimate
    at_centre: Moments
    level: Array  # over the loss at the centre
    outer: EllipsoidRegion | None = None  # an ellipsoid that holds the set

    @property
    def theta(self) -> Array:
        return self.state.theta

    def contains(self, theta: Array) -> Array:
        return (self.state.rows.moments(theta).loss - self.at_centre.loss).sum() <= self.level

    def highest(self) -> Array:
        """[A], the largest utility of each arm on the set. It works where the ball is round."""
        model, (radius, lengths) = self.model, self.model.ball
        lengths = lengths[:, 0]

        def rounded(found: Moments) -> tuple[Array, ...]:
            loss, gradient, hessian = found.loss[0, 0], found.gradient[:, 0, 0], found.hessian
            return loss, gradient / lengths, hessian[:, :, 0, 0] / lengths / lengths[:, None]

        def moments(theta: Array) -> Any:
            return rounded(self.state.rows.moments((theta / lengths)[:, None, None]))

        first = rounded(jax.tree.map(lambda x: x[..., None], self.at_centre))
        reach = self.state.reach / model.feature_scale
        region = sublevel.Sublevel(moments, first[0] + self.level, radius, reach)
        arms = model.stored(model.items) / lengths
        return sublevel.highest(region, arms, self.theta[:, 0] * lengths, first)


class LikelihoodSet(WithRadius[BanditModel, SublevelRegion]):
    """The θ of the ball whose loss is within `radius` nats of the least (Lee, Yun and Jun 2024)."""

    reads: ClassVar = "moments"

    def region(self, model: BanditModel, estimator: Any, state: Any) -> SublevelRegion:
        return SublevelRegion(
            model, state, estimator.moments(model, state), self.size(model, state)
        )


class MixturePrior(Formula[BanditModel]):
    """λ = d/B², which makes the mixture's set smallest."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return model.dim / model.bound**2


class MixtureSet(Node, ConfidenceSet[BanditModel, SublevelRegion]):
    """Holds θ* at all times, with probability 1 − δ, around an estimate under `MixturePrior`."""

    delta: Scalar

    reads: ClassVar = "moments"

    def constants(self, model: BanditModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, delta=self.delta)

    def region(self, model: BanditModel, estimator: Any, state: Any) -> SublevelRegion:
        at_centre, ridge = estimator.moments(model, state), MixturePrior()(model, 1)
        (bound, lengths), eps = model.ball, jnp.finfo(state.theta.dtype).eps
        lengths, theta = lengths[:, 0, 0], state.theta[:, 0, 0] * lengths[:, 0, 0]
        curvature = at_centre.hessian[:, :, 0, 0] / lengths / lengths[:, None]
        lift = ROUNDING_ULPS * eps * diagonal(curvature)
        metric = curvature + identity(model.dim) * (ridge + lift)
        whitener = inverse_cholesky(metric)
        spread, leverage = _smoothing(state, whitener / lengths)
        level = least_complexity(spread, whitener, ridge) - jnp.log(self.delta)
        level += 8 * eps * at_centre.loss[0, 0]

        # The set is within F(θ) − F(θ̂) ≤ most, where F is L plus the penalty.
        farthest = bound + jnp.sqrt(dot(theta, theta))
        most = level + ridge * bound**2 / 2
        pull = matvec(whitener, at_centre.gradient[:, 0, 0] / lengths + ridge * theta)
        slope, widest = jnp.sqrt(dot(pull, pull)), 2 * state.reach / model.feature_scale * farthest
        rounding = 2 * largest(lift) * farthest**2
        by_ball = _root(1, slope * (2 + widest), most * (2 + widest) + rounding)
        flat = 1 - slope * leverage
        by_leverage = _root(flat, most * leverage + 2 * slope, 2 * most + rounding)
        radius = jnp.where(flat > 0, jnp.minimum(by_ball, by_leverage), by_ball)
        stored = (metric * lengths * lengths[:, None])[:, :, None, None]
        outer = EllipsoidRegion(state.theta, stored, radius, state.episodes + 1)
        return SublevelRegion(model, state, at_centre, level + ridge * dot(theta, theta) / 2, outer)


def _root(square: Any, linear: Array, constant: Array) -> Array:
    """The largest t with square·t² ≤ linear·t + constant."""
    return (linear + jnp.sqrt(linear**2 + 4 * square * constant)) / (2 * square)


def _smoothing(state: RowEstimate, whitener: Array) -> tuple[Array, Array]:
    """The summed `smoothing_costs`, and the most that a unit step can part a row's logits."""

    def of_group(seen: Observation) -> tuple[Array, Array]:
        log_p = likelihood.log_softmax(state.theta, seen.features, seen.offsets)
        centred = likelihood.centred(jnp.exp(log_p), seen.features)
        variances = squared_norm(whiten(whitener[..., None, None], centred))
        variances = jnp.where(seen.offsets > -jnp.inf, variances, 0)
        norms = jnp.sqrt(variances)
        costs = smoothing_costs(log_p, variances)[:, 0]
        return total(costs.T), largest(jnp.minimum(2 * largest(norms), total(norms))[0])

    return state.rows.over(of_group, lambda x, y: (x[0] + y[0], jnp.maximum(x[1], y[1])))
