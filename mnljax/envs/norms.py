"""The bound on ‖θ‖ that learners are told."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import validation


@jax.jit
def largest_norm(vectors: Array) -> Array:
    """The largest norm along the last axis; it neither overflows nor has a NaN gradient at 0."""
    peak = jax.lax.stop_gradient(jnp.abs(vectors).max())
    squared = jnp.square(vectors / jnp.where(peak > 0, peak, 1)).sum(-1).max()
    return peak * jnp.sqrt(jnp.where(peak > 0, squared, 1))


def checked_bound(bound: Any, theta: Any) -> Array:
    """The user's bound if θ keeps to it; by default twice θ's largest norm, and at least 1."""
    if bound is None:
        return jnp.maximum(2 * largest_norm(theta), 1)
    bound = validation.number("bound", bound)
    norms = (theta**2).sum(-1) ** 0.5
    fix = "has norm {:.7g}, more than bound allows; raise bound or leave it out"
    validation.require("theta", norms <= bound * (1 + validation.ROUNDING), norms, fix)
    return jnp.asarray(bound, float)
