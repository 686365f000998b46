"""Rules that choose one θ for the whole MDP, and play its best policy."""

import math
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.divergence import DivergenceRegion, DivergenceSet, Posterior
from mnljax.agents.parts import Rule
from mnljax.agents.settings import Episode, recorded
from mnljax.models import LogitModel
from mnljax.models.kinds import MdpModel
from mnljax.pytree import Node
from mnljax.solvers import ascent, hamiltonian

# By default a search gets more evaluations where they are cheap: this many table entries in all.
_SEARCH_WORK, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 2**16, 48, 256


class Chosen(NamedTuple):
    """A θ and its best plan. It stands in for a `Solution`."""

    theta: Array
    best: planning.Plan
    diagnostics: dict[str, Array]

    @classmethod
    def of(cls, model: MdpModel, theta: Array, **diagnostics: Array) -> Chosen:
        return cls(theta, planning.optimal_plan(model, theta), diagnostics)

    def plan(self, model: MdpModel) -> planning.Plan:
        return self.best


class OneParameter(Node, Rule[DivergenceRegion]):
    fits: ClassVar[tuple[type, ...]] = DivergenceSet, Posterior

    def for_normal_posterior(self) -> OneParameter:
        return self

    def diagnose(
        self, model: MdpModel, region: DivergenceRegion, solution: Any
    ) -> dict[str, Array]:
        return solution.diagnostics

    def working_size(self, model: LogitModel) -> int:
        return model.run_size + 8 * math.prod(model.count_shape)


class JointOptimism(OneParameter):
    """The θ of the confidence set whose optimal value from the start is highest.

    The problem is not convex. A search with restarts gives a point of the set, so a lower bound.
    """

    evaluations: int | None = struct.field(pytree_node=False)

    def solve(self, key: Array, model: MdpModel, region: DivergenceRegion) -> Any:
        objective = partial(planning.value_and_gradient, model)
        best = ascent.maximise(
            key, objective, region.divergence, region.radius, self._budget(model)
        )
        residual = best.promise * model.reward_scale
        return Chosen.of(model, region.theta + best.offset, planner_residual=residual)

    def constants(self, model: MdpModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, evaluations=self._budget(model))

    def _budget(self, model: MdpModel) -> int:
        affordable = _SEARCH_WORK // (model.horizon * model.stage_size)
        return self.evaluations or min(max(affordable, _FEWEST_EVALUATIONS), _MOST_EVALUATIONS)


class LaplaceDraw(OneParameter):
    """A normal draw with the posterior's mode and curvature: exact only if that is normal."""

    reward_manner: ClassVar = "draw"

    def solve(self, key: Array, model: MdpModel, region: DivergenceRegion) -> Any:
        normal = jax.random.normal(key, model.parameter_shape)
        return Chosen.of(model, region.theta + region.divergence.laplace(normal))


class PosteriorDraw(OneParameter):
    """A draw from the posterior: exact if that is normal, and else the end of a fresh chain."""

    steps: int | None = struct.field(pytree_node=False)

    reward_manner: ClassVar = "draw"

    def for_normal_posterior(self) -> OneParameter:
        return LaplaceDraw()

    def solve(self, key: Array, model: MdpModel, region: Any) -> Any:
        offset, chances = hamiltonian.sample(key, region.divergence, self._steps(model))
        # A block with no data has its normal prior, and would only flatter the rate.
        seen = region.divergence.informed()
        refused = jnp.where(seen, 1 - chances, 0).sum() / jnp.maximum(seen.sum(), 1)
        return Chosen.of(model, region.theta + offset, acceptance_rate=1 - refused)

    def constants(self, model: MdpModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, steps=self._steps(model))

    def _steps(self, model: MdpModel) -> int:
        return self.steps or 10 + model.parameter_shape[0] // 3
