"""Randomised exploration (Cho, Hwang, Lee and Oh 2024). Q is capped at H, with no floor."""

import math
from functools import reduce
from statistics import NormalDist
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence import Ellipsoid, EllipsoidRegion, GramEllipsoid, Pair
from mnljax.kernels.axes import computed_once, dot, largest, max_over, positions, sliced, take
from mnljax.kernels.bonus import largest_squared_norm, mean_centred
from mnljax.kernels.likelihood import indicator, mean_feature
from mnljax.kernels.linalg import inverse_cholesky, matvec, row_products, whiten
from mnljax.kernels.runs import handles_runs, random_table
from mnljax.models import FiniteModel
from mnljax.pytree import Node

CHO_WEIGHT = 3.0  # their second-order term has 3 where Li et al. have 5/2


def _enough_draws(chances: int) -> int:
    """M = ⌈1 − log(chances)/log Φ(1)⌉, so that the plan is optimistic with constant probability."""
    return math.ceil(1 - math.log(chances) / math.log(NormalDist().cdf(1)))


def _best_of(draws: list[Array]) -> Array:
    return reduce(jnp.maximum, draws)


class Perturbation(Node):
    """Adds a bonus made from M Gaussian vectors, drawn afresh for each stage."""

    def draws(self, model: FiniteModel) -> int:
        raise NotImplementedError

    def prepare(self, pair: Pair) -> Any:
        """What the backup needs that does not depend on the noise."""
        raise NotImplementedError

    def backup(self, prepared: Any, noise: Array, values: Array) -> list[Array]:
        """The terms of the value to go, given the pair's block of the noise, [M, b]."""
        raise NotImplementedError

    def noise(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> Array:
        """[M, b, G, H] draws from N(0, radius²·metric⁻¹)."""
        shape = self.draws(model), *model.parameter_shape[:2], model.horizon
        normal = random_table(jax.random.normal, key, shape)
        return region.radius * matvec(normal[:, :, None], inverse_cholesky(region.metric))

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def backup(stage: Any, values: Array) -> list[Array]:
            prepared, block, noise = stage
            return self.backup(prepared, take(noise[:, :, :, None], block, 2), values)

        noise = self.noise(key, model, region).swapaxes(2, 3)
        tables = self.prepare(region.pairs(model)), model.block, noise
        limits = -math.inf, model.horizon
        return planning.backward_induction(model, backup, tables, limits=limits, relative=True)

    def working_size(self, model: FiniteModel) -> int:
        size, pairs = model.parameter_shape[0], model.states * model.actions
        noise = 4 * size * model.parameter_shape[1] * model.horizon
        return self.draws(model) * (noise + pairs * (model.outcomes + size))


class DominantFeatureNoise(Perturbation):
    """RRL-MNL's bonus, max_m φ̂ᵀξ_m, where φ̂ has the largest A⁻¹ norm. The radius is σ."""

    fits: ClassVar = (GramEllipsoid,)

    def draws(self, model: FiniteModel) -> int:
        return _enough_draws(model.horizon)

    def prepare(self, pair: Pair) -> tuple[Array, Array]:
        norms = computed_once(pair.norms(pair.features))
        # Norms that differ only by rounding count as equal, and the last outcome is taken.
        widest = norms >= largest(norms) * (1 - 1e-5)
        index = max_over(jnp.multiply, positions(len(norms), norms.ndim - 1), widest)
        return pair.probabilities, mean_feature(indicator(index, norms), pair.features)

    def backup(self, prepared: Any, noise: Array, values: Array) -> list[Array]:
        probabilities, dominant = prepared
        return [dot(probabilities, values), _best_of(row_products(noise, dominant[None]))[0]]


class CentredFeatureNoise(Perturbation):
    """ORRL-MNL's bonus, Σ_u p_u·max_m φ̄_uᵀξ_m + 3Hβ²·max_u ‖φ_u‖²_{𝓗⁻¹}, with ξ of scale Hβ.

    The U in its number of draws is the length of the outcome axis, padding included.
    """

    fits: ClassVar = (Ellipsoid,)

    def draws(self, model: FiniteModel) -> int:
        return _enough_draws(model.horizon * model.outcomes)

    def prepare(self, pair: Pair) -> tuple[Array, Array, Array]:
        widest = largest_squared_norm([sliced(x) for x in whiten(pair.whitener, pair.features)])
        second_order = CHO_WEIGHT * pair.horizon * (pair.radius * pair.restraint) ** 2 * widest
        return pair.probabilities, pair.horizon * pair.restraint * pair.features, second_order

    def backup(self, prepared: Any, noise: Array, values: Array) -> list[Array]:
        probabilities, features, second_order = prepared
        shifts = [sliced(shift) for shift in row_products(noise, features)]
        first_order = mean_centred(_best_of, sliced(probabilities), shifts)
        return [dot(probabilities, values), first_order + second_order]
