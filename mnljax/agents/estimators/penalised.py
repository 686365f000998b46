"""The penalised MLE of Chowdhury et al. (2021), which minimises −Σ log P_θ + (η/2)‖θ‖²_𝔸.

A given η and 𝔸 are in the user's units. Both estimators give the divergence D around their
estimate, and the bound on log C that Theorem 1's radius needs.
"""

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.estimators.mle import LikelihoodEstimate, MaximumLikelihood
from mnljax.agents.parts import Estimator
from mnljax.agents.settings import Episode, Setting, prior_shape, recorded, resolve
from mnljax.backend.axes import largest
from mnljax.backend.matrices import inverse_cholesky, matmul, transposed
from mnljax.kernels import ridge
from mnljax.kernels.divergence import GaussianDivergence, LogitDivergence
from mnljax.kernels.linalg import identity, log_determinant, sandwich
from mnljax.models import LinearGaussianModel, LogitModel, Model, Trajectory
from mnljax.pytree import Node


class Penalty(Node):
    """A user's own 𝔸."""

    matrix: Array  # [d, d], or [d] for a diagonal
    norm: Array  # its largest eigenvalue


class PenalisedLikelihood(MaximumLikelihood):
    """For finite and factored models."""

    penalty: Penalty | None = None

    def divergence(self, model: LogitModel, state: LikelihoodEstimate) -> LogitDivergence:
        return LogitDivergence.around(self.likelihood(model, state), state.theta)

    def laid_out(self, model: LogitModel, state: object) -> LogitModel:
        full = self.penalty is not None and self.penalty.matrix.ndim == 2
        return model.as_one_block() if full and model.parameter_shape[1] > 1 else model

    def centred(self, model: LogitModel) -> LogitModel:
        return model

    def working_size(self, model: LogitModel) -> int:
        return super().working_size(model) + _dense_size(self.penalty, model)

    def log_volume_ratio(self, model: LogitModel, state: LikelihoodEstimate) -> Array:
        return self.divergence(model, state).log_volume_ratio(model.largest_variance * model.gram)

    def penalty_matrix(self, model: LogitModel) -> Array:
        """𝔸 in stored coordinates. A tuned η multiplies the features' spread instead."""
        if self.penalty is None:
            own = model.user_metric if model.family is None else model.family.penalty
            return prior_shape(self.regularization, model, own)
        matrix = self.penalty.matrix
        if matrix.ndim == 2:
            matrix = jnp.expand_dims(matrix, 2)
        else:
            diagonal = jnp.take_along_axis(
                matrix[:, None], model.basis.coordinates, 0, fill_value=1
            )
            matrix = identity(len(diagonal), diagonal.ndim - 1) * diagonal
        return jnp.expand_dims(sandwich(transposed(model.basis.axes), matrix), 3)


def _dense_size(penalty: Penalty | None, model: Model) -> int:
    return 0 if penalty is None else model.dim**2 * (model.stage_size + 8)


def _trust(model: LinearGaussianModel, theta: Array, inputs: Array, following: Array) -> Array:
    """[H] weights: 1, unless a state is so large that its rounding error rivals the noise.

    Such a step counts as one with that much more noise, and one that overflowed not at all.
    """
    sizes = jnp.abs(following) + matmul(jnp.abs(inputs), transposed(jnp.abs(theta)))
    whitened = largest(matmul(jnp.abs(model.noise_whitener), transposed(sizes)))
    return jnp.minimum(1 / (8 * jnp.finfo(sizes.dtype).eps * whitened), 1)


class RegressionEstimate(Node):
    theta: Array  # [m, n]
    root: Array  # the upper-triangular R of `GaussianDivergence`
    episodes: Array


class LeastSquares(Node, Estimator[LinearGaussianModel, RegressionEstimate]):
    """For linear-Gaussian models, where the penalised MLE is a ridge regression of s′ on z.

    Under the model's own 𝔸, the rows of θ share one n × n matrix, ηI + Σzzᵀ/σ². Any other
    `penalty` makes it one regression in d coordinates.
    """

    regularization: Setting
    penalty: Penalty | None = None

    def init(self, model: LinearGaussianModel) -> RegressionEstimate:
        root = self._prior_root(model)
        return RegressionEstimate(jnp.zeros(model.parameter_shape), root, jnp.int32(0))

    def update(
        self, model: LinearGaussianModel, state: RegressionEstimate, trajectory: Trajectory
    ) -> RegressionEstimate:
        # Regressing the residuals keeps rounding in R from reaching the estimate.
        inputs = jnp.concatenate([trajectory.states[:-1], trajectory.actions], axis=1)
        residuals = trajectory.outcomes - matmul(inputs, transposed(state.theta))
        outputs = matmul(residuals, transposed(model.noise_whitener))
        trust = trajectory.where_observed(_trust(model, state.theta, inputs, trajectory.outcomes))[
            :, None
        ]
        inputs, outputs = (jnp.where(trust > 0, trust * x, 0) for x in (inputs, outputs))
        if self.penalty is None:
            inputs = inputs / model.noise_scale
        else:
            inputs = model.noise_whitener[:, :, None] * inputs[:, None, None]
            inputs = inputs.reshape(-1, model.dim)
            outputs = outputs.reshape(-1, 1)
        size, extra = len(state.root), [(0, 0), (0, outputs.shape[1])]
        factor = ridge.observe(jnp.pad(state.root, extra), jnp.concatenate([inputs, outputs], 1))
        step = ridge.back_substitute(factor[:, :size], factor[:, size:])
        theta = state.theta + self.divergence(model, state).as_offset(step)
        return RegressionEstimate(theta, factor[:, :size], state.episodes + 1)

    def divergence(
        self, model: LinearGaussianModel, state: RegressionEstimate
    ) -> GaussianDivergence:
        inverse = ridge.back_substitute(state.root, identity(len(state.root)))
        if self.penalty is not None:
            return GaussianDivergence(state.theta, state.root, inverse, None, None)
        rows = model.noise_root / model.noise_scale, model.noise_whitener * model.noise_scale
        return GaussianDivergence(state.theta, state.root, inverse, *rows)

    def standard_errors(self, model: LinearGaussianModel, state: RegressionEstimate) -> Array:
        units = jnp.eye(model.dim).reshape(-1, *model.parameter_shape)
        roots = jax.vmap(self.divergence(model, state).laplace)(units)
        return jnp.linalg.norm(roots, axis=0).ravel()

    def log_determinants(self, model: LinearGaussianModel, state: RegressionEstimate) -> Array:
        return 2 * self.log_volume_ratio(model, state)[None]

    def log_volume_ratio(self, model: LinearGaussianModel, state: RegressionEstimate) -> Array:
        """log C itself, since D is quadratic."""
        growth = log_determinant(state.root) - log_determinant(self._prior_root(model))
        return model.dim // len(state.root) * growth

    def centred(self, model: LinearGaussianModel) -> LinearGaussianModel:
        return model

    def constants(self, model: LinearGaussianModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, regularization=self.regularization)

    def working_size(self, model: LinearGaussianModel) -> int:
        return _dense_size(self.penalty, model)

    def _prior_root(self, model: LinearGaussianModel) -> Array:
        weight = resolve(self.regularization, model)
        if self.penalty is None:
            return jnp.sqrt(weight) * identity(model.parameter_shape[1])
        matrix, unit = weight * self.penalty.matrix, identity(model.dim)
        whitener = inverse_cholesky(matrix if matrix.ndim == 2 else unit * matrix)
        return ridge.back_substitute(transposed(whitener), unit)
