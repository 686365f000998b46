"""The rule of `certified_ucb`, and its bound on regret."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.intervals import IntervalConfidence, IntervalRegion
from mnljax.agents.confidence.sublevel import MixtureMode, MixturePrior, MixtureSet
from mnljax.agents.epochs import UntilVisitsDouble
from mnljax.agents.exploration.certified_utilities import CertifiedUtilities
from mnljax.agents.parts import Rule
from mnljax.kernels.intervals import Intervals
from mnljax.models import FiniteModel
from mnljax.pytree import Node


class IntervalOptimism(Node, Rule[IntervalRegion]):
    """Q = r + the largest mean of the next values that the intervals allow."""

    fits: ClassVar = (IntervalConfidence,)
    epochs: ClassVar = UntilVisitsDouble

    def for_bandits(self, estimator: Any, confidence: Any) -> tuple[Any, Any, Any]:
        return MixtureMode(MixturePrior()), MixtureSet(estimator.delta), CertifiedUtilities()

    def solve(self, key: Array, model: FiniteModel, region: IntervalRegion) -> planning.Solution:
        return model.solve(Intervals.best, region.intervals.widened(), relative=True)

    def certificate(
        self, model: FiniteModel, region: IntervalRegion, solution: planning.Solution, policy: Array
    ) -> Array:
        """The most that any policy may earn, less the least that this one may, in user units."""
        q, payoffs = solution.relative_q, model.payoffs
        most, steps = solution.most(model), model.criterion.steps(model)
        paid = payoffs.own if payoffs.least is None else payoffs.least
        rewards, policy = paid / model.reward_scale, policy.reshape(q.shape)
        intervals = region.intervals.widened()
        least = model.criterion.evaluate(
            model, intervals, rewards, policy, model.outcome_rewards, Intervals.worst
        )
        sensible = jnp.abs(payoffs.standard.origin).max(axis=(0, 1)) + payoffs.standard.span
        size = jnp.abs(most) + jnp.abs(least) + steps * sensible / model.reward_scale
        rounding = 8 * jnp.finfo(most.dtype).eps * model.horizon * size
        gap = (most - least + rounding) * model.reward_scale
        void = region.refuted | ("truth" in model.changes)
        return jnp.where(void, steps * payoffs.units.span, gap)
