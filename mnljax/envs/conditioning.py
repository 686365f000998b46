"""Refusing a linear system whose optimal control float32 cannot find."""

from typing import Any

import jax
import numpy as np

from mnljax import validation
from mnljax.models import LinearGaussianModel
from mnljax.planning import riccati

# Below this condition number of R + BᵀPB rounding is harmless, which saves a compilation.
_HARMLESS = 1e3
_TOLERANCE = 1e-4

_regulate = jax.jit(riccati.regulate, static_argnames="refined")


def require_solvable(model: LinearGaussianModel, system: Any, costs: tuple[Any, Any]) -> None:
    """Raise if rounding changes the optimal cost. [A B] and the `costs` Q and R are as given."""
    if validation.is_traced(model, system, costs) or model.initial.dtype != np.float32:
        return
    with np.errstate(all="ignore"):  # a cost that overflows is no matter of conditioning
        exact, condition = _in_float64(model, *(np.asarray(x, float) for x in (system, *costs)))
    if not (condition > _HARMLESS and exact < float(np.finfo(np.float32).max)):
        return
    with jax.core.eval_context():
        found = float(_regulate(model, np.float32(system), refined=True).cost)
    if not abs(found - exact) <= _TOLERANCE * exact:
        raise ValueError(
            f"the optimal cost is {exact:.7g}, but float32 finds {found:.7g}: some actions are "
            "nearly free and have almost no effect, as when B's columns nearly coincide; raise R, "
            "or build and run inside `with jax.enable_x64():`"
        )


def _in_float64(
    model: LinearGaussianModel, system: np.ndarray, state_cost: np.ndarray, action_cost: np.ndarray
) -> tuple[float, float]:
    """The optimal cost, and the worst condition number met, by the recursion for S with SᵀS = P."""
    size, actions = model.state_dim, model.action_dim
    units = np.sqrt(np.diag(state_cost))
    values, vectors = np.linalg.eigh(state_cost / np.outer(*[np.where(units > 0, units, 1)] * 2))
    prices = np.zeros((actions + size,) * 2)  # actions first, so that QR eliminates them
    prices[:actions, :actions] = np.linalg.cholesky(action_cost).T
    prices[actions:, actions:] = (vectors * np.sqrt(np.maximum(values, 0))).T * units
    system, noise = np.roll(system, actions, axis=1), np.asarray(model.noise_root, float)
    root, cost, condition = np.zeros((size, size)), 0.0, 0.0
    for _ in range(model.horizon):
        cost += ((root @ noise) ** 2).sum()
        triangle: Any = np.linalg.qr(np.vstack([prices, root @ system]), mode="r")
        sizes = (root**2).sum(axis=0) @ system[:, :actions] ** 2 + np.diag(action_cost)
        condition = max(condition, (sizes / np.diag(triangle)[:actions] ** 2).max())
        root = triangle[actions:, actions:]
    return cost + ((root @ np.asarray(model.initial, float)) ** 2).sum(), condition
