"""Rules that add a closed-form bonus to the plan of the estimate."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.ellipsoid import Ellipsoid, EllipsoidRegion, GramEllipsoid, Pair
from mnljax.agents.epochs import UntilDeterminantOrTimeDoubles
from mnljax.agents.exploration.utilities import EstimatedUtilities
from mnljax.agents.parts import Region, Rule
from mnljax.backend.axes import dot
from mnljax.backend.lanes import over_last_axis
from mnljax.kernels.bonus import LEMMA_3_WEIGHT, largest_squared_norm, whitened_taylor_bonus
from mnljax.kernels.linalg import safe_sqrt, whiten
from mnljax.models import FiniteModel
from mnljax.pytree import Node, Scalar


class Greedy(Node, Rule[Region]):
    """Plan as if the estimate were true."""

    reward_manner: ClassVar = "mean"
    epochs: ClassVar = UntilDeterminantOrTimeDoubles

    def for_bandits(self, estimator: Any, confidence: Any) -> tuple[Any, Any, Any]:
        return estimator, confidence, EstimatedUtilities()

    def solve(self, key: Array, model: FiniteModel, region: Region) -> planning.Solution:
        return planning.solve(model, model.probabilities(region.theta))


class Bonus(Node, Rule[EllipsoidRegion]):
    """Q = [r + P V + bonus], clipped to [0, H]. Subclass it and write `bonus`."""

    fits: ClassVar[tuple[type, ...]] = Ellipsoid, GramEllipsoid
    epochs: ClassVar[Any] = UntilDeterminantOrTimeDoubles

    def bonus(self, pair: Pair) -> Array:
        """The bonus of one state and action, a scalar, for rewards in [0, 1]."""
        raise NotImplementedError

    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def backup(pair: Pair, values: Array, level: Array) -> Array:
            pair = pair.replace(values=jnp.where(pair.offsets > -jnp.inf, values + level, 0))
            return dot(pair.probabilities, values) + self.bonus(pair)

        tables, limits = region.pairs(model), (0, model.value_span)
        backups = over_last_axis(backup)
        return model.solve(backups, tables, limits=limits, relative=True, with_level=True)


class TaylorBonus(Bonus):
    """The second-order bonus of Lemma 3 (Li et al. 2024, Eq. 11)."""

    second_order: Scalar = LEMMA_3_WEIGHT

    fits: ClassVar = (Ellipsoid,)
    epochs: ClassVar = None  # it grows with the horizon

    def bonus(self, pair: Pair) -> Array:
        whitened = whiten(pair.whitener, pair.features)
        radius = pair.radius * pair.restraint
        return whitened_taylor_bonus(
            pair.probabilities, whitened, radius, pair.horizon, self.second_order
        )


class UnclippedTaylorBonus(TaylorBonus):
    """Caps V at H, and acts on the Q that is not capped (Cho et al. 2024, Eq. 104)."""

    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        return super().solve(key, model, region).replace(clips_q=False)


class LargestNormBonus(Bonus):
    """2Hβ·max_u ‖φ_u‖_{A⁻¹}, the bonus of Hwang and Oh (Li et al. 2024, Eq. 5)."""

    fits: ClassVar = (GramEllipsoid,)
    epochs: ClassVar = None

    def bonus(self, pair: Pair) -> Array:
        widest = safe_sqrt(largest_squared_norm(pair.whitener, pair.features))
        return 2 * pair.horizon * (pair.radius * widest)
