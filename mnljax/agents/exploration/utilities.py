"""A bandit's rules: each gives every arm or item a utility, and plays the best choice for those."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.ellipsoid import Ellipsoid, EllipsoidRegion, GramEllipsoid
from mnljax.agents.confidence.sublevel import LikelihoodSet
from mnljax.agents.parts import Rule
from mnljax.agents.settings import Episode, recorded
from mnljax.backend.axes import dot
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, transposed
from mnljax.kernels.farthest import farthest
from mnljax.kernels.linalg import safe_sqrt
from mnljax.models import BanditModel
from mnljax.models.bandit import direction
from mnljax.planning import Plan
from mnljax.pytree import Node, Scalar

_LARGE_CATALOGUE = 2**14  # features, from which one run fills a CPU's vectors and its cache
MANY_SEARCHES = 16  # arms that fill a vector, so that no run need wait for another's search
_PATIENCE = 3  # tuned, as in `LogitShift`


class Choice(NamedTuple):
    """It stands in for a `Solution`."""

    utilities: Array  # [N], or that of the arm of the ball
    choice: Array
    value: Array  # what it would earn under those utilities

    @classmethod
    def best(cls, model: BanditModel, utilities: Array) -> Choice:
        return cls(utilities, *model.best(utilities))

    @classmethod
    def along(cls, theta: Array) -> Choice:
        """The arm of the ball that is best for a θ in the user's units."""
        length = safe_sqrt(dot(theta, theta))
        return cls(length[None], direction(theta), jax.nn.sigmoid(length))

    @classmethod
    def under(cls, model: BanditModel, theta: Array) -> Choice:
        """For a stored [d] θ."""
        if model.items is None:
            return cls.along(matvec(model.axes, theta))
        return cls.best(model, model.utilities(theta))

    def plan(self, model: BanditModel) -> Plan:
        return Plan(self.utilities, self.choice)


class UtilityRule(Node, Rule[Any]):
    fits: ClassVar[tuple[type, ...]] = Ellipsoid, GramEllipsoid
    plays_the_ball: ClassVar[bool] = True

    def for_bandits(self, estimator: Any, confidence: Any) -> tuple[Any, Any, Any]:
        return estimator, confidence, self

    def diagnose(self, model: Any, region: Any, solution: Any) -> dict[str, Array]:
        return {}

    def vectorises_alone(self, model: BanditModel) -> bool:
        return model.size * model.dim > _LARGE_CATALOGUE


def centre_and_whitener(region: EllipsoidRegion) -> tuple[Array, Array]:
    return region.theta[:, 0, 0], inverse_cholesky(region.metric)[:, :, 0, 0]


def most_hopeful_arm(model: BanditModel, region: EllipsoidRegion, radius: Array) -> Choice:
    theta, whitener = centre_and_whitener(region)
    axes = radius * matmul(model.axes, transposed(whitener))
    return Choice.along(farthest(matvec(model.axes, theta), axes))


class EstimatedUtilities(UtilityRule):
    """Plays as if the estimate were true."""

    def solve(self, key: Array, model: Any, region: EllipsoidRegion) -> Any:
        return Choice.under(model, region.theta[:, 0, 0])


class UtilityBonus(UtilityRule):
    """Raises each utility to its largest on the ellipsoid, x·θ + β‖x‖ in the inverse norm."""

    def solve(self, key: Array, model: Any, region: EllipsoidRegion) -> Any:
        if model.items is None:
            return most_hopeful_arm(model, region, region.radius)
        theta, whitener = centre_and_whitener(region)
        return Choice.best(model, model.utilities(theta) + region.radius * model.widths(whitener))


class GrowingBonus(UtilityRule):
    """The rule of `logit_ucb`: β² = radius² + `growth`·½·log(1 + k/3n) in round k.

    The error of an item's utility is worth n fair coins, so one that is neglected is tried again.
    """

    growth: Scalar

    def constants(self, model: Any, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, radius_growth=self.growth)

    def solve(self, key: Array, model: Any, region: EllipsoidRegion) -> Any:
        def radius(neglect: Array) -> Array:
            return jnp.sqrt(region.radius**2 + self.growth * jnp.log(1 + neglect / _PATIENCE) / 2)

        if model.items is None:  # there n is about √k across the best arm
            return most_hopeful_arm(model, region, radius(jnp.sqrt(region.episode)))
        theta, whitener = centre_and_whitener(region)
        utilities, widths = model.utilities(theta), model.widths(whitener)
        per_sample = widths**2 / 4  # of a fair coin, since an estimate near 0 or 1 may be wrong
        return Choice.best(model, utilities + radius(region.episode * per_sample) * widths)


class UtilityDraw(UtilityRule):
    """Plays for a θ that is drawn from N(θ̂, β²M⁻¹)."""

    def solve(self, key: Array, model: Any, region: EllipsoidRegion) -> Any:
        theta, whitener = centre_and_whitener(region)
        noise = matvec(transposed(whitener), jax.random.normal(key, theta.shape))
        return Choice.under(model, theta + region.radius * noise)


class HighestUtilities(UtilityRule):
    """Each arm's largest utility on a likelihood set."""

    fits: ClassVar = (LikelihoodSet,)
    plays_the_ball: ClassVar = False

    def solve(self, key: Array, model: Any, region: Any) -> Any:
        return Choice.best(model, region.highest(model.items))

    def vectorises_alone(self, model: BanditModel) -> bool:
        return model.size >= MANY_SEARCHES
