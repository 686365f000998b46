"""Linear-quadratic problems from their matrices."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from mnljax import memory, validation
from mnljax.envs.conditioning import require_solvable
from mnljax.envs.linear import LinearQuadraticEnv
from mnljax.envs.norms import checked_bound
from mnljax.models import LinearGaussianModel
from mnljax.planning.criteria import QuadraticCost


def linear_quadratic(
    A: Any,
    B: Any,
    Q: Any,
    R: Any,
    noise_std: Any = None,
    *,
    horizon: int,
    noise_covariance: Any = None,
    bound: Any = None,
    initial_state: Any = None,
) -> LinearQuadraticEnv:
    """s′ = As + Ba + Gaussian noise, with reward −(sᵀQs + aᵀRa) and no terminal cost.

    Learners know everything but A and B. A number for a square matrix means that multiple of I.

    Args:
        A: [m, m].
        B: [m, k], or [m] for one action.
        Q: [m, m], positive semidefinite.
        R: [k, k], positive definite.
        noise_std: the noise's standard deviation in each coordinate, 1 by default.
        horizon: H, the number of steps in an episode.
        noise_covariance: [m, m], positive definite, in place of `noise_std`.
        bound: on the Frobenius norm of [A B]; by default twice that norm, at least 1.
        initial_state: [m], zero by default.

    >>> print(linear_quadratic(1, 1, 1, 1, horizon=3).dynamics().optimal_value)
    -2.5
    """
    horizon = validation.horizon(horizon)
    A, B = validation.real_array("A", A), validation.real_array("B", B)
    if B.ndim > 2 or not B.size:
        raise ValueError(f"B has shape {B.shape}; pass [m, k], with no empty axis")
    size = len(A) if A.ndim else len(B) if B.ndim else 1
    A, B = (matrix * np.eye(size) if matrix.ndim == 0 else matrix for matrix in (A, B))
    B = B.reshape(len(B), -1)
    A = validation.shaped("A", A, (size, size), "m, m")
    B = validation.shaped("B", B, (size, B.shape[1]), "m, k")
    start = np.zeros(size) if initial_state is None else initial_state
    start = validation.shaped(
        "initial_state", validation.real_array("initial_state", start).ravel(), (size,), "m"
    )

    noise = _noise(noise_std, noise_covariance, size)
    xp = validation.array_module(noise, A, B)
    root, variance = xp.linalg.cholesky(noise), xp.trace(noise) / size
    system = xp.concatenate([A, B], axis=1)
    fields = {
        "state_cost": validation.definite("Q", Q, size, semi=True),
        "action_cost": validation.definite("R", R, B.shape[1]),
        "noise_root": root,
        "noise_whitener": xp.linalg.inv(root),
        "noise_scale": variance**0.5,
        "penalty_norm": variance / xp.linalg.eigvalsh(noise)[0],
        "initial": start,
        "bound": checked_bound(bound, system.ravel()),
    }
    leaves = {name: jnp.asarray(value, float) for name, value in fields.items()}
    model = LinearGaussianModel(**leaves, criterion=QuadraticCost(), horizon=horizon)
    require_solvable(model, system, (fields["state_cost"], fields["action_cost"]))
    return LinearQuadraticEnv(model, jnp.asarray(system, float))


def _noise(std: Any, covariance: Any, size: int) -> Any:
    if covariance is None:
        return validation.number("noise_std", 1 if std is None else std) ** 2 * np.eye(size)
    if std is not None:
        raise ValueError("noise_std and noise_covariance are both given; pass one of them")
    return validation.definite("noise_covariance", covariance, size)


def laplacian(size: int = 3, horizon: int = 10, *, bound: Any = None) -> LinearQuadraticEnv:
    """A slightly unstable chain of weakly coupled nodes, each with its own control (Dean et al.).

    A has 1.01 on its diagonal and 0.01 beside it. B = R = I, Q = 10·I and the noise is standard.
    """
    size = validation.count("size", size)
    memory.require("building this system", 256 * size**2, "use a smaller size")
    drift = 1.01 * np.eye(size) + 0.01 * (np.eye(size, k=1) + np.eye(size, k=-1))
    return linear_quadratic(drift, 1, 10, 1, horizon=horizon, bound=bound)
