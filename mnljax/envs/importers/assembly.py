"""From checked arrays in the user's units and layout to a stored environment."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers import whitening
from mnljax.envs.importers.blocks import BlockFeatures
from mnljax.envs.importers.resolution import require_distinct_actions
from mnljax.envs.importers.rewards import Tables, by_pair, in_play, payoffs
from mnljax.envs.norms import checked_bound, largest_norm
from mnljax.models import FactoredModel, FiniteModel
from mnljax.models.basis import Basis
from mnljax.planning.criteria import FiniteHorizon
from mnljax.precision import constant, in_two_parts, on_device, on_host
from mnljax.validation import ROUNDING, array_module

# While this is set, traced features are stored as they are, for `frames` to whiten.
unwhitened = jax.make_user_context(False)


def listed_successors(reachable: np.ndarray) -> np.ndarray:
    """The reachable states of each [..., S] row in order, padded with unreachable ones."""
    return np.argsort(~reachable, axis=-1, kind="stable")[..., : reachable.sum(-1).max()]


def assemble(
    blocks: BlockFeatures,
    tables: Tables,
    theta: Any,
    horizon: int,
    bound: Any,
    initial_state: Any,
    *,
    kind: Any = FiniteModel,
    known: bool = True,
) -> FiniteEnv:
    """Check what every source of arrays has in common, then build the environment.

    Unless θ is `known`, it only stands in, and nothing is concluded from it.
    """
    validation.require_finite("theta", theta)
    by_stage = 8 * horizon * math.prod(tables.rewards.shape[1:])
    memory.require("a table of this problem's values", by_stage, "use a shorter horizon")
    initial = initial_distribution(initial_state, tables.rewards.shape[1])
    xp = array_module(tables.offsets, tables.mask)
    offsets = xp.where(tables.mask, tables.offsets, -np.inf)
    offsets = offsets - constant(offsets.max(-1, keepdims=True))
    if tables.successors is not None:
        tables = tables._replace(successors=tables.successors.astype(np.int32))
    dim, paid = theta.shape[-1], payoffs(tables, initial, horizon)
    played = True if tables.successors is None else in_play(paid)
    model = kind(
        **feature_fields(blocks, tables.mask, offsets, played, checked_bound(bound, theta), dim),
        offsets=by_pair(offsets),
        successors=None if tables.successors is None else by_pair(tables.successors),
        payoffs=paid,
        initial=initial,
        criterion=FiniteHorizon(),
        horizon=horizon,
        shared=theta.ndim == 1,
    )
    if isinstance(model, FactoredModel):
        with jax.ensure_compile_time_eval():  # so that known rewards stay on the host
            reached = on_device(model).reached()
        model = model.replace(payoffs=payoffs(tables, initial, horizon, reached))
    if known:
        require_distinct_actions(model, theta)
    return FiniteEnv.of(on_device(model), theta)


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


def feature_fields(
    blocks: BlockFeatures, mask: Any, offsets: Any, played: Any, bound: Any, dim: int
) -> dict[str, Any]:
    """The fields that follow from a model's features. `mask` and `offsets` are [T, S, A, U]."""
    if unwhitened.value and validation.is_traced(blocks.features):
        fields = _as_given(blocks, mask)
    else:
        fields = whitened_fields(blocks, mask, played, blocks.coordinates < dim)
    return fields | {
        "basis": Basis(**fields["basis"], dim=dim),
        "signature": _signature(blocks, offsets, np.arange(dim)),
        "bound": bound * fields["feature_scale"],
        "family": None,
    }


def _references(features: Any, exists: Any) -> tuple[Any, Any]:
    """Appendix B of Li et al. gives each pair an outcome whose features are 0. Its own come too."""
    reference = (exists * (1 + ~(features != 0).any(-1))).argmax(-1)
    chosen = reference[..., None] == np.arange(features.shape[-2])
    return reference, sum(
        features[..., u, :] * chosen[..., u, None] for u in range(features.shape[-2])
    )


def _as_given(blocks: BlockFeatures, exists: Any) -> dict[str, Any]:
    features, size = blocks.features, blocks.features.shape[-1]
    reference, origins = _references(features, jnp.broadcast_to(exists, features.shape[:-1]))
    unit = np.eye(size)[..., None]
    return {
        "features": by_pair((features - origins[..., None, :]) * exists[..., None]),
        "origins": by_pair(origins),
        "reference": by_pair(reference.astype(np.int32)),
        "block": by_pair(blocks.block.astype(np.int32)),
        "basis": {
            "coordinates": blocks.coordinates.T.astype(np.int32),
            "rotation": unit,
            "rotation_lost": 0 * unit,
            "lengths": np.ones((size, 1)),
            "live": np.ones((size, 1), bool),
            "naming": blocks.naming,
        },
        "spread": unit,
        "restraint": by_pair(np.ones(features.shape[:3])),
        "feature_scale": np.ones(()),
    }


@on_host
def whitened_fields(blocks: BlockFeatures, exists: Any, played: Any, real: Any) -> dict[str, Any]:
    xp, shape = array_module(blocks), blocks.features.shape
    exists = xp.broadcast_to(exists, shape[:-1])
    block, played = (xp.broadcast_to(x, shape[:3]).ravel() for x in (blocks.block, played))
    rows = whitening.Rows(
        blocks.features.reshape(-1, *shape[3:]), exists.reshape(-1, shape[3]), block, played, real
    )
    found = whitening.whitened(rows, blocks.resolution)

    reference, first = _references(blocks.features, exists)
    anchored = (blocks.features - first[..., None, :]) * exists[..., None]
    norm = xp.minimum(largest_norm(blocks.features), largest_norm(anchored))
    scale = xp.where(norm > 1 + ROUNDING, norm, 1)

    rotation = xp.moveaxis(found.rotation, 0, -1)
    rounded, lost = in_two_parts(rotation)
    return {
        "features": by_pair(found.features.reshape(shape)),
        "origins": by_pair(found.origins.reshape(*shape[:3], -1)),
        "reference": by_pair(reference.astype(np.int32)),
        "block": by_pair(blocks.block.astype(np.int32)),
        "basis": {
            "coordinates": blocks.coordinates.T.astype(np.int32),
            "rotation": rounded,
            "rotation_lost": lost,
            "lengths": found.lengths.T,
            "live": found.live.T,
            "naming": blocks.naming,
        },
        "spread": xp.moveaxis(found.spread, 0, -1),
        "restraint": by_pair(found.restraint.reshape(shape[:3])),
        "feature_scale": scale,
    }


@on_host
def _signature(blocks: BlockFeatures, offsets: Any, columns: Any) -> Any:
    """[2, d + 1]: for each feature and the offsets, a random sum and its typical size.

    It sums the fourth roots of differences within pairs, so that no huge entry hides the others.
    """
    xp = array_module(blocks)
    shape = np.broadcast_shapes(offsets.shape, blocks.features.shape[:-1])
    offsets = xp.broadcast_to(constant(offsets), shape)[..., None]
    features = xp.broadcast_to(constant(blocks.features), (*shape, blocks.features.shape[-1]))
    values, exists = xp.concatenate([features, xp.maximum(offsets, -100)], -1), offsets > -np.inf
    values = (values - xp.take_along_axis(values, exists.argmax(-2)[..., None], -2)) * exists
    weights = np.random.default_rng(0).standard_normal((*shape, 1))
    by_row = (weights * xp.sign(values) * xp.sqrt(xp.sqrt(abs(values)))).sum(-2)
    places = xp.pad(blocks.coordinates, ((0, 0), (0, 1)), constant_values=len(columns))
    places = xp.broadcast_to(places[blocks.block], by_row.shape).ravel()
    sums, sizes = (
        jnp.bincount(places, x.ravel(), length=len(columns) + 1)
        if xp is jnp
        else np.bincount(places, x.ravel())
        for x in (by_row, by_row**2)
    )
    return xp.stack([sums, sizes**0.5])
