"""An environment from the user's own features."""

from functools import partial
from typing import Any, cast

import numpy as np

from mnljax import validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.assembly import assemble
from mnljax.envs.importers.blocks import BlockFeatures, find_blocks
from mnljax.envs.importers.rewards import Tables, checked_rewards, in_use, with_stages
from mnljax.envs.importers.whitening import resolution_of
from mnljax.models import FiniteModel, Labels
from mnljax.validation import staged


def from_arrays(
    features: Any,
    successors: Any,
    rewards: Any,
    theta: Any,
    horizon: int,
    *,
    mask: Any = None,
    available: Any = None,
    bound: Any = None,
    offsets: Any = None,
    outcome_rewards: Any = None,
    initial_state: Any = 0,
) -> FiniteEnv:
    """An MDP in which outcome u of a state and action has probability ∝ exp(φ_u·θ + offset_u).

    Every table may have a leading axis of H stages. Entries of masked outcomes and of forbidden
    actions are never read, so they may hold NaN or −1.

    Args:
        features: [S, A, U, d], of any scale.
        successors: [S, A, U], the state that each outcome leads to. Outcomes may share one.
        rewards: [S, A], of any scale. −∞, or a masked entry, forbids the action.
        theta: [H, d], or [d] if the stages share it; learners then pool the stages. A `Fit` serves.
        horizon: H, the number of steps in an episode.
        mask: [S, A, U], true for the outcomes that exist.
        available: [S, A], false for the actions that are forbidden.
        bound: the bound B on ‖θ‖ that learners are told; by default twice the largest, at least 1.
        offsets: [S, A, U], known terms of the logits. −∞ masks an outcome.
        outcome_rewards: [S, A, U], paid on top of `rewards` when the outcome occurs.
        initial_state: a state, or [S] probabilities.

    >>> coin = from_arrays([[[[0], [1]]]], [[[0, 0]]], [[1]], theta=[0.5], horizon=3)
    >>> print(coin.model.outcomes, coin.bound)
    2 1.0
    """
    horizon = validation.horizon(horizon)
    given = features, successors, rewards, horizon, mask, available, offsets, outcome_rewards
    blocks, tables, dim = _checked_tables(*given)
    theta = staged("theta", theta, "d", (dim,), horizon)
    return assemble(blocks, tables, theta, horizon, bound, initial_state)


def model_from_arrays(
    features: Any,
    successors: Any,
    rewards: Any,
    horizon: int,
    *,
    bound: Any,
    shared: bool = True,
    initial_state: Any = 0,
    **others: Any,
) -> FiniteModel:
    """The model of `from_arrays`, for when θ is not known: all that `fit` and agents need.

    `bound` is a B ≥ ‖θ‖ that you vouch for; `logit_ucb` and `fit` do not use it. `shared` says
    whether θ is the same at all stages. Other arguments are those of `from_arrays`.
    """
    horizon, bound = validation.horizon(horizon), validation.number("bound", bound)
    blocks, tables, dim = _checked_tables(features, successors, rewards, horizon, **others)
    theta = np.zeros(dim if validation.flag("shared", shared) else (horizon, dim))
    env = assemble(blocks, tables, theta, horizon, bound, initial_state, known=False)
    return cast(FiniteModel, env.model)


def labelled_problem(
    labels: Labels,
    features: Any,
    successors: Any,
    rewards: Any,
    theta: Any,
    horizon: int,
    bound: Any,
    **others: Any,
) -> Any:
    """`from_arrays` with labels, or the model alone if `theta` is None."""
    if theta is None:
        model = model_from_arrays(features, successors, rewards, horizon, bound=bound, **others)
        return model.replace(labels=labels)
    env = from_arrays(features, successors, rewards, theta, horizon, bound=bound, **others)
    return env.replace(model=env.model.replace(labels=labels))


def _checked_tables(
    features: Any,
    successors: Any,
    rewards: Any,
    horizon: int,
    mask: Any = None,
    available: Any = None,
    offsets: Any = None,
    outcome_rewards: Any = None,
) -> tuple[BlockFeatures, Tables, int]:
    """The features, the other tables, and d."""
    resolution, features = resolution_of(features), validation.real_array("features", features)
    if features.ndim not in (4, 5) or 0 in features.shape:
        raise ValueError(
            f"features has shape {features.shape}; pass [S, A, U, d] or [H, S, A, U, d], "
            "with no empty axis"
        )
    states, actions, outcomes, dim = features.shape[-4:]
    shape = states, actions, outcomes

    def per_outcome(name: str, value: Any, default: float = 0) -> Any:
        value = np.full(shape, default) if value is None else value
        return _collapsed(staged(name, value, "S, A, U", shape, horizon), 3)

    rewards = checked_rewards(rewards, available, shape[:2], horizon)
    features = _collapsed(staged("features", features, "S, A, U, d", (*shape, dim), horizon), 4)
    successors, offsets = per_outcome("successors", successors), per_outcome("offsets", offsets)
    mask = per_outcome("mask", mask, default=1)
    by_stage = max(features.ndim - 1, successors.ndim, offsets.ndim, mask.ndim) > 3
    used = _collapsed(in_use(rewards, available, by_stage), 2)[..., None]
    mask = _collapsed(_checked_mask(mask, offsets, used), 3)

    unmasked = partial(_unmasked, exists=mask)
    features = checked_features(features, mask, horizon)
    successors = unmasked("successors", successors)
    is_state = (successors >= 0) & (successors < states) & (successors % 1 == 0)
    fix = f"is {{:g}}; use a state from 0 to {states - 1}, or mask this outcome"
    validation.require("successors", is_state, successors, fix)
    if outcome_rewards is not None:
        paid = per_outcome("outcome_rewards", outcome_rewards)
        outcome_rewards = with_stages(unmasked("outcome_rewards", paid), 3)

    tables = Tables(
        with_stages(mask | (~used & (np.arange(outcomes) == 0)), 3),  # every pair needs an outcome
        with_stages(successors, 3),
        with_stages(unmasked("offsets", offsets), 3),
        rewards,
        outcome_rewards,
    )
    return find_blocks(features)._replace(resolution=resolution), tables, dim


def checked_features(features: Any, mask: Any, horizon: int) -> Any:
    """[T, S, A, U, d] features, with 0 for masked outcomes."""
    features = validation.real_array("features", features)
    shape = *mask.shape[-3:], *(max(dim, 1) for dim in features.shape[-1:])
    features = staged("features", features, "S, A, U, d", shape, horizon)
    features = _unmasked("features", features, mask[..., None], 4) * mask[..., None]
    return features if mask.ndim == 4 else with_stages(features, 4)


def _unmasked(name: str, array: Any, exists: Any, rank: int = 3) -> Any:
    """The array with 0 wherever no stage reads it."""
    if array.ndim == rank < exists.ndim:
        exists = exists.any(axis=0)
    array = validation.array_module(array, exists).where(exists, array, 0)
    validation.require_finite(name, array)
    return array


def _collapsed(array: Any, rank: int) -> Any:
    """Without an axis of stages, if they all agree."""
    array = with_stages(array, rank)
    return array[0] if len(array) == 1 else array


def _checked_mask(mask: Any, offsets: Any, used: Any) -> Any:
    """The outcomes that exist, of the pairs that are `used`."""
    xp = validation.array_module(mask)
    mask = xp.where(used, mask, 0)
    validation.require("mask", (mask == 0) | (mask == 1), mask, "is {:g}; use True or False")
    fix = "leaves this state and action no outcome; keep one, such as a self-loop, or forbid it"
    validation.require("mask", (mask.any(-1) | ~used[..., 0]), mask.any(-1), fix)
    mask = (mask == 1) & (offsets != -np.inf)
    validation.require("offsets", (mask.any(-1) | ~used[..., 0]), mask.any(-1), fix)
    return mask
