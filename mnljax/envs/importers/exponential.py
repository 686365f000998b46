"""Exponential-family MDPs over finitely many states (Chowdhury, Gopalan and Maillard 2021)."""

from typing import Any

import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.assembly import assemble, listed_successors
from mnljax.envs.importers.blocks import find_blocks
from mnljax.envs.importers.rewards import Tables, by_pair, checked_rewards
from mnljax.envs.importers.whitening import resolution_of
from mnljax.models.basis import Basis
from mnljax.models.transitions import Family
from mnljax.precision import on_device, on_host


def from_exponential_family(
    psi: Any,
    phi: Any,
    matrices: Any,
    rewards: Any,
    theta: Any,
    horizon: int,
    *,
    base: Any = None,
    available: Any = None,
    bound: Any = None,
    initial_state: Any = 0,
) -> FiniteEnv:
    """An MDP with P(s′ | s, a) ∝ h(s′, s, a)·exp(Σᵢ θᵢ·ψ(s′)ᵀAᵢφ(s, a)).

    It is the MNL model with features ψᵀAᵢφ and offsets log h, so every agent runs on it.

    Args:
        psi: [S, p].
        phi: [S, A, q].
        matrices: [d, p, q], the Aᵢ. They must be linearly independent.
        base: h, as [S] over the next state or as [S, A, S] with the next state last; 1 by default.
            A state whose h is 0 cannot follow.
        rewards, theta, horizon, available, bound, initial_state: as in `from_arrays`.
    """
    horizon = validation.horizon(horizon)
    resolution = max(map(resolution_of, (psi, phi, matrices)))
    psi, phi, matrices = _checked_statistics(psi, phi, matrices)
    (states, actions, _), dim = phi.shape, len(matrices)
    base = _checked_base(base, states, actions)
    rewards = checked_rewards(rewards, available, (states, actions), horizon)
    theta = validation.staged("theta", theta, "d", (dim,), horizon)
    xp = validation.array_module(psi, phi, matrices, base)
    flat = matrices.reshape(dim, -1)
    penalty = flat @ flat.T
    _require_independent(penalty)

    reachable = np.ones(base.shape, bool) if validation.is_traced(base) else base > 0
    successors = listed_successors(reachable)
    mask, outcomes = np.take_along_axis(reachable, successors, -1), successors.shape[-1]
    offsets = xp.log(xp.where(mask, xp.take_along_axis(base, successors, -1), 1))
    roots = xp.einsum("ipq,saq->sapi", matrices, phi, optimize=True)  # G = rootsᵀ·roots
    features = xp.asarray(psi)[successors] @ roots * mask[..., None]
    validation.require_finite("the features ψᵀAφ", features)

    # 𝔸 and G must be block-diagonal too, so their patterns join that of the features.
    blocks = find_blocks(xp.concatenate([features, roots], axis=2)[None], links=penalty != 0)
    features, roots = blocks.features[..., :outcomes, :], blocks.features[..., outcomes:, :]
    tables = Tables(mask[None], successors[None], offsets[None], rewards, None)
    blocks = blocks._replace(features=features, resolution=resolution)
    env = assemble(blocks, tables, theta, horizon, bound, initial_state)

    own, padding = np.minimum(blocks.coordinates, dim - 1), blocks.coordinates == dim
    unused = padding[:, :, None] | padding[:, None]
    by_block = xp.where(unused, np.eye(own.shape[1]), penalty[own[:, :, None], own[:, None]])
    stored, gram = _in_stored_coordinates(env.model.basis, by_block, roots, blocks.block)
    given, norm = xp.moveaxis(by_block, 0, -1), xp.linalg.eigvalsh(penalty)[-1]
    family = on_device(Family(stored, given, norm, gram, _largest_variance(psi)))
    model = env.model.replace(family=family)
    if reachable.all():  # one row of successors serves every pair
        model = model.replace(successors=model.successors[..., :1])
    return env.replace(model=model)


@on_host
def _in_stored_coordinates(basis: Basis, penalty: Any, roots: Any, block: Any) -> tuple[Any, Any]:
    """𝔸 from its [G, b, b] blocks, and G from its [T, S, A, p, b] roots."""
    xp = validation.array_module(roots)
    axes = xp.moveaxis(basis.axes, -1, 0)
    roots = roots @ axes[block]
    return xp.moveaxis(axes.mT @ penalty @ axes, 0, -1), by_pair(roots.mT @ roots)


def _checked_statistics(psi: Any, phi: Any, matrices: Any) -> tuple[Any, Any, Any]:
    phi, matrices = validation.real_array("phi", phi), validation.real_array("matrices", matrices)
    for name, array, axes in ("phi", phi, "S, A, q"), ("matrices", matrices, "d, p, q"):
        if array.ndim != 3 or not array.size:
            raise ValueError(f"{name} has shape {array.shape}; pass [{axes}], with no empty axis")
    return (
        validation.shaped("psi", psi, (len(phi), matrices.shape[1]), "S, p"),
        validation.shaped("phi", phi, (*phi.shape[:2], matrices.shape[2]), "S, A, q"),
        validation.shaped("matrices", matrices, matrices.shape),
    )


def _checked_base(base: Any, states: int, actions: int) -> Any:
    shape = states, actions, states
    base = validation.real_array("base", np.ones(states) if base is None else base)
    if base.shape not in (shape, (states,)):
        raise ValueError(
            f"base has shape {base.shape}; pass [S] = {(states,)} or [S, A, S] = {shape}"
        )
    fix = "is {}; pass h itself, finite and not negative, and not its logarithm"
    validation.require("base", (base >= 0) & (base < np.inf), base, fix)
    fix = "is 0 for every next state; give at least one a positive weight"
    validation.require("base", base.any(-1), base.any(-1), fix)
    return validation.array_module(base).broadcast_to(base, shape)


def _require_independent(penalty: Any) -> None:
    """𝔸 is the Gram matrix of the Aᵢ, so it is positive definite just when they are independent."""
    try:
        validation.definite("𝔸", penalty, len(penalty))
    except ValueError:
        norms = np.sqrt(np.diag(penalty))
        units = np.where(norms > 0, norms, 1)
        null = np.linalg.eigh(penalty / np.outer(units, units))[1][:, 0]
        raise ValueError(
            f"matrices {np.flatnonzero(abs(null) > 1e-3).tolist()} are linearly dependent, or "
            "nearly so, and θ cannot be identified; drop one of them"
        ) from None


def _largest_variance(psi: Any) -> Any:
    """A β for every θ: no distribution over the ψ has a variance above (their diameter/2)²."""
    centred = psi - psi.mean(axis=0)
    squared = (centred**2).sum(-1)
    return (squared[:, None] + squared - 2 * centred @ centred.T).max() / 4
