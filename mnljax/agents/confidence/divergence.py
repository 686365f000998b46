"""The sets of Chowdhury et al. (2021), around their penalised MLE."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.estimators.penalised import Penalty
from mnljax.agents.parts import ConfidenceSet, WithRadius
from mnljax.agents.settings import Episode, Gain, GrowingRadius, Setting, resolve
from mnljax.kernels.divergence import Divergence
from mnljax.models.kinds import MdpModel
from mnljax.pytree import Node


class DivergenceRegion(Node):
    """{θ: D(θ − θ̂) ≤ radius}. The posterior is exp(−D)."""

    divergence: Divergence
    episodes: Array  # how many have been seen
    radius: Array = struct.field(default_factory=lambda: jnp.asarray(jnp.inf))

    @property
    def theta(self) -> Array:
        return self.divergence.theta

    @jax.jit
    def distance(self, theta: Array) -> Array:
        return self.divergence.value(theta - self.theta)

    def contains(self, theta: Array) -> Array:
        return self.distance(theta) <= self.radius


class Posterior(Node, ConfidenceSet[MdpModel, DivergenceRegion]):
    """Every θ, for a rule that draws one."""

    reads: ClassVar = "divergence"
    standard_units: ClassVar = True

    def region(self, model: MdpModel, estimator: Any, state: Any) -> DivergenceRegion:
        return DivergenceRegion(estimator.divergence(model, state), state.episodes)

    def diagnose(self, region: DivergenceRegion, truth: Array) -> dict[str, Array]:
        return {}


class DivergenceSet(WithRadius[MdpModel, DivergenceRegion]):
    """Theorem 1's set Θₙ."""

    reads: ClassVar = "divergence"
    standard_units: ClassVar = True

    def region(self, model: MdpModel, estimator: Any, state: Any) -> DivergenceRegion:
        radius = self.size(model, state, lambda: estimator.log_volume_ratio(model, state))
        return DivergenceRegion(estimator.divergence(model, state), state.episodes, radius)

    def diagnose(self, region: DivergenceRegion, truth: Array) -> dict[str, Array]:
        return super().diagnose(region, truth) | {"confidence_radius": region.radius}


class MixtureRadius(GrowingRadius[MdpModel]):
    """βₙ = (η/2)·B²_𝔸 + log(2C/δ) (Theorem 1 at δ/2), with the determinant bound for C.

    B_𝔸 bounds ‖θ*‖_𝔸, with all stages' parameters stacked.
    """

    regularization: Setting
    penalty: Penalty | None

    def after(self, model: MdpModel, episode: Episode, gain: Gain) -> Array:
        norm = model.penalty_norm if self.penalty is None else self.penalty.norm
        stages = 1 if model.shared else model.horizon
        squared_bound = norm * stages * (model.bound / model.feature_scale) ** 2
        prior = resolve(self.regularization, model) / 2 * squared_bound
        return prior + gain() + jnp.log(2 / self.delta)
