"""The three parts of a `ModelBasedAgent`, and which of them have a meaning together."""

from collections.abc import Iterable, Iterator
from inspect import getattr_static
from typing import Any, ClassVar, Protocol, cast

import jax.numpy as jnp
from jax import Array

from mnljax.agents.settings import Episode, Gain, Setting, formula, recorded
from mnljax.kernels.linalg import log_determinants
from mnljax.models import FiniteModel, Model, Trajectory
from mnljax.planning import Solution
from mnljax.pytree import Node


class Part[M: Model](Protocol):
    def constants(self, model: M, episode: Episode) -> dict[str, Array]:
        """The value of each constant at this episode, for the record."""
        return {}

    def working_size(self, model: M) -> int:
        """How many numbers one run needs beyond a few tables."""
        return 0

    def vectorises_alone(self, model: M) -> bool:
        """Whether a CPU is faster on one run at a time than on a batch."""
        return False


class Estimator[M: Model, S](Part[M], Protocol):
    """Learns θ. Its state is a pytree with the estimate in `theta`, in the model's stored form.

    A confidence set also reads one method of its own choosing, such as `hessian(model, state)`.
    """

    reads_counts: ClassVar[bool] = False  # if so, it cannot follow features that change

    def init(self, model: M) -> S:
        """The state before any data."""
        raise NotImplementedError

    def update(self, model: M, state: S, trajectory: Trajectory) -> S:
        """The state after one more episode."""
        raise NotImplementedError

    def laid_out(self, model: M, state: object) -> M:
        """The model with its features in the blocks that this state has."""
        return model

    def centred(self, model: Any) -> M:
        """The model with each pair's features measured from the origin that it wants."""
        return model.centred(evenly=False)

    def information(self, model: M, state: S) -> Array:
        """[b, b, G, T], the matrix whose determinant grows as it learns. By default its Hessian."""
        return cast(Any, self).hessian(model, state)

    def log_determinants(self, model: M, state: S) -> Array:
        """[T], of its `information`."""
        return log_determinants(self.information(model, state))

    def gain(self, model: M, state: S) -> Array:
        """What a radius that grows with the data reads of them."""
        return jnp.zeros(())

    def standard_errors(self, model: Any, state: S) -> Array:
        """Of its estimate, in the user's units."""
        return model.standard_errors(self.information(model, state))

    def settled(self, model: M, state: S) -> S:
        """The state at the end of a `replay`, without whatever relied on the order of the log."""
        return state

    def before_epoch(self, model: M, state: S) -> S:
        """With no resets, the state after any work that was put off until the next plan."""
        return state

    def check_state(self, model: M, state: object) -> None:
        """Raise a `ValueError` if a state of the right form still cannot be used."""
        return

    def diagnose(self, state: S) -> dict[str, Array]:
        """Scalars about the state, for the record."""
        return {}


class Region(Protocol):
    """A confidence set in one episode."""

    @property
    def theta(self) -> Array:
        """[b, G, T], its centre."""

    def contains(self, theta: Array) -> Array:
        """Whether it holds a stored θ at every stage."""


class ConfidenceSet[M: Model, R: Region](Part[M], Protocol):
    """Turns an estimator's state into a `Region`."""

    reads: ClassVar[str | None] = None  # the method that the estimator must have

    def region(self, model: M, estimator: Any, state: Any) -> R:
        """The set for the next episode."""
        raise NotImplementedError

    def diagnose(self, region: R, truth: Array) -> dict[str, Array]:
        """Scalars about the set and the true θ, for the record."""
        return {"covered": region.contains(truth)}

    @property
    def standard_units(self) -> bool | Array:
        """Whether its radius is for sensible rewards that fill [0, 1], and not the papers'."""
        return False


class Rule[R: Region](Part[Any], Protocol):
    """Turns a region into Q-values, by `solve` or else by `resolve`."""

    fits: ClassVar[tuple[type, ...]] = (object,)  # the kinds of confidence set
    reward_manner: ClassVar[str] = "bonus"  # for unknown rewards; or "draw", or "mean"
    epochs: ClassVar[Any] = None  # when it plans anew with no resets, if it can do without them

    def solve(self, key: Array, model: FiniteModel, region: R) -> Solution:
        """The Q-values for the next episode."""
        return self.resolve(model, region, None)

    def resolve(self, model: FiniteModel, region: R, last: Solution | None) -> Solution:
        """`solve` for a rule that starts from its last answer, which the state then keeps."""
        raise TypeError(f"{type(self).__name__} needs a method solve or resolve")

    def for_bandits(self, estimator: Any, confidence: Any) -> tuple[Any, Any, Any] | None:
        """The three parts that stand for these in a bandit, if there are any."""
        return None

    def certificate(
        self, model: FiniteModel, region: R, solution: Solution, policy: Array
    ) -> Array:
        """A bound on the policy's regret, if the rule has one."""
        return jnp.asarray(jnp.inf)

    def diagnose(self, model: FiniteModel, region: R, solution: Solution) -> dict[str, Array]:
        """Scalars about the solution, for the record."""
        return {"bonus": solution.mean_bonus(model, model.probabilities(region.theta))}


class WithRadius[M: Model, R: Region](Node, ConfidenceSet[M, R]):
    """A set whose size is one setting."""

    radius: Setting  # β

    def size(self, model: M, state: Any, gain: Gain = lambda: jnp.zeros(())) -> Array:
        """β for the episode after those of an estimator's state."""
        return jnp.asarray(formula(self.radius).after(model, state.episodes + 1, gain), float)

    def constants(self, model: M, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, radius=self.radius)

    @property
    def standard_units(self) -> bool | Array:
        return formula(self.radius).is_standard


def with_defaults(part: object, protocol: type) -> Any:
    """A part need not subclass its protocol. What it lacks is then taken from there."""
    return part if protocol in type(part).__mro__ else _WithDefaults(part, protocol)


class _WithDefaults:
    def __init__(self, part: object, protocol: type) -> None:
        self._part, self._protocol = part, protocol

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._part, name):
            return getattr(self._part, name)
        default = getattr_static(self._protocol, name)
        return (
            default.__get__(self) if callable(default) or isinstance(default, property) else default
        )


def check_parts(estimator: object, confidence: object, exploration: object) -> None:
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

    radius = formula(confidence.radius if isinstance(confidence, WithRadius) else 0)
    proved_for = radius.proved_for
    if not (isinstance(estimator, proved_for[0]) and isinstance(confidence, proved_for[1])):
        raise ValueError(
            f"{type(radius).__name__} is a radius for {proved_for[0].__name__} with "
            f"{proved_for[1].__name__}, not {given[0]} with {given[1]}; use those parts, "
            "or give the radius as a number"
        )


def _public(protocol: object) -> Iterator[type]:
    """The classes of `mnljax.agents` that have this protocol."""
    from mnljax import agents

    members = (getattr(agents, name) for name in agents.__all__)
    return (kind for kind in members if protocol in getattr(kind, "__mro__", ()))


def _either(kinds: Iterable[type]) -> str:
    return " or ".join(kind.__name__ for kind in kinds)
