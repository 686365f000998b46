"""Whether two instances are one problem, which two machines may have rounded differently."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mnljax.envs import Env, FiniteEnv, Misspecified
from mnljax.experiments import identity
from mnljax.models import LogitModel
from mnljax.models.basis import Basis

# Machines may differ by this many roundings of an entry, or of its column's usual size.
_ROUNDINGS = 32

# A table, and the usual size of its entries. Without one, it is read off the table.
Column = tuple[Any, Any]


def digest(env: Env) -> str:
    return identity.digest(identity.of_values(env), env.model.horizon)


def same_problem(env: Env, other: Env) -> bool:
    """In the user's units, since whitened axes may turn with the last digits of the features."""
    rounding = _ROUNDINGS * np.finfo(env.model.initial.dtype).eps
    both = zip(_columns(_on_host(env)), _columns(_on_host(other)), strict=True)
    return all(_close(new, old, size, rounding) for (new, size), (old, _) in both)


def same_axes(env: Any, other: Any) -> bool:
    """Whether a state that was learnt on one of two like instances means the same on the other."""
    if not isinstance(env.model, LogitModel):
        return True
    new, old = env.model.basis, other.model.basis
    rounding = _ROUNDINGS * np.finfo(new.rotation.dtype).eps
    return np.array_equal(new.lengths, old.lengths) and _close(
        np.asarray(new.rotation), np.asarray(old.rotation), 1, rounding
    )


def _on_host(env: Env) -> Env:
    return jax.tree.map(lambda x: np.asarray(x, float if x.dtype.kind == "f" else None), env)


def _close(new: np.ndarray, old: np.ndarray, size: Any, rounding: float) -> bool:
    if new.dtype.kind != "f":
        return np.array_equal(new, old)
    if size is None:
        sizes = abs(old[np.isfinite(old) & (old != 0)])
        size = np.quantile(sizes, 0.25, method="lower") if sizes.size else 0
    return bool(np.isclose(new, old, rounding, rounding * size).all())


def _columns(env: Any) -> Iterator[Column]:
    if isinstance(env, Misspecified):
        yield from _columns(env.truth)
        yield from _as_stored(env.renumbered)
    elif isinstance(env, FiniteEnv):
        model, theta = env.model, env.parameter
        logits = (model.features * _of_pairs(theta, model.block)).sum(axis=1)
        yield logits - _of_reference(logits, model.reference), 1 + abs(logits).max(axis=0)
        axes, usual = model.basis.axes[..., None], model.basis.live[..., None] + abs(theta)
        yield (axes * theta).sum(axis=1), (abs(axes) * usual).sum(axis=1)
    else:
        yield from _as_stored(env.replace(model=None))
    if isinstance(env.model, LogitModel):
        yield from _logit_columns(env.model)
    else:
        yield from _as_stored(env.model)


def _as_stored(tree: Any) -> Iterator[Column]:
    return ((leaf, None) for leaf in jax.tree.leaves(tree))


def _logit_columns(model: LogitModel) -> Iterator[Column]:
    basis, family = model.basis, model.family
    duals = basis.duals[:, :, model.block]
    sizes = abs(duals).sum(axis=1)
    features = np.einsum("ijtn,ujtn->uitn", duals, model.features)
    reference = _of_reference(features, model.reference)
    exists = (model.offsets > -np.inf)[:, None]
    yield (features - reference) * exists, sizes
    yield reference + np.einsum("ijtn,jtn->itn", duals, model.origins), sizes
    yield _in_user_units(model.spread, basis)
    yield model.offsets, 1
    yield model.restraint, 1
    yield model.payoffs.own, model.payoffs.standard.scale
    whitened = ("features", "origins", "basis", "spread", "signature", "offsets", "restraint")
    rest = model.replace(
        **dict.fromkeys(whitened),
        payoffs=model.payoffs.replace(own=None),
        family=family and family.replace(penalty=None, gram=None),
    )
    yield from _as_stored((rest, basis.coordinates, basis.naming))
    if family:
        gram = np.einsum("ijtn,jktn,lktn->iltn", duals, family.gram, duals, optimize=True)
        yield gram, sizes * sizes[:, None]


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
