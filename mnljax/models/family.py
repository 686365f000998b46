"""Every model as an exponential family (Chowdhury, Gopalan and Maillard 2021), in the user's units.

θ is [d], or [H, d] where stages have their own. `state` and `action` are indices, or vectors in a
linear-Gaussian model. Each function works under `jit`, `vmap` and `grad`.
"""

from typing import Any

from jax import Array

from mnljax import validation
from mnljax.models.kinds import MdpModel

__all__ = ["gram", "kl_divergence", "log_partition", "penalty", "variance_bounds"]


def log_partition(model: MdpModel, theta: Any, state: Any, action: Any, stage: Any = 0) -> Array:
    """Z(θ), less its value at θ = 0, so that the scale of h does not enter."""
    return model.step_family(state, action, stage).log_partition(checked_theta(model, theta))


def kl_divergence(
    model: MdpModel, theta: Any, other: Any, state: Any, action: Any, stage: Any = 0
) -> Array:
    """KL(P_θ ‖ P_other) of the next state, or of the outcome where two share a successor."""
    other, theta = checked_theta(model, other, "other"), checked_theta(model, theta)
    return model.step_family(state, action, stage).divergence(theta, other - theta)


def penalty(model: MdpModel) -> Array:
    """[d, d], 𝔸ᵢⱼ = tr(AᵢAⱼᵀ)."""
    return model.penalty


def gram(model: MdpModel, state: Any, action: Any, stage: Any = 0) -> Array:
    """[d, d], Gᵢⱼ = φᵀAᵢᵀAⱼφ."""
    return model.step_family(state, action, stage).gram()


def variance_bounds(model: MdpModel) -> tuple[Array, Array]:
    """α and β: for every θ, the eigenvalues of the covariance of ψ(s′) lie between them."""
    return model.least_variance, model.largest_variance


def checked_penalty(matrix: Any) -> Any:
    """A user's own 𝔸: a positive definite matrix, or its diagonal."""
    matrix = validation.real_array("penalty", matrix)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ValueError(f"penalty has shape {matrix.shape}; pass [d, d], or [d] for a diagonal")
    if matrix.ndim == 2:
        return validation.definite("penalty", matrix, len(matrix))
    validation.require_finite("penalty", matrix)
    validation.require("penalty", matrix > 0, matrix, "is {:g}; a diagonal must be positive")
    return matrix


def require_size(matrix: Any, model: MdpModel) -> None:
    if len(matrix) != model.dim:
        raise ValueError(f"penalty is for d = {len(matrix)}, but this model has d = {model.dim}")


def checked_theta(model: MdpModel, theta: Any, name: str = "theta") -> Any:
    stages = () if model.shared else (model.horizon,)
    return validation.shaped(name, theta, (*stages, model.dim))
