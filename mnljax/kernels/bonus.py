"""Closed-form exploration bonuses."""

from collections.abc import Callable

import jax
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.axes import as_floats, dot, max_over, sum_over
from mnljax.backend.fences import computed_once
from mnljax.backend.lanes import streamlined
from mnljax.backend.matrices import inverse_cholesky
from mnljax.kernels.likelihood import checked_inputs, softmax
from mnljax.kernels.linalg import checked_metric, safe_sqrt, squared_norm, whiten

LEMMA_3_WEIGHT = 5 / 2


def mean_centred(size: Callable, probabilities: Array, coordinates: list[Array]) -> Array:
    """Σ_u p_u·size(x_u − E_p x), for vectors x_u given as a list of [U, ...] coordinates."""
    means = [dot(probabilities, coordinate) for coordinate in coordinates]

    def term(probability: Array, own: list[Array]) -> Array:
        return probability * size([x - mean for x, mean in zip(own, means, strict=True)])

    return sum_over(term, probabilities, coordinates)


def largest_squared_norm(whitener: Array, features: Array) -> Array:
    """max_u ‖φ_u‖²_{𝓗⁻¹}."""
    return computed_once(max_over(squared_norm, whiten(whitener, features)))


def whitened_taylor_bonus(
    probabilities: Array,
    whitened: list[Array],
    radius: Array,
    horizon: Array | int,
    second_order: Array | float = LEMMA_3_WEIGHT,
) -> Array:
    """`taylor_bonus` from quantities that a planner already has."""
    first = mean_centred(lambda x: safe_sqrt(squared_norm(x)), probabilities, whitened)
    second = max_over(squared_norm, whitened)
    # Fused with the backup as well, it is a fifth slower under a user's `vmap`.
    return computed_once(horizon * radius * first + second_order * horizon * radius**2 * second)


@jax.jit
@streamlined
def taylor_bonus(
    theta: ArrayLike,
    hessian: ArrayLike,
    features: ArrayLike,
    *,
    radius: ArrayLike,
    horizon: ArrayLike,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> Array:
    """Hβ·Σ_u p_u‖φ_u − E_p φ‖_{𝓗⁻¹} + (5/2)·Hβ²·max_u ‖φ_u‖²_{𝓗⁻¹} (Li et al. 2024, Lemma 3).

    `theta` is [d], `hessian` [d, d], `features` [U, d]; β is the `radius` and H the `horizon`.

    >>> print(taylor_bonus([0], [[1]], [[0], [1]], radius=1, horizon=2))
    6.0
    """
    theta, hessian, features, radius, horizon = as_floats(theta, hessian, features, radius, horizon)
    theta, features, offsets = checked_inputs(theta, features, mask, offsets)
    whitened = whiten(inverse_cholesky(checked_metric(hessian, theta)), features)
    return whitened_taylor_bonus(softmax(theta, features, offsets), whitened, radius, horizon)
