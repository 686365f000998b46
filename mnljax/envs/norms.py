"""The bound on ‖θ‖ that learners are told."""

from typing import Any

from jax import Array

from mnljax import validation
from mnljax.precision import constant, on_device, on_host


@on_host
def largest_norm(vectors: Any) -> Any:
    """The largest norm along the last axis; it neither overflows nor has a NaN gradient at 0."""
    xp, peak = validation.array_module(vectors), constant(abs(vectors).max())
    squared = xp.square(vectors / xp.where(peak > 0, peak, 1)).sum(-1).max()
    return peak * xp.sqrt(xp.where(peak > 0, squared, 1))


def checked_bound(bound: Any, theta: Any) -> Array:
    """The user's bound if θ keeps to it; by default twice θ's largest norm, and at least 1."""
    if bound is None:
        return on_device(validation.array_module(theta).maximum(2 * largest_norm(theta), 1.0))
    bound = validation.number("bound", bound)
    norms = (theta**2).sum(-1) ** 0.5
    fix = "has norm {:.7g}, more than bound allows; raise bound or leave it out"
    validation.require("theta", norms <= bound * (1 + validation.ROUNDING), norms, fix)
    return on_device(bound)


def require_theta_or_bound(theta: Any, bound: Any) -> None:
    if theta is None and bound is None:
        raise ValueError("without theta, pass bound: a bound on ‖θ‖ that you vouch for")
