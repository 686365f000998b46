"""One set of stored coordinates for several models, so that a state means the same in all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mnljax.backend.axes import add_all
from mnljax.envs.importers.assembly import whitened_fields
from mnljax.envs.importers.blocks import FLOAT64_RESOLUTION, BlockFeatures
from mnljax.envs.importers.whitening import OUTLYING
from mnljax.models import LogitModel
from mnljax.models.basis import Basis
from mnljax.precision import in_two_parts, on_device, on_host
from mnljax.validation import array_module

_FEATURE_FIELDS = "features", "origins", "reference", "block", "restraint", "signature", "family"


class Frame(NamedTuple):
    """The fields of a model that say how its features are stored."""

    basis: Basis
    spread: Array
    feature_scale: Array

    @classmethod
    def of(cls, model: LogitModel) -> Frame:
        return cls(model.basis, model.spread, model.feature_scale)

    @classmethod
    def pooled(cls, models: Sequence[LogitModel], resolution: Any = FLOAT64_RESOLUTION) -> Frame:
        """Whitened for the features of all these models, which have the same blocks."""
        found = _whitened(models, True, resolution)
        return cls(*(found[name] for name in cls._fields))

    def holding(self, env: Any) -> Any:
        """The same environment, with its learner's model stored in this frame."""
        own = {name: getattr(env.model, name) for name in _FEATURE_FIELDS}
        change = _change(self.basis, env.model.basis)
        model = env.model.replace(
            **self._asdict(),
            **on_device(_moved(own, env.model.offsets, change, _root(self.spread))),
            bound=env.bound * self.feature_scale,
        )
        if env.parameter is None:
            return env.replace(model=model)
        theta, lost = on_device(_repacked(self.basis, env.model.basis, env.parameter))
        return env.replace(model=model, parameter=theta, parameter_lost=lost)


def rewhitened(env: Any, played: Any) -> Any:
    """As an importer would have stored it, were these [S, A] pairs the ones in play."""
    found = _whitened([env.model], np.reshape(played, (-1, 1)), FLOAT64_RESOLUTION)
    held = Frame(*(found[name] for name in Frame._fields)).holding(env)
    own = {name: found[name] for name in ("features", "origins", "restraint")}
    return held.replace(model=held.model.replace(**own))


def with_same_features(env: Any, like: LogitModel) -> Any | None:
    """The environment with exactly the stored features of `like`, if they are its own."""
    held = Frame.of(like).holding(env)
    for new, old in zip(_unanchored(held.model), _unanchored(like), strict=True):
        if new.shape != old.shape or not np.allclose(new, old, rtol=2e-6, atol=2e-6):
            return None
    fields = {name: getattr(like, name) for name in (*_FEATURE_FIELDS, "offsets")}
    return held.replace(model=held.model.replace(**fields))


def _unanchored(model: LogitModel) -> tuple[np.ndarray, ...]:
    """Its tables, whichever outcome of each pair its features were stored relative to."""
    features, offsets = np.asarray(model.features, float), np.asarray(model.offsets)
    exists = offsets[:, None, : features.shape[2]] > -np.inf
    mean = features.sum(axis=0, where=exists) / exists.sum(axis=0)
    centres = mean + np.asarray(model.origins)
    return np.where(exists, features - mean, 0), centres, offsets, np.asarray(model.block)


def as_one_block(env: Any) -> Any:
    basis = env.model.basis
    if basis.coordinates.shape[1] == 1:
        return env
    parts = env.parameter, env.parameter_lost
    theta, lost = jax.tree.map(lambda x: basis.in_order(x)[:, None], parts)
    return env.replace(model=env.model.as_one_block(), parameter=theta, parameter_lost=lost)


def _whitened(models: Sequence[LogitModel], played: Any, resolution: Any) -> dict[str, Any]:
    basis: Any = models[0].basis
    features, block, exists = _listed(list(models))
    dense = basis.coordinates.shape[1] == 1  # and so known, even if they are traced
    coordinates = np.arange(basis.dim)[None] if dense else np.asarray(basis.coordinates).T
    blocks = BlockFeatures(features, block, coordinates, resolution, basis.naming)
    found = on_device(whitened_fields(blocks, exists, played, coordinates < basis.dim))
    return found | {"basis": Basis(**found["basis"], dim=basis.dim)}


def _times(matrices: Any, block: Any, vectors: Any) -> Any:
    """[n, b, T, N] vectors, each times its own block of [b, b, G] matrices."""
    xp = array_module(matrices, vectors)
    if matrices.shape[2] > 1:
        return xp.einsum("ijtn,ujtn->uitn", matrices[:, :, block], vectors)
    repeated = xp.broadcast_to(matrices[:, :, 0], (len(vectors), *matrices.shape[:2]))
    return (repeated @ vectors.reshape(*vectors.shape[:2], -1)).reshape(vectors.shape)


@on_host
def _listed(models: list[LogitModel]) -> Any:
    """Features in the user's coordinates, their blocks and the masks, as importers have them."""
    xp, parts = array_module(models), []
    for model in models:
        exists = model.offsets[:, : model.features.shape[2]] > -np.inf
        features = _times(model.basis.duals, model.block, model.features + model.origins)
        tables = features * exists[:, None], model.block, exists
        whole = (xp.broadcast_to(x, (*x.shape[:-2], *features.shape[2:])) for x in tables)
        parts.append([xp.moveaxis(x, (-2, -1), (0, 1))[:, :, None] for x in whole])
    return [xp.concatenate(x) for x in zip(*parts, strict=True)]


@on_host
def _change(new: Basis, old: Basis) -> Any:
    """[b, b, G], from features that are stored in the one basis to those in the other."""
    return array_module(new, old).einsum("kig,kjg->ijg", new.axes, old.duals)


@on_host
def _root(spread: Any) -> Any:
    xp = array_module(spread)
    return xp.moveaxis(xp.linalg.inv(xp.linalg.cholesky(xp.moveaxis(spread, 2, 0))), 0, 2)


@on_host
def _moved(own: dict[str, Any], offsets: Any, change: Any, root: Any) -> dict[str, Any]:
    xp, block, family = array_module(own, change), own["block"], own["family"]
    features = _times(change, block, own["features"])
    exists = offsets[:, : features.shape[2]] > -np.inf
    even = (exists / sum(exists))[:, None]
    scaled = _times(root, block, features)
    variance = add_all(add_all(even * (scaled - add_all(even * scaled)) ** 2))
    if family is not None:
        family = family.replace(
            penalty=xp.einsum("ijg,jkg,lkg->ilg", change, family.penalty, change, optimize=True),
            gram=_times(change, block, _times(change, block, family.gram).swapaxes(0, 1)),
        )
    return {
        "features": features,
        "origins": _times(change, block, own["origins"][None])[0],
        "restraint": 1 / xp.sqrt(xp.maximum(variance / OUTLYING, 1)),
        "family": family,
    }


@on_host
def _repacked(new: Basis, old: Basis, theta: Any) -> tuple[Any, Any]:
    xp = array_module(new, old, theta)
    # The inverse, and not `duals`, since a rotation is orthogonal only to rounding.
    change = xp.linalg.solve(*(xp.moveaxis(x.axes, 2, 0) for x in (new, old)))
    return in_two_parts(xp.einsum("gij,jgt->igt", change, theta))
