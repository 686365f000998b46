"""κ, the least product of two outcome probabilities over the ball (Assumption 1 of Li et al.)."""

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot
from mnljax.kernels.linalg import safe_sqrt
from mnljax.models.finite import FiniteModel


def log_kappa_bound(model: FiniteModel) -> Array:
    """A lower bound on log κ, exact when no pair has more than two outcomes.

    Within the ball, 1/p_u = Σ_v exp(logit_v − logit_u) ≤ Σ_v exp(o_v − o_u + B‖φ_v − φ_u‖).
    """

    ball = model.ball
    scaled = model.features / model.per_pair(ball.lengths)

    def log_inverse_probability(outcome: tuple[Array, Array]) -> Array:
        features, offset = outcome
        difference = (scaled - features).swapaxes(0, 1)
        reach = model.offsets + ball.radius * safe_sqrt(dot(difference, difference))
        return jnp.where(offset > -jnp.inf, jax.nn.logsumexp(reach, axis=0) - offset, 0)

    worst = jax.lax.map(log_inverse_probability, (scaled, model.offsets))
    return -2 * worst.max(axis=(0, 1, 2))
