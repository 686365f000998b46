"""The regularised maximum-likelihood estimator."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.agents.parts import Estimator
from mnljax.agents.settings import Episode, Setting, formula, prior_shape, recorded, resolve
from mnljax.agents.states import CountedEstimate
from mnljax.kernels.counts import Counts
from mnljax.models import LogitModel, Trajectory
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node


class LikelihoodEstimate(CountedEstimate):
    episodes: Array
    residual: Array  # the most by which the last Newton step changed a difference of logits


class MaximumLikelihood(Node, Estimator[LogitModel, LikelihoodEstimate]):
    """Eq. 1 of Li et al. (2024), by Newton's method from the last estimate.

    It keeps outcome counts, not the history, so its cost does not grow with the episodes. The
    estimate may lie outside the ball.
    """

    regularization: Setting  # λ_k
    kappa: Setting | None = None  # for the Gram matrix (λ/κ)·I + Σφφᵀ; 1 if not given

    reads_counts: ClassVar = True

    def centred(self, model: LogitModel) -> LogitModel:
        return model.centred(formula(self.regularization).is_standard)

    def diagnose(self, state: LikelihoodEstimate) -> dict[str, Array]:
        return {"estimator_residual": state.residual}

    def init(self, model: LogitModel) -> LikelihoodEstimate:
        theta = jnp.zeros(model.parameter_shape)
        return LikelihoodEstimate(theta, model.no_counts(), jnp.int32(0), jnp.zeros(()))

    @takes_pieces
    def update(
        self, model: LogitModel, state: LikelihoodEstimate, trajectory: Trajectory
    ) -> LikelihoodEstimate:
        counts = model.counted(state.counts, trajectory)
        state = state.replace(counts=counts, episodes=state.episodes + 1)
        theta, residual = self.likelihood(model, state).minimise(state.theta)
        return state.replace(theta=theta, residual=residual)

    def likelihood(self, model: LogitModel, state: LikelihoodEstimate) -> Counts:
        weight = resolve(self.regularization, model, state.episodes + 1)
        tables = model.features, model.offsets, model.block, state.counts.astype(float)
        return Counts(*tables, weight, self.penalty_matrix(model))

    def penalty_matrix(self, model: LogitModel) -> Array:
        """[b, b, G, 1], what λ multiplies."""
        return prior_shape(self.regularization, model)

    def hessian(self, model: LogitModel, state: LikelihoodEstimate) -> Array:
        data = self.likelihood(model, state)
        return data.hessian(state.theta, data.probabilities(state.theta))

    def gram(self, model: LogitModel, state: LikelihoodEstimate) -> Array:
        kappa = resolve(1.0 if self.kappa is None else self.kappa, model)
        return self.likelihood(model, state).gram(state.theta, kappa)

    def constants(self, model: LogitModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, regularization=self.regularization, kappa=self.kappa)

    def working_size(self, model: LogitModel) -> int:
        size, outcomes = model.parameter_shape[0], model.count_shape[0]
        return math.prod(model.count_shape[1:]) * (3 * size**2 + outcomes * (2 * size + 4))
