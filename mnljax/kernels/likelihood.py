"""The multinomial-logit likelihood of one state and action (Li et al. 2024, Eq. 7).

Shapes: `theta` [d], `features` [U, d], `mask` and `offsets` [U], `outcome` a scalar index. All may
end in the same number of batch axes, which broadcast. `mask` is true for the outcomes that exist;
the others' features are never read. `offsets` are known terms added to the logits.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.axes import as_floats, dot, extremes, largest, positions, sum_over, total
from mnljax.backend.matrices import matvec


def checked_inputs(
    theta: ArrayLike, features: ArrayLike, mask: ArrayLike | None, offsets: ArrayLike | None
) -> tuple[Array, Array, Array]:
    """θ, features and offsets as the rest of mnljax holds them: a masked outcome has features 0
    and offset −∞."""
    theta, features = as_floats(theta, features)
    chex.assert_rank(features, theta.ndim + 1)
    chex.assert_axis_dimension(features, 1, len(theta))
    per_outcome = (len(features), *(None,) * (theta.ndim - 1))
    if offsets is None:
        offsets = jnp.zeros((len(features), *(1,) * (theta.ndim - 1)))
    offsets = jnp.asarray(offsets, theta.dtype)
    chex.assert_shape(offsets, per_outcome)
    if mask is None:
        return theta, features, offsets
    mask = jnp.asarray(mask, bool)
    chex.assert_shape(mask, per_outcome)
    return theta, jnp.where(mask[:, None], features, 0), jnp.where(mask, offsets, -jnp.inf)


def _shifted_logits(theta: Array, features: Array, offsets: Array) -> Array:
    logits = matvec(features, theta, offsets)
    return logits - jax.lax.stop_gradient(largest(logits))


def softmax(theta: Array, features: Array, offsets: Array) -> Array:
    """The outcomes' probabilities, [U, ...]."""
    weights = jnp.exp(_shifted_logits(theta, features, offsets))
    return weights * (1 / total(weights))


def log_softmax(theta: Array, features: Array, offsets: Array) -> Array:
    logits = _shifted_logits(theta, features, offsets)
    return logits - jnp.log(total(jnp.exp(logits)))


def mean_feature(weights: Array, features: Array) -> Array:
    """Σ_u w_u φ_u, [d, ...]."""
    return dot(weights[:, None], features)


def outer_sum(weights: Array, features: Array) -> Array:
    """Σ_u w_u φ_u φ_uᵀ, [d, d, ...]."""
    return sum_over(
        lambda weight, row, column: weight * (row * column),
        weights[:, None, None],
        features[:, :, None],
        features[:, None],
    )


def centred(probabilities: Array, features: Array) -> Array:
    return features - mean_feature(probabilities, features)


def covariance(probabilities: Array, features: Array) -> Array:
    """The features' covariance. Centring first keeps it positive semidefinite in float32."""
    return outer_sum(probabilities, centred(probabilities, features))


def gram(features: Array, offsets: Array) -> Array:
    """Σ_u φ_u φ_uᵀ over the outcomes that exist, [d, d, ...]."""
    return outer_sum((offsets > -jnp.inf).astype(features.dtype), features)


def logit_spread(step: Array, features: Array, offsets: Array) -> Array:
    """The most by which a step in θ changes a difference of two logits."""
    low, high = extremes(matvec(features, step), offsets > -jnp.inf)
    return high - low


def indicator(outcome: ArrayLike, probabilities: Array) -> Array:
    """One-hot y, [U, ...]; NaN for an index that names no outcome, so that it gets noticed."""
    outcome, count = jnp.asarray(outcome), len(probabilities)
    chex.assert_type(outcome, int)
    seen = (positions(count, probabilities.ndim - 1) == outcome).astype(probabilities.dtype)
    return jnp.where((outcome >= 0) & (outcome < count), seen, jnp.nan)


@jax.jit
def log_probabilities(
    theta: ArrayLike,
    features: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Array:
    """log p_u(θ) for every outcome, [U]; −∞ where masked (Definition 2).

    >>> print(jnp.exp(log_probabilities([0.0], [[1.0], [2.0], [3.0]], mask=[True, True, False])))
    [0.5 0.5 0. ]
    """
    return log_softmax(*checked_inputs(theta, features, mask, offsets))


@jax.jit
def loss(
    theta: ArrayLike,
    features: ArrayLike,
    outcome: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Array:
    """ℓ(θ) = −log p_outcome(θ), a scalar."""
    log_p = log_probabilities(theta, features, mask=mask, offsets=offsets)
    seen = indicator(outcome, log_p)
    return -dot(seen, jnp.where(seen == 0, 0, log_p))


@jax.jit
def gradient(
    theta: ArrayLike,
    features: ArrayLike,
    outcome: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Array:
    """∇ℓ(θ) = Σ_u (p_u − y_u) φ_u, [d]."""
    theta, features, offsets = checked_inputs(theta, features, mask, offsets)
    probabilities = softmax(theta, features, offsets)
    return mean_feature(probabilities - indicator(outcome, probabilities), features)


@jax.jit
def hessian(
    theta: ArrayLike,
    features: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Array:
    """∇²ℓ(θ), the covariance of the features under p(θ), [d, d]."""
    theta, features, offsets = checked_inputs(theta, features, mask, offsets)
    return covariance(softmax(theta, features, offsets), features)
