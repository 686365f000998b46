"""ECOLog's estimator and radius (Faury et al. 2022), with the constants of its authors' code."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.agents.estimators.online import ImplicitMirrorDescent, OnlineEstimate
from mnljax.agents.settings import Episode, Gain, GrowingRadius, Setting, resolve
from mnljax.backend.matrices import matvec
from mnljax.kernels.likelihood import mean_feature
from mnljax.kernels.linalg import block_dot, safe_sqrt
from mnljax.kernels.omd import Observation, implicit_point
from mnljax.models import Trajectory
from mnljax.models.trajectory import takes_pieces


class EcologEstimate(OnlineEstimate):
    excess: Any = None  # the radius's sum over the data


class _BothLabels(Observation):
    """Half of the sum of both labels' losses."""

    def gradient(self, theta: Array) -> Array:
        return mean_feature(self.probabilities(theta) - 0.5, self.features)


class Ecolog(ImplicitMirrorDescent):
    """The implicit step. A second step, on both labels' losses, measures how far it went."""

    def init(self, model: Any) -> EcologEstimate:
        first = super().init(model)
        return EcologEstimate(first.iterate, first.episodes, excess=jnp.zeros(()))

    @takes_pieces
    def update(self, model: Any, state: Any, trajectory: Trajectory) -> Any:
        new, seen = super().update(model, state, trajectory), model.observe(trajectory)
        start, step_size = state.iterate._replace(theta=new.theta), resolve(self.step_size, model)
        neutral = implicit_point(start, _BothLabels(*seen), 2 * step_size, model.ball)
        apart = safe_sqrt(
            block_dot(neutral - new.theta, matvec(start.hessian, neutral - new.theta))
        )
        term = 2 * (1 + model.bound) * (seen.loss(neutral) - seen.loss(new.theta)) - apart / 2
        return new.replace(excess=state.excess + term[0])

    def gain(self, model: Any, state: Any) -> Array:
        return state.excess


class EcologRadius(GrowingRadius):
    """β² = 2λS² + (1 + S)²·(√λ/2 + 2·log(2√(1 + k/4λ)/δ)/√λ), plus the estimator's sum."""

    regularization: Setting

    proved_for: ClassVar = Ecolog, object

    def after(self, model: Any, episode: Episode, gain: Gain) -> Array:
        ridge = resolve(self.regularization, model)
        log_term = jnp.log(2 * jnp.sqrt(1 + episode / (4 * ridge)) / self.delta)
        noise = (1 + model.bound) ** 2 * (ridge / 2 + 2 * log_term) / jnp.sqrt(ridge)
        return jnp.sqrt(jnp.maximum(2 * ridge * model.bound**2 + noise + gain(), 0))
