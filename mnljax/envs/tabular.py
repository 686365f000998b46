"""A table of transition probabilities as an MNL model."""

from typing import Any

import numpy as np

from mnljax import validation
from mnljax.envs.assembly import Tables, assemble, listed_successors, with_stages
from mnljax.envs.blocks import BlockFeatures
from mnljax.envs.finite import FiniteEnv
from mnljax.validation import staged


def from_tabular(
    transitions: Any, rewards: Any, horizon: int, *, bound: Any = None, initial_state: Any = 0
) -> FiniteEnv:
    """A tabular MDP. Learners know the reachable states, but not their probabilities.

    Each state and action has its own block of parameters. Its features are one-hot, less the
    direction (1, ..., 1) that softmax ignores: no data could ever shrink the bonus along it.

    Args:
        transitions: [S, A, S], which the stages share, or [H, S, A, S]. When traced, every state
            counts as reachable.
        rewards: [S, A] or [H, S, A], of any scale.
        horizon, bound, initial_state: as in `from_arrays`.
    """
    horizon = validation.count("horizon", horizon)
    transitions = validation.real_array("transitions", transitions)
    if transitions.ndim not in (3, 4) or 0 in transitions.shape:
        raise ValueError(
            f"transitions has shape {transitions.shape}; pass [S, A, S] or [H, S, A, S], "
            "with no empty axis"
        )
    states, actions = transitions.shape[-3:-1]
    transitions = staged("transitions", transitions, "S, A, S", (states, actions, states), horizon)
    validation.require_distributions("transitions", transitions)
    rewards = staged("rewards", rewards, "S, A", (states, actions), horizon)
    validation.require_finite("rewards", rewards)

    traced = validation.is_traced(transitions)
    reachable = np.ones((states, actions, states), bool) if traced else transitions > 0
    return tabular_env(transitions, reachable, rewards, horizon, bound, initial_state)


def tabular_env(
    transitions: Any,
    reachable: np.ndarray,
    rewards: Any,
    horizon: int,
    bound: Any,
    initial_state: Any,
) -> FiniteEnv:
    """`from_tabular` for checked arrays, whose zero pattern is known even if they are traced."""
    return assemble(*tabular_parts(transitions, reachable, rewards), horizon, bound, initial_state)


def tabular_parts(
    transitions: Any, reachable: np.ndarray, rewards: Any, compact: bool = True
) -> tuple[BlockFeatures, Tables, Any]:
    """Features, tables and θ. Unless `compact`, outcome u is state u, reachable or not."""
    table, reachable = with_stages(transitions, 3), with_stages(reachable, 3)
    successors = listed_successors(reachable) if compact else np.indices(reachable.shape)[-1]
    mask = np.take_along_axis(reachable, successors, -1)
    probabilities = validation.array_module(table).take_along_axis(table, successors, -1)
    blocks, tables, theta = listed_parts(probabilities, successors, mask, with_stages(rewards, 2))
    return blocks, tables, theta if transitions.ndim == 4 else theta[0]


def listed_parts(
    probabilities: Any, successors: np.ndarray, mask: np.ndarray, rewards: Any
) -> tuple[BlockFeatures, Tables, Any]:
    """Features, tables and a [T, d] θ, for outcomes that are listed as [T, S, A, U]."""
    (blocks, used), xp = _simplex_features(mask), validation.array_module(probabilities)
    # The floor only acts on a zero, which has no logit.
    logs = xp.log(xp.maximum(probabilities, np.finfo(np.float32).tiny))
    logits = (blocks.features * logs[..., None]).sum(-2).reshape(len(logs), -1)
    tables = Tables(mask, successors * mask, np.zeros(mask.shape), rewards, None)
    return blocks, tables, logits[:, used]


def _simplex_features(mask: np.ndarray) -> tuple[BlockFeatures, np.ndarray]:
    """Features for a [T, S, A, U] mask, and the stored coordinates that are not padding.

    The columns of the Helmert matrix are the n one-hot vectors in n − 1 orthonormal coordinates.
    """
    sizes = mask.sum(-1)
    width = max(sizes.max() - 1, 1)
    outcome, axis = np.arange(sizes.max())[:, None], np.arange(1, width + 1)
    helmert = ((outcome < axis) - axis * (outcome == axis)) / np.sqrt(axis * (axis + 1))
    features = helmert[mask.cumsum(-1) - 1] * (mask[..., None] & (axis < sizes[..., None, None]))

    is_used = axis < sizes.max(axis=0).reshape(-1, 1)
    is_used[0, 0] |= not is_used.any()  # a deterministic MDP still has a θ, of one idle entry
    coordinates = np.where(is_used, is_used.cumsum().reshape(is_used.shape) - 1, is_used.sum())
    block = np.arange(sizes[0].size).reshape(1, *sizes.shape[1:])
    return BlockFeatures(features, block, coordinates), np.flatnonzero(is_used)
