"""Randomised exploration (Cho, Hwang, Lee and Oh 2024). Q is capped at H, with no floor."""

import math
from functools import reduce
from statistics import NormalDist
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.ellipsoid import Ellipsoid, EllipsoidRegion, GramEllipsoid, Pair
from mnljax.agents.parts import Rule
from mnljax.backend.axes import dot, largest, max_over, positions, take
from mnljax.backend.lanes import over_last_axis
from mnljax.backend.matrices import inverse_cholesky, matvec, row_products
from mnljax.kernels.bonus import largest_squared_norm, mean_centred
from mnljax.kernels.likelihood import indicator, mean_feature
from mnljax.models import FiniteModel
from mnljax.pytree import Node

CHO_WEIGHT = 3.0  # their second-order term has 3 where Li et al. have 5/2


def _enough_draws(chances: int) -> int:
    """M = ⌈1 − log(chances)/log Φ(1)⌉, so that the plan is optimistic with constant probability."""
    return math.ceil(1 - math.log(chances) / math.log(NormalDist().cdf(1)))


def _best_of(draws: list[Array]) -> Array:
    return reduce(jnp.maximum, draws)


class Perturbation(Node, Rule[EllipsoidRegion]):
    """Adds a bonus made from M Gaussian vectors, drawn afresh for each stage."""

    reward_manner: ClassVar = "draw"

    def draws(self, model: FiniteModel) -> int:
        raise NotImplementedError

    def bonus(self, pair: Pair, noise: Array) -> Array:
        """Of one state and action, given its block of the noise, [M, b]."""
        raise NotImplementedError

    def noise(self, key: Array, model: FiniteModel, root: Array) -> Array:
        """One stage's [M, b, G] draws, whose covariance is rootᵀ·root."""
        normal = jax.random.normal(key, (self.draws(model), *root.shape[1:]))
        return matvec(normal[:, :, None], root)

    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def backup(stage: tuple[Pair, Array], values: Array) -> Array:
            pair, noise = stage
            return dot(pair.probabilities, values) + self.bonus(pair, noise)

        def of_stage(stage: tuple[Pair, Array, Array, Array], values: Array) -> Array:
            pairs, block, root, number = stage
            noise = self.noise(jax.random.fold_in(key, number[0]), model, root)
            return over_last_axis(backup)((pairs, take(noise[..., None], block, 2)), values)

        root = region.radius * inverse_cholesky(region.metric).swapaxes(2, 3)
        tables = region.pairs(model), model.block, root, positions(model.horizon, 1)
        return model.solve(of_stage, tables, limits=(-math.inf, model.value_span), relative=True)

    def working_size(self, model: FiniteModel) -> int:
        size, pairs = model.parameter_shape[0], model.states * model.actions
        noise = 8 * size * model.parameter_shape[1]
        return self.draws(model) * (noise + pairs * (model.outcomes + size))


class DominantFeatureNoise(Perturbation):
    """RRL-MNL's bonus, max_m φ̂ᵀξ_m, where φ̂ has the largest A⁻¹ norm. The radius is σ."""

    fits: ClassVar = (GramEllipsoid,)

    def draws(self, model: FiniteModel) -> int:
        return _enough_draws(model.horizon)

    def bonus(self, pair: Pair, noise: Array) -> Array:
        norms = pair.norms(pair.features)
        # Norms that differ only by rounding count as equal, and the last outcome is taken.
        widest = norms >= largest(norms) * (1 - 1e-5)
        index = max_over(jnp.multiply, positions(len(norms)), widest)
        dominant = mean_feature(indicator(index, norms), pair.features)
        return _best_of(row_products(noise, dominant[None]))[0]


class CentredFeatureNoise(Perturbation):
    """ORRL-MNL's bonus, Σ_u p_u·max_m φ̄_uᵀξ_m + 3Hβ²·max_u ‖φ_u‖²_{𝓗⁻¹}, with ξ of scale Hβ.

    The U in its number of draws is the length of the outcome axis, padding included.
    """

    fits: ClassVar = (Ellipsoid,)

    def draws(self, model: FiniteModel) -> int:
        return _enough_draws(model.horizon * model.outcomes)

    def bonus(self, pair: Pair, noise: Array) -> Array:
        shifts = row_products(noise, pair.horizon * pair.restraint * pair.features)
        widest = largest_squared_norm(pair.whitener, pair.features)
        second_order = CHO_WEIGHT * pair.horizon * (pair.radius * pair.restraint) ** 2 * widest
        return mean_centred(_best_of, pair.probabilities, shifts) + second_order
