"""Which estimators, confidence sets, radii and exploration rules have a meaning together."""

from collections.abc import Iterable
from typing import Any

from mnljax.agents.certified import AnytimeIntervals
from mnljax.agents.mle import MaximumLikelihood
from mnljax.agents.online import (
    ImplicitMirrorDescent,
    LaplaceFilter,
    OnlineMirrorDescent,
    OnlineNewton,
)
from mnljax.pytree import Node

_ESTIMATORS = (
    OnlineMirrorDescent,
    ImplicitMirrorDescent,
    LaplaceFilter,
    OnlineNewton,
    MaximumLikelihood,
    AnytimeIntervals,
)


def _either(kinds: Iterable[type]) -> str:
    return " or ".join(kind.__name__ for kind in kinds)


def check_parts(estimator: Any, confidence: Any, exploration: Any) -> None:
    """Raise a `ValueError` that says what fits.

    Parts state their needs: a set `reads` one method of the estimator, a rule `fits` some kinds of
    set, and a paper's radius is `proved_for` one estimator and set.
    """
    given = [type(part).__name__ for part in (estimator, confidence, exploration)]
    for part, name in zip((estimator, confidence, exploration), given, strict=True):
        if not isinstance(part, Node):
            raise ValueError(f"a {name} is no part of an agent; pass an instance of mnljax.Node")

    reads = getattr(confidence, "reads", None)
    if reads and not hasattr(estimator, reads):
        fitting = _either(kind for kind in _ESTIMATORS if hasattr(kind, reads))
        raise ValueError(f"{given[1]} reads a {reads}, which {given[0]} lacks; use {fitting}")

    fits = getattr(exploration, "fits", (object,))
    if not isinstance(confidence, fits):
        raise ValueError(f"{given[2]} has no meaning over {given[1]}; use {_either(fits)}")

    radius = getattr(confidence, "radius", None)
    proved_for = getattr(radius, "proved_for", (object, object))
    if not all(map(isinstance, (estimator, confidence), proved_for)):
        raise ValueError(
            f"{type(radius).__name__} is a radius for {proved_for[0].__name__} with "
            f"{proved_for[1].__name__}, not {given[0]} with {given[1]}; use those parts, "
            "or give the radius as a number"
        )
