"""Rules that choose one θ for the whole MDP. Each gives its offset from θ̂, and some diagnostics."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import planning
from mnljax.kernels.divergence import Divergence, LogitDivergence
from mnljax.models import LogitModel, Model
from mnljax.pytree import Node
from mnljax.solvers import ascent, hamiltonian

Choice = tuple[Array, dict[str, Array]]

# By default a search gets more evaluations where they are cheap: this many table entries in all.
_SEARCH_WORK, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 2**16, 48, 256


class JointOptimism(Node):
    """The θ of the confidence set whose optimal value from the start is highest.

    The problem is not convex. A search with restarts gives a point of the set, so a lower bound.
    """

    evaluations: int | None = struct.field(pytree_node=False)

    def choose(self, key: Array, model: Model, divergence: Divergence, radius: Any) -> Choice:
        objective = partial(planning.value_and_gradient, model)
        best = ascent.maximise(key, objective, divergence, radius, self._budget(model))
        return best.offset, {"planner_residual": best.promise * model.reward_scale}

    def constants(self, model: Model) -> dict[str, Any]:
        return {"evaluations": self._budget(model)}

    def _budget(self, model: Model) -> int:
        affordable = _SEARCH_WORK // (model.horizon * model.stage_size)
        return self.evaluations or min(max(affordable, _FEWEST_EVALUATIONS), _MOST_EVALUATIONS)


class LaplaceDraw(Node):
    """A normal draw with the posterior's mode and curvature: exact only if that is normal."""

    def choose(self, key: Array, model: Model, divergence: Divergence, radius: Any) -> Choice:
        normal = jax.random.normal(key, model.parameter_shape)
        return divergence.laplace(normal), {}

    def constants(self, model: Model) -> dict[str, Any]:
        return {}


class PosteriorDraw(Node):
    """A draw from the posterior: exact if that is normal, and else the end of a fresh chain."""

    steps: int | None = struct.field(pytree_node=False)

    def choose(self, key: Array, model: Model, divergence: Divergence, radius: Any) -> Choice:
        if not isinstance(divergence, LogitDivergence):
            return LaplaceDraw().choose(key, model, divergence, radius)
        offset, chances = hamiltonian.sample(key, divergence, self._steps(model))
        # A block with no data has its normal prior, and would only flatter the rate.
        seen = divergence.informed()
        refused = jnp.where(seen, 1 - chances, 0).sum(axis=(0, 1))
        return offset, {"acceptance_rate": 1 - refused / jnp.maximum(seen.sum(axis=(0, 1)), 1)}

    def constants(self, model: Model) -> dict[str, Any]:
        return {"steps": self._steps(model)} if isinstance(model, LogitModel) else {}

    def _steps(self, model: Model) -> int:
        return self.steps or 10 + model.parameter_shape[0] // 3
