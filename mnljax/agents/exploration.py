"""Exploration rules: from a confidence set to Q-values."""

from typing import Any, ClassVar

import jax
from jax import Array

from mnljax import planning
from mnljax.agents.confidence import Ellipsoid, EllipsoidRegion, GramEllipsoid, Pair
from mnljax.kernels.axes import dot, sliced
from mnljax.kernels.bonus import LEMMA_3_WEIGHT, largest_squared_norm, whitened_taylor_bonus
from mnljax.kernels.linalg import safe_sqrt, whiten
from mnljax.kernels.runs import across_runs, handles_runs
from mnljax.models import FiniteModel
from mnljax.pytree import Node


class Greedy(Node):
    """Plan as if the estimate were true."""

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: Any) -> planning.Solution:
        return planning.solve(model, model.probabilities(region.theta))


class Bonus(Node):
    """Q = [r + P V + bonus], clipped to [0, H]. Subclass it and write `bonus`."""

    fits: ClassVar[tuple[type, ...]] = Ellipsoid, GramEllipsoid

    def bonus(self, pair: Pair) -> Array:
        """The bonus of one state and action, a scalar, for rewards in [0, 1]."""
        raise NotImplementedError

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def prepare(tables: tuple[Bonus, Pair]) -> tuple[Array, Array]:
            rule, pair = tables
            return pair.probabilities, across_runs(rule.bonus, pair.radius.ndim)(pair)

        tables = jax.tree.map(model.as_table, self), region.pairs(model)
        return planning.backward_induction(
            model, add_bonus, tables, limits=(0, model.horizon), prepare=prepare, relative=True
        )


def add_bonus(prepared: tuple[Array, Array], values: Array) -> list[Array]:
    probabilities, bonus = prepared
    return [dot(probabilities, values), bonus]


class TaylorBonus(Bonus):
    """The second-order bonus of Lemma 3 (Li et al. 2024, Eq. 11)."""

    second_order: Any = LEMMA_3_WEIGHT

    fits: ClassVar = (Ellipsoid,)

    @handles_runs
    def bonus(self, pair: Pair) -> Array:
        whitened = whiten(pair.whitener, pair.features)
        radius = pair.radius * pair.restraint
        return whitened_taylor_bonus(
            pair.probabilities, whitened, radius, pair.horizon, self.second_order
        )


class UnclippedTaylorBonus(TaylorBonus):
    """Caps V at H, and acts on the Q that is not capped (Cho et al. 2024, Eq. 104)."""

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        return super().solve(key, model, region).replace(clips_q=False)


class LargestNormBonus(Bonus):
    """2Hβ·max_u ‖φ_u‖_{A⁻¹}, the bonus of Hwang and Oh (Li et al. 2024, Eq. 5)."""

    fits: ClassVar = (GramEllipsoid,)

    @handles_runs
    def bonus(self, pair: Pair) -> Array:
        widest = safe_sqrt(
            largest_squared_norm([sliced(x) for x in whiten(pair.whitener, pair.features)])
        )
        return 2 * pair.horizon * (pair.radius * widest)
