"""The three parts of a `ModelBasedAgent`, and which of them have a meaning together."""

from collections.abc import Iterable, Iterator
from inspect import getattr_static
from typing import Any, ClassVar, Protocol, cast

import jax.numpy as jnp
from jax import Array

from mnljax.agents.settings import is_standard, radius_constants
from mnljax.models import FiniteModel, Trajectory
from mnljax.planning import Solution
from mnljax.pytree import Node


class Part(Protocol):
    def constants(self, model: Any, episode: Any) -> dict[str, Array]:
        """The value of each constant at this episode, for the record."""
        return {}

    def working_size(self, model: Any) -> int:
        """How many numbers one run needs beyond a few tables."""
        return 0


class Estimator(Part, Protocol):
    """Learns θ. Its state is a pytree with the estimate in `theta`, in the model's stored form.

    A confidence set also reads one method of its own choosing, such as `hessian(model, state)`.
    """

    def init(self, model: Any) -> Any:
        """The state before any data."""
        raise NotImplementedError

    def update(self, model: Any, state: Any, trajectory: Trajectory) -> Any:
        """The state after one more episode."""
        raise NotImplementedError

    @property
    def centres_features(self) -> Any:
        """Whether it reads features less their mean, and not less a reference outcome's."""
        return False

    def information(self, model: Any, state: Any) -> Array:
        """[b, b, G, T], the matrix whose determinant grows as it learns. By default its Hessian."""
        return cast(Any, self).hessian(model, state)

    def precision(self, model: Any, state: Any) -> Array:
        """[b, b, G, T], about the inverse of its estimate's covariance."""
        return self.information(model, state)

    def settled(self, model: Any, state: Any) -> Any:
        """The state at the end of a `replay`, without whatever relied on the order of the log."""
        return state

    def check_state(self, model: Any, state: Any) -> None:
        """Raise a `ValueError` if a state of the right form still cannot be used."""
        return

    def diagnose(self, state: Any) -> dict[str, Array]:
        """Scalars about the state, for the record."""
        return {}


class Region(Protocol):
    """A confidence set in one episode."""

    @property
    def theta(self) -> Array:
        """[b, G, T], its centre."""

    def contains(self, theta: Array) -> Array:
        """Whether it holds a stored θ at every stage."""


class ConfidenceSet(Part, Protocol):
    """Turns an estimator's state into a `Region`."""

    reads: ClassVar[str | None] = None  # the method that the estimator must have

    def region(self, model: FiniteModel, estimator: Any, state: Any) -> Region:
        """The set for the next episode."""
        raise NotImplementedError

    @property
    def standard_units(self) -> Any:
        """Whether its radius is for sensible rewards that fill [0, 1], and not the papers'."""
        return is_standard(getattr(self, "radius", None))


class Rule(Part, Protocol):
    """Turns a region into Q-values, by `solve` or else by `resolve`."""

    fits: ClassVar[tuple[type, ...]] = (object,)  # the kinds of confidence set

    def solve(self, key: Array, model: FiniteModel, region: Any) -> Solution:
        """The Q-values for the next episode."""
        return self.resolve(model, region, None)

    def resolve(self, model: FiniteModel, region: Any, last: Solution | None) -> Solution:
        """`solve` for a rule that starts from its last answer, which the state then keeps."""
        raise TypeError(f"{type(self).__name__} needs a method solve or resolve")

    def certificate(
        self, model: FiniteModel, region: Any, solution: Solution, policy: Array
    ) -> Array:
        """A bound on the policy's regret, if the rule has one."""
        return jnp.asarray(jnp.inf)

    def diagnose(self, solution: Solution) -> dict[str, Array]:
        """Scalars about the solution, for the record."""
        return {}


class WithRadius(Node, ConfidenceSet):
    """A set whose size is one setting."""

    radius: Any  # β

    def constants(self, model: Any, episode: Any) -> dict[str, Array]:
        return radius_constants(self.radius, model, episode)


def overrides(part: Any, protocol: Any, method: str) -> bool:
    default = getattr(protocol, method)
    return getattr(type(part), method, default) is not default


def with_defaults(part: Any, protocol: Any) -> Any:
    """A part need not subclass its protocol. What it lacks is then taken from there."""
    return part if protocol in type(part).__mro__ else _WithDefaults(part, protocol)


class _WithDefaults:
    def __init__(self, part: Any, protocol: type) -> None:
        self._part, self._protocol = part, protocol

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._part, name):
            return getattr(self._part, name)
        default = getattr_static(self._protocol, name)
        return (
            default.__get__(self) if callable(default) or isinstance(default, property) else default
        )


def check_parts(estimator: Any, confidence: Any, exploration: Any) -> None:
    """Raise a `ValueError` that says what fits.

    Parts state their needs: a set `reads` one method of the estimator, a rule `fits` some kinds of
    set, and a paper's radius is `proved_for` one estimator and set.
    """
    given = [type(part).__name__ for part in (estimator, confidence, exploration)]
    for part, name in zip((estimator, confidence, exploration), given, strict=True):
        if not isinstance(part, Node):
            raise ValueError(f"a {name} is no part of an agent; pass an instance of mnljax.Node")

    reads = with_defaults(confidence, ConfidenceSet).reads
    if reads and not hasattr(estimator, reads):
        fitting = _either(kind for kind in _public(Estimator) if hasattr(kind, reads))
        raise ValueError(f"{given[1]} reads a {reads}, which {given[0]} lacks; use {fitting}")

    fits = with_defaults(exploration, Rule).fits
    if not isinstance(confidence, fits):
        raise ValueError(f"{given[2]} has no meaning over {given[1]}; use {_either(fits)}")

    radius = getattr(confidence, "radius", None)
    proved_for = getattr(radius, "proved_for", (object, object))
    if not (isinstance(estimator, proved_for[0]) and isinstance(confidence, proved_for[1])):
        raise ValueError(
            f"{type(radius).__name__} is a radius for {proved_for[0].__name__} with "
            f"{proved_for[1].__name__}, not {given[0]} with {given[1]}; use those parts, "
            "or give the radius as a number"
        )


def _public(protocol: Any) -> Iterator[type]:
    """The classes of `mnljax.agents` that have this protocol."""
    from mnljax import agents

    members = (getattr(agents, name) for name in agents.__all__)
    return (kind for kind in members if protocol in getattr(kind, "__mro__", ()))


def _either(kinds: Iterable[type]) -> str:
    return " or ".join(kind.__name__ for kind in kinds)
