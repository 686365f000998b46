"""Whether two instances are one problem, which two machines may have rounded differently."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import jax
import numpy as np

from mnljax.backend import identity
from mnljax.envs import Env, FiniteEnv, Misspecified
from mnljax.envs.varying import Changing
from mnljax.models import LogitModel
from mnljax.models.basis import Basis
from mnljax.precision import host_float64

# Machines may differ by this many roundings of an entry, or of a feature's usual spread.
_ROUNDINGS = 32

Column = tuple[Any, Any]  # a table, and the size to which its entries' rounding is relative


class Likeness(IntEnum):
    NONE = 0
    SAME_PROBLEM = 1  # finished runs count
    SAME_AXES = 2  # and a saved state means the same


def digest(env: Env) -> str:
    return identity.digest(identity.of_values(env), env.model.horizon)


def likeness(env: Env, other: Env | None) -> Likeness:
    if other is None or not same_problem(env, other):
        return Likeness.NONE
    return Likeness.SAME_AXES if same_axes(env, other) else Likeness.SAME_PROBLEM


def same_problem(env: Env, other: Env) -> bool:
    """In the user's units, since whitened axes may turn with the last digits of the features."""
    eps = np.finfo(env.model.initial.dtype).eps
    both = zip(_columns(host_float64(env)), _columns(host_float64(other)), strict=True)
    return all(_close(new, old, size, eps) for (new, size), (old, _) in both)


def same_axes(env: Any, other: Any) -> bool:
    """Whether a state that was learnt on one of two like instances means the same on the other."""
    if not isinstance(env.model, LogitModel):
        return True
    new, old = env.model.basis, other.model.basis
    eps = np.finfo(new.rotation.dtype).eps
    return np.array_equal(new.lengths, old.lengths) and _close(new.rotation, old.rotation, 1, eps)


def _close(new: Any, old: Any, size: Any, eps: float) -> bool:
    if new.dtype.kind != "f":
        return np.array_equal(new, old)
    return bool(np.isclose(new, old, eps, _ROUNDINGS * eps * np.nan_to_num(size, posinf=0)).all())


def _columns(env: Any) -> Iterator[Column]:
    if isinstance(env, Changing):
        yield from _columns(env.first)
        yield from _as_stored(env.replace(first=None))
        return
    if isinstance(env, Misspecified):
        yield from _columns(env.truth)
        yield from _as_stored(env.renumbered)
    elif isinstance(env, FiniteEnv):
        model, theta = env.model, env.parameter
        features = model.features - _of_reference(model.features, model.reference)
        terms = features * (model.offsets > -np.inf)[:, None] * _of_pairs(theta, model.block)
        yield terms.sum(axis=1), 1 + abs(terms).sum(axis=1)
        axes, usual = model.basis.axes[..., None], model.basis.live[..., None] + abs(theta)
        yield (axes * theta).sum(axis=1), (abs(axes) * usual).sum(axis=1)
    else:
        yield from _as_stored(env.replace(model=None))
    if isinstance(env.model, LogitModel):
        yield from _logit_columns(env.model)
    else:
        yield from _as_stored(env.model)


def _as_stored(tree: Any) -> Iterator[Column]:
    return ((leaf, abs(leaf * 1.0)) for leaf in jax.tree.leaves(tree))


def _logit_columns(model: LogitModel) -> Iterator[Column]:
    basis, family = model.basis, model.family
    duals = basis.duals[:, :, model.block]
    sizes = abs(duals).sum(axis=1)
    features = np.einsum("ijtn,ujtn->uitn", duals, model.features)
    reference = _of_reference(features, model.reference)
    exists = (model.offsets > -np.inf)[:, None]
    origins = reference + np.einsum("ijtn,jtn->itn", duals, model.origins)
    for table in (features - reference) * exists, origins:
        yield table, sizes + abs(table)
    yield _in_user_units(model.spread, basis)
    yield model.offsets, 1 + abs(model.offsets)
    yield model.restraint, 1
    yield _rewards(model.payoffs)
    whitened = ("features", "origins", "basis", "spread", "signature", "offsets", "restraint")
    rest = model.replace(
        **dict.fromkeys(whitened),
        payoffs=model.payoffs.replace(own=None),
        family=family and family.replace(penalty=None, gram=None),
    )
    yield from _as_stored((rest, basis.coordinates, basis.naming))
    if family:
        gram = np.einsum("ijtn,jktn,lktn->iltn", duals, family.gram, duals, optimize=True)
        yield gram, sizes * sizes[:, None] + abs(gram)


def _rewards(payoffs: Any) -> Column:
    """They were rounded before their anchor came off. A huge one must not hide a change, though."""
    sizes = abs(payoffs.own[np.isfinite(payoffs.own) & (payoffs.own != 0)])
    small = np.quantile(sizes, 0.25, method="lower") if sizes.size else 0
    return payoffs.own, np.minimum(abs(payoffs.own + payoffs.anchor), small + abs(payoffs.own))


def _in_user_units(precision: Any, basis: Basis) -> Column:
    duals = basis.duals
    matrix = np.einsum("ijg,jkg,lkg->ilg", duals, precision, duals, optimize=True)
    roots = np.sqrt(abs(np.einsum("iig->ig", matrix)))
    return matrix, roots * roots[:, None]


def _of_pairs(theta: Any, block: Any) -> np.ndarray:
    """[b, T, N], each pair's block of a [b, G, T] parameter."""
    return theta[:, block, np.arange(theta.shape[2])[:, None]]


def _of_reference(table: Any, reference: Any) -> np.ndarray:
    """Which outcome the stored features are measured from is a matter of rounding."""
    return np.take_along_axis(table, np.expand_dims(reference, tuple(range(table.ndim - 2))), 0)
