"""Every model as an exponential family (Chowdhury, Gopalan and Maillard 2021), in the user's units.

θ is [d], or [H, d] where stages have their own. `state` and `action` are indices, or vectors in a
linear-Gaussian model. Each function works under `jit`, `vmap` and `grad`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import validation
from mnljax.backend.matrices import matmul, matvec
from mnljax.kernels.divergence import kl_and_probabilities
from mnljax.kernels.linalg import sandwich
from mnljax.models.linear_gaussian import LinearGaussianModel
from mnljax.models.logit import LogitModel
from mnljax.models.logs import Model

__all__ = ["gram", "kl_divergence", "log_partition", "penalty", "variance_bounds"]


def log_partition(model: Model, theta: Any, state: Any, action: Any, stage: Any = 0) -> Array:
    """Z(θ), less its value at θ = 0, so that the scale of h does not enter."""
    if isinstance(model, LinearGaussianModel):
        mean = matvec(_stored(model, theta), _joined(model, state, action))
        return jnp.square(matvec(model.noise_whitener, mean)).sum() / 2
    offsets = _at(model, model.offsets, state, action, stage)
    logits = _logits(model, model.features, theta, state, action, stage)
    common = _logits(model, model.origins[None], theta, state, action, stage)
    return (jax.nn.logsumexp(logits + jax.nn.log_softmax(offsets, axis=0), axis=0) + common).sum()


def kl_divergence(
    model: Model, theta: Any, other: Any, state: Any, action: Any, stage: Any = 0
) -> Array:
    """KL(P_θ ‖ P_other) of the next state, or of the outcome where two share a successor."""
    change = checked_theta(model, other, "other") - checked_theta(model, theta)
    if isinstance(model, LinearGaussianModel):
        return log_partition(model, change, state, action)
    offsets = _at(model, model.offsets, state, action, stage)
    logits, shifts = (
        _logits(model, model.features, x, state, action, stage) for x in (theta, change)
    )
    log_p = jax.nn.log_softmax(logits + offsets, axis=0)
    return kl_and_probabilities(log_p, jnp.exp(log_p), shifts)[0].sum()


def penalty(model: Model) -> Array:
    """[d, d], 𝔸ᵢⱼ = tr(AᵢAⱼᵀ)."""
    if isinstance(model, LinearGaussianModel):
        return jnp.kron(_relative_precision(model), jnp.eye(model.parameter_shape[1]))
    return (
        jnp.eye(model.dim) if model.family is None else model.basis.dense(model.family.user_penalty)
    )


def gram(model: Model, state: Any, action: Any, stage: Any = 0) -> Array:
    """[d, d], Gᵢⱼ = φᵀAᵢᵀAⱼφ."""
    if isinstance(model, LinearGaussianModel):
        z = _joined(model, state, action)
        return jnp.kron(_relative_precision(model), jnp.outer(z, z))
    own = _at(model, model.gram, state, action, stage)
    blocks = jnp.zeros((*own.shape[:2], model.parameter_shape[1]))
    blocks = blocks.at[..., _at(model, model.block, state, action, stage)].add(own)
    return model.basis.dense(sandwich(model.basis.duals, blocks))


def variance_bounds(model: Model) -> tuple[Array, Array]:
    """α and β: for every θ, the eigenvalues of the covariance of ψ(s′) lie between them."""
    if isinstance(model, LinearGaussianModel):
        return model.noise_scale**-2, model.noise_scale**-2
    return jnp.zeros(()), model.largest_variance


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


def require_size(matrix: Any, model: Model) -> None:
    if len(matrix) != model.dim:
        raise ValueError(f"penalty is for d = {len(matrix)}, but this model has d = {model.dim}")


def checked_theta(model: Model, theta: Any, name: str = "theta") -> Any:
    shared = isinstance(model, LinearGaussianModel) or model.shared
    shape = (model.dim,) if shared else (model.horizon, model.dim)
    return validation.shaped(name, theta, shape)


def _stored(model: Model, theta: Any) -> Array:
    return model.pack(checked_theta(model, theta))


def _joined(model: LinearGaussianModel, state: Any, action: Any) -> Array:
    state = validation.shaped("state", state, (model.state_dim,), "m")
    return jnp.concatenate([state, validation.shaped("action", action, (model.action_dim,), "k")])


def _relative_precision(model: LinearGaussianModel) -> Array:
    whitener = model.noise_whitener * model.noise_scale
    return matmul(whitener.T, whitener)


def _at(model: LogitModel, table: Array, state: Any, action: Any, stage: Any) -> Array:
    """A [..., T, N] table at each of one step's choices, [..., F]."""
    state = jnp.asarray(validation.indices("state", state, model.states))
    action = jnp.asarray(validation.indices("action", action, model.actions))
    stage = validation.indices("stage", stage, model.horizon) % table.shape[-2]
    return table[..., stage, :][..., model.choices(state, action) % table.shape[-1]]


def _logits(model: LogitModel, features: Array, theta: Any, *place: Any) -> Array:
    own = _at(model, model.per_pair(_stored(model, theta)), *place)
    return matvec(_at(model, features, *place), own)
