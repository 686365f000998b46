"""The set of `certified_ucb`."""

from typing import Any, ClassVar

from jax import Array

from mnljax.agents.parts import ConfidenceSet
from mnljax.kernels.intervals import Intervals
from mnljax.models import FiniteModel
from mnljax.pytree import Node


class IntervalRegion(Node):
    """The θ whose probabilities all lie in the intervals."""

    theta: Array
    intervals: Intervals
    refuted: Array
    model: FiniteModel

    def contains(self, theta: Array) -> Array:
        return self.intervals.contain(self.model.probabilities(theta)).all(axis=(0, 1))


class IntervalConfidence(Node, ConfidenceSet[FiniteModel, IntervalRegion]):
    """The set of an estimator that keeps an interval for each outcome probability."""

    reads: ClassVar = "intervals"

    def region(self, model: FiniteModel, estimator: Any, state: Any) -> IntervalRegion:
        return IntervalRegion(state.theta, estimator.intervals(model, state), state.refuted, model)
