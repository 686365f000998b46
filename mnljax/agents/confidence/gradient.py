"""The confidence set of UCRL-MNL-LL."""

from typing import Any, ClassVar

from jax import Array

from mnljax.agents.parts import WithRadius
from mnljax.kernels.gradient_set import GradientSet
from mnljax.models import FiniteModel
from mnljax.pytree import Node


class GradientRegion(Node):
    """The set is held for lengths·θ, in which coordinates the user's ball is round."""

    bounds: GradientSet
    lengths: Array  # [b, G, 1]
    episodes: Array

    @property
    def theta(self) -> Array:
        return self.bounds.estimate / self.lengths

    def contains(self, theta: Array) -> Array:
        """Whether a stored θ of the ball is in the set at every stage."""
        return (self.bounds.distance(theta * self.lengths).value <= self.bounds.radius).all(axis=0)


class GradientConfidence(WithRadius[FiniteModel, GradientRegion]):
    """{θ in the ball: ‖G(θ) − G(θ̂)‖ ≤ β in the norm of 𝓗(θ)⁻¹} (Li et al. 2024, Eq. 3)."""

    reads: ClassVar = "likelihood"

    def region(self, model: FiniteModel, estimator: Any, state: Any) -> GradientRegion:
        bound, lengths = model.ball
        data = estimator.likelihood(model, state).in_coordinates(lengths)
        bounds = GradientSet(data, state.theta * lengths, self.size(model, state), bound)
        return GradientRegion(bounds, lengths, state.episodes)
