"""From checked arrays in the user's units and layout to a stored environment."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.blocks import BlockFeatures
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.norms import checked_bound, largest_norm
from mnljax.models import FiniteModel
from mnljax.validation import ROUNDING


class Tables(NamedTuple):
    """Each has a leading axis of 1 or H stages. Masked entries hold 0."""

    mask: Any  # [T, S, A, U]
    successors: Any  # [T, S, A, U]
    offsets: Any  # [T, S, A, U]
    rewards: Any  # [T, S, A]
    outcome_rewards: Any  # [T, S, A, U] or None


def with_stages(array: Any, rank: int) -> Any:
    return array if array.ndim > rank else array[None]


def listed_successors(reachable: np.ndarray) -> np.ndarray:
    """The reachable states of each [..., S] row in order, padded with unreachable ones."""
    return np.argsort(~reachable, axis=-1, kind="stable")[..., : reachable.sum(-1).max()]


def assemble(
    blocks: BlockFeatures, tables: Tables, theta: Any, horizon: int, bound: Any, initial_state: Any
) -> FiniteEnv:
    """Check what every source of arrays has in common, then build the environment."""
    validation.require_finite("theta", theta)
    bound = checked_bound(bound, theta)
    initial = initial_distribution(initial_state, tables.rewards.shape[1])
    return _build(blocks, tables, theta, bound, initial, horizon)


def initial_distribution(initial_state: Any, states: int) -> Any:
    initial = validation.real_array("initial_state", initial_state)
    if initial.ndim == 0:
        chosen = initial == np.arange(states)
        fix = f"is {{:g}}; pass a state from 0 to {states - 1}, or a distribution over them"
        validation.require("initial_state", chosen.any(), initial, fix)
        return chosen.astype(float)
    if initial.shape != (states,):
        raise ValueError(
            f"initial_state has shape {initial.shape}; pass a state or {states} probabilities"
        )
    validation.require_distributions("initial_state", initial)
    return initial / initial.sum()


def _reward_range(tables: Tables) -> tuple[Array, Array]:
    if tables.outcome_rewards is None:
        return tables.rewards.min(), tables.rewards.max()
    earned = tables.rewards[..., None] + tables.outcome_rewards
    low, high = jnp.where(tables.mask, earned, jnp.inf), jnp.where(tables.mask, earned, -jnp.inf)
    return low.min(), high.max()


def by_pair(table: Any) -> Array:
    """[T, S, A, ...] as [..., T, N]."""
    flat = table.reshape(len(table), -1, *table.shape[3:])
    return jnp.moveaxis(flat, (0, 1), (-2, -1))


def feature_fields(blocks: BlockFeatures, bound: Any) -> dict[str, Any]:
    """The fields of a model that follow from its features."""
    norm = largest_norm(blocks.features)
    scale = jnp.where(norm > 1 + ROUNDING, norm, 1)
    return {
        "features": by_pair(blocks.features / scale),
        "block": by_pair(blocks.block.astype(jnp.int32)),
        "coordinates": jnp.asarray(blocks.coordinates.T, jnp.int32),
        "bound": bound * scale,
        "family": None,
        "feature_scale": scale,
        "feature_norm": jnp.where(norm > 0, norm / scale, 1),
    }


@partial(jax.jit, static_argnames="horizon")
def _build(
    blocks: BlockFeatures, tables: Tables, theta: Array, bound: Any, initial: Array, horizon: int
) -> FiniteEnv:
    low, high = _reward_range(tables)
    span = jnp.where(high > low, high - low, 1)
    in_range = (low >= -ROUNDING * span) & (high <= 1 + ROUNDING)
    shift, scale = jnp.where(in_range, 0, low), jnp.where(in_range, 1, span)
    rewards, paid = tables.rewards, tables.outcome_rewards
    if paid is not None:  # what every outcome pays counts as the pair's own reward
        least = jnp.where(tables.mask, paid, jnp.inf).min(axis=-1)
        rewards, paid = rewards + least, jnp.where(tables.mask, paid - least[..., None], 0)
    model = FiniteModel(
        **feature_fields(blocks, bound),
        offsets=by_pair(jnp.where(tables.mask, tables.offsets, -jnp.inf)),
        successors=by_pair(tables.successors.astype(jnp.int32)),
        rewards=by_pair((rewards - shift) / scale),
        outcome_rewards=None if paid is None else by_pair(paid / scale),
        initial=initial,
        reward_scale=scale,
        reward_shift=shift,
        reward_span=span / scale,
        horizon=horizon,
        dim=theta.shape[-1],
        shared=theta.ndim == 1,
    )
    return FiniteEnv(model, model.pack(theta))
