"""Closed-form exploration bonuses."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.axes import LONGEST_UNROLLED, as_floats, dot, max_over, sum_over
from mnljax.backend.fences import computed_once
from mnljax.backend.matrices import MOST_FUSED_LOADS, inverse_cholesky
from mnljax.kernels.likelihood import checked_inputs, softmax
from mnljax.kernels.linalg import checked_metric, safe_sqrt, squared_norm, whiten

LEMMA_3_WEIGHT = 5 / 2


def _storing(coordinates: list[Array]) -> Callable[[Array], Array]:
    """Stores a term if one loop over all the outcomes would read too much to be vectorised."""
    count = len(coordinates[0])
    fits = count <= LONGEST_UNROLLED and count * (len(coordinates) + 1) <= MOST_FUSED_LOADS
    return jnp.asarray if fits else computed_once


def mean_centred(size: Callable, probabilities: Array, coordinates: list[Array]) -> Array:
    """Σ_u p_u·size(x_u − E_p x), for vectors x_u given as a list of [U, ...] coordinates."""
    kept = _storing(coordinates)
    means = [kept(dot(probabilities, coordinate)) for coordinate in coordinates]

    def term(probability: Array, own: list[Array]) -> Array:
        return kept(probability * size([x - mean for x, mean in zip(own, means, strict=True)]))

    return sum_over(term, probabilities, coordinates)


def largest_squared_norm(whitener: Array, features: Array) -> Array:
    """max_u ‖φ_u‖²_{𝓗⁻¹}."""
    return computed_once(_largest_squared(whiten(whitener, features)))


def _largest_squared(whitened: list[Array]) -> Array:
    return max_over(lambda own: _storing(whitened)(squared_norm(own)), whitened)


def whitened_taylor_bonus(
    probabilities: Array,
    whitened: list[Array],
    radius: Array,
    horizon: Array | int,
    second_order: Array | float = LEMMA_3_WEIGHT,
) -> Array:
    """`taylor_bonus` from quantities that a planner already has."""
    first = mean_centred(lambda x: safe_sqrt(squared_norm(x)), probabilities, whitened)
    second = _largest_squared(whitened)
    return computed_once(horizon * radius * first + second_order * horizon * radius**2 * second)


@jax.jit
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
