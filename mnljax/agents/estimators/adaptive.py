"""The estimator of `logit_ucb`: a Kalman filter that finds the scale of its own prior."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.agents.estimators.online import LaplaceFilter, OnlineEstimate
from mnljax.agents.settings import Episode, Formula, resolve
from mnljax.backend.axes import dot, take, total
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec
from mnljax.kernels.likelihood import centred, covariance, indicator
from mnljax.kernels.linalg import (
    block_dot,
    compensated_add,
    diagonal,
    inner,
    solve,
    squared_norm,
    whiten,
)
from mnljax.kernels.omd import Iterate, Observation, accumulate, projected_step
from mnljax.models import FiniteModel, Model, Trajectory
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Scalar

# Tuned: the logit variance up to which a step is not tempered, and how many determined directions
# of θ the prior's present scale counts for.
_PLAIN_VARIANCE, _SCALE_WEIGHT = 2, 2
_SURPRISING = 0.1  # tuned: an outcome's probability, as a share of an even one
_MOST_WIDENING = 1.2  # of the prior's variance in an episode, since θ follows it to first order
_LEAST_PRECISION = 1e-6  # any less would drown in the rounding of the Hessian


class AdaptiveFilter(LaplaceFilter):
    """`LaplaceFilter` with three approximations, for logits that are far from the prior's scale.

    - Each episode the prior widens if the estimate is larger than it predicts, by MacKay's rule.
    - A logit that is very uncertain is shrunk before the step, as it would be on average over θ.
      Otherwise one observation would pin it near 0.
    - An outcome that is still a surprise after its step adds little to 𝓗, since the Hessian was
      then taken far from the truth.

    With `forgetting`, θ returns towards 0 as its data fade. Otherwise the prior would widen without
    end, to explain an estimate that nothing supports.
    """

    adapts: Scalar = 1.0  # 0 turns them off

    @takes_pieces
    def update(
        self, model: FiniteModel, state: OnlineEstimate, trajectory: Trajectory
    ) -> OnlineEstimate:
        whitener = inverse_cholesky(state.iterate.hessian)
        state = self._widened(state, whitener)
        seen = self._tempered(model.observe(trajectory), state.theta, whitener)
        return self.learnt(model, self.faded(model, state), seen)

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        step_size = resolve(self.step_size, model)
        curvature = seen.curvature(iterate.theta, step_size)
        iterate = projected_step(iterate, seen, curvature, step_size, None)
        p = seen.probabilities(iterate.theta)
        chance = dot(indicator(seen.outcome, p), p) * total((seen.offsets > -jnp.inf).astype(float))
        trust = jnp.where(self.adapts > 0, jnp.minimum(chance / _SURPRISING, 1), 1)
        return accumulate(iterate, seen, trust * covariance(p, seen.features))

    def informed(self, state: OnlineEstimate, theta: Array, information: Array) -> OnlineEstimate:
        """The prior widens at once, since θ would otherwise follow it away from the fit."""
        assert state.prior is not None
        alone = super().informed(state, theta, information)
        ratio = self._widening(alone, inverse_cholesky(alone.iterate.hessian), 1 / _LEAST_PRECISION)
        iterate = state.iterate._replace(hessian=state.iterate.hessian / ratio)
        wider = state.replace(iterate=iterate, prior=state.prior / ratio)
        return super().informed(wider, theta, information)

    def _widening(self, state: OnlineEstimate, whitener: Array, most: float) -> Array:
        """The factor by which the prior's variance should grow."""
        theta, prior = state.theta, state.prior
        assert prior is not None
        size = total(block_dot(theta, matvec(prior, theta)))
        determined = total(total(len(theta) - inner(matmul(whitener, prior), whitener, 2)))
        ratio = jnp.minimum((_SCALE_WEIGHT + size) / (_SCALE_WEIGHT + determined), most)
        room = diagonal(prior).max(axis=(0, 1, 2)) > _LEAST_PRECISION
        return jnp.where((self.adapts > 0) & room & (ratio > 1), ratio, 1)

    def _widened(self, state: OnlineEstimate, whitener: Array) -> OnlineEstimate:
        iterate, prior = state.iterate, state.prior
        assert prior is not None
        pull = matvec(prior, iterate.theta)
        ratio = self._widening(state, whitener, _MOST_WIDENING)
        wider = prior / ratio
        hessian, lost = compensated_add(iterate.hessian, iterate.hessian_lost, wider - prior)
        theta = iterate.theta + (1 - 1 / ratio) * solve(whitener, pull)
        if self.forgetting is not None:
            theta -= self.adapts * (1 - self.forgetting) * solve(whitener, pull)
        iterate = iterate._replace(theta=theta, hessian=hessian, hessian_lost=lost)
        return state.replace(iterate=iterate, prior=wider)

    def _tempered(self, seen: Observation, theta: Array, whitener: Array) -> Observation:
        p, exists = seen.probabilities(theta), seen.offsets > -jnp.inf
        features = centred(p, seen.features)
        offsets = jnp.where(exists, seen.offsets, 0)
        variances = squared_norm(whiten(take(whitener, seen.block, 2), features))
        excess = self.adapts * jnp.maximum(variances - _PLAIN_VARIANCE, 0)
        share = 1 / jnp.sqrt(1 + jnp.pi / 8 * excess)
        offsets = jnp.where(exists, share * (offsets - dot(p, offsets)), -jnp.inf)
        return seen._replace(features=(share[:, None] * features), offsets=offsets)


class StandardisedPrior(Formula):
    """The prior under which a typical pair's centred logits have this standard deviation."""

    logit_scale: Scalar

    is_standard: ClassVar = True

    def __call__(self, model: Model, episode: Episode) -> Scalar:
        return 1 / self.logit_scale**2

    def recorded(self, name: str, model: Model, episode: Episode) -> dict[str, Scalar]:
        return super().recorded(name, model, episode) | {"logit_scale": self.logit_scale}
