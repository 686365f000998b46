"""A table of transition probabilities as an MNL model."""

import zlib
from typing import Any

import numpy as np

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.assembly import assemble, listed_successors
from mnljax.envs.importers.blocks import BlockFeatures
from mnljax.envs.importers.rewards import Tables, checked_rewards, in_use, with_stages
from mnljax.envs.misspecification import Misspecified
from mnljax.validation import staged

_WIDEST_ODDS = 1e4  # between two next states, that the default bound allows with an unknown support


def from_tabular(
    transitions: Any,
    rewards: Any,
    horizon: int,
    *,
    available: Any = None,
    bound: Any = None,
    initial_state: Any = 0,
    known_support: bool = True,
) -> Any:
    """A tabular MDP. Learners know the reachable states, but not their probabilities.

    Each state and action has its own block of parameters. Its features are one-hot, less the
    direction (1, ..., 1) that softmax ignores: no data could ever shrink the bonus along it.

    Args:
        transitions: [S, A, S], which the stages share; [H, S, A, S], which learners take to differ;
            or a list with a sparse [S, S] matrix for each action. When traced, every state counts
            as reachable. The rows of forbidden actions are never read.
        rewards, horizon, available, bound, initial_state: as in `from_arrays`.
        known_support: if false, learners think that any state may follow any pair.
    """
    horizon = validation.horizon(horizon)
    transitions = _checked_table(transitions, horizon)
    states, actions = transitions.shape[-3:-1]
    rewards = checked_rewards(rewards, available, (states, actions), horizon)
    used = in_use(rewards, available, transitions.ndim == 4)[..., None]
    if not used.all():  # a row that is never read becomes a self-loop
        used, xp = used if transitions.ndim == 4 else used[0], validation.array_module(transitions)
        transitions = xp.where(used, transitions, np.eye(states)[:, None])
    validation.require_distributions("transitions", transitions)

    if not validation.flag("known_support", known_support):
        return _with_unknown_support(transitions, rewards, horizon, bound, initial_state)
    traced = validation.is_traced(transitions)
    reachable = np.ones((states, actions, states), bool) if traced else transitions > 0
    return tabular_env(transitions, reachable, rewards, horizon, bound, initial_state)


def _with_unknown_support(
    transitions: Any, rewards: Any, horizon: int, bound: Any, initial_state: Any
) -> Misspecified:
    """No θ gives a probability of 0, so the truth holds its table in offsets instead."""
    states, actions = transitions.shape[-3:-1]
    fix = "use a smaller problem, or known_support=True"
    memory.require("features for every next state", 120 * states**3 * actions, fix)
    anything = np.ones((states, actions, states), bool)
    blocks, tables, theta = tabular_parts(anything / states, anything, rewards)
    if bound is None:
        bound = np.log(_WIDEST_ODDS) / 2 * states * actions**0.5
    theta = np.zeros((horizon,) * (transitions.ndim - 3) + theta.shape)
    model = assemble(blocks, tables, theta, horizon, bound, initial_state, known=False).model

    xp, table = validation.array_module(transitions), with_stages(transitions, 3)
    logs = xp.log(xp.where(table > 0, table, 1))
    nothing = BlockFeatures(
        np.zeros((1, *anything.shape, 1)), 0 * blocks.block, np.zeros((1, 1), int)
    )
    tables = tables._replace(mask=table > 0, offsets=logs)
    truth = assemble(nothing, tables, np.zeros(1), horizon, None, initial_state)
    return Misspecified(model.replace(bounded=False), truth, None)


def _is_sparse_by_action(given: Any) -> bool:
    """Whether it is sparse matrices in a list, or in an array of objects as MDP toolboxes use."""
    boxed = isinstance(given, np.ndarray) and given.dtype == object
    listed = boxed or isinstance(given, list | tuple)
    return listed and all(hasattr(part, "toarray") for part in given)


def _checked_table(given: Any, horizon: int) -> Any:
    table = validation.real_array("transitions", given)
    square = table.ndim > 2 and table.shape[-1] == table.shape[-2]
    if square and _is_sparse_by_action(given):
        table = table.swapaxes(0, 1)
    if table.ndim not in (3, 4) or 0 in table.shape:
        raise ValueError(
            f"transitions has shape {table.shape}; pass [S, A, S] or [H, S, A, S], "
            "with no empty axis"
        )
    if square and table.shape[-3] != table.shape[-1]:
        raise ValueError(
            f"transitions has shape {table.shape}, which looks like [A, S, S]; pass "
            f"transitions.swapaxes(-3, -2), of shape {table.swapaxes(-3, -2).shape}"
        )
    states, actions = table.shape[-3:-1]
    return staged("transitions", table, "S, A, S", (states, actions, states), horizon)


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
    """Features, tables and θ, for [T, S, A] rewards. Unless `compact`, outcome u is state u."""
    table, reachable = (x.reshape(-1, *x.shape[-3:]) for x in (transitions, reachable))
    successors = listed_successors(reachable) if compact else np.indices(reachable.shape)[-1]
    mask = np.take_along_axis(reachable, successors, -1)
    probabilities = validation.array_module(table).take_along_axis(table, successors, -1)
    blocks, tables, theta = listed_parts(probabilities, successors, mask, rewards)
    return blocks, tables, theta if transitions.ndim == 4 else theta[0]


def listed_parts(
    probabilities: Any, successors: np.ndarray, mask: np.ndarray, rewards: Any
) -> tuple[BlockFeatures, Tables, Any]:
    """Features, tables and a [T, d] θ, for outcomes that are listed as [T, S, A, U]."""
    (blocks, used), xp = _simplex_features(mask), validation.array_module(probabilities)
    # The floor only acts on a zero, which has no logit.
    logs = xp.log(xp.maximum(probabilities, np.finfo(np.float32).tiny))
    logits = (blocks.features * logs[..., None]).sum(-2).reshape(len(logs), -1)
    support = np.where(mask, successors, -1).astype(np.int32, order="C")
    blocks = blocks._replace(naming=zlib.crc32(support.tobytes()) >> 1)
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
