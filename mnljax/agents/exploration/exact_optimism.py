"""The rule of UCRL-MNL-LL, which maximises each backup over its confidence set."""

from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.gradient import GradientConfidence, GradientRegion
from mnljax.agents.parts import Rule
from mnljax.backend.axes import dot
from mnljax.kernels.omd import Observation
from mnljax.models import FiniteModel
from mnljax.pytree import Node
from mnljax.solvers.gradient_set import CLIMBS_AT_ONCE, maximise

# Restarts come in every episode up to this one, then whenever the data have grown by its inverse.
_RESTART_SPACING = 50


class Maximisers(Node):
    """Where Eq. 6 was found to be largest, for each stage and pair."""

    points: Array  # [H, b, G, N]
    found: Array  # [H, N], false where the set gave no point and its centre stands in
    residual: Array  # [H, N], the gain that one more step of the solver promised


class ExactOptimism(Node, Rule[GradientRegion]):
    """Q = [r + max over the set of P_θ V], clipped to [0, H] (Li et al. 2024, Eq. 6).

    The problem is not convex. A local solver starts from the last episode's maximisers and, at
    times, afresh towards each of the `restarts` best outcomes, so it gives a lower bound.
    """

    restarts: int = struct.field(pytree_node=False, default=3)

    fits: ClassVar = (GradientConfidence,)

    def resolve(
        self, model: FiniteModel, region: GradientRegion, last: planning.Solution | None
    ) -> planning.Solution:
        bounds, pairs = region.bounds, model.states * model.actions
        restart = region.episodes % (region.episodes // _RESTART_SPACING + 1) == 0
        if last is None:
            warm = jnp.zeros((*bounds.estimate.shape[:2], 1, pairs))
        else:
            warm = jnp.moveaxis(last.details.points * region.lengths, 0, 2)

        def backup(stage: tuple[Array, ...], values: Array) -> tuple[Array, Maximisers]:
            # Put the stage axis back. The pairs to maximise for become the solver's batch axis.
            block, features, offsets, counts, estimate, warm = (x[..., None, :] for x in stage)
            data = bounds.data
            if not model.shared:
                data = data._replace(features=features, offsets=offsets, block=block, counts=counts)
            own = bounds._replace(data=data, estimate=estimate[..., 0])
            pair, values = Observation(block, features, offsets, block), values[:, None]
            best = maximise(own, pair, values, warm, self.restarts, restart)
            found = best.value[0] > -jnp.inf
            details = Maximisers(best.point[:, :, 0] / region.lengths, found, best.residual[0])
            return dot(pair.probabilities(best.point), values)[0], details

        per_stage = bounds.data.counts, bounds.estimate[..., None], warm
        tables = model.block, bounds.data.features, model.offsets, *per_stage
        return model.solve(backup, tables, limits=(0, model.value_span), relative=True)

    def diagnose(
        self, model: FiniteModel, region: GradientRegion, solution: planning.Solution
    ) -> dict[str, Array]:
        found: Maximisers = solution.details
        own = {"planner_residual": found.residual.max(), "empty_share": 1 - found.found.mean()}
        return super().diagnose(model, region, solution) | own

    def working_size(self, model: FiniteModel) -> int:
        size, pairs = model.parameter_shape[0], model.states * model.actions
        data = pairs * (model.count_shape[1] if model.shared else 1)
        maximisers = model.horizon * size * model.parameter_shape[1] * pairs
        climbs = min(pairs, CLIMBS_AT_ONCE) + model.outcomes**2
        return 3 * climbs * data * size * (size + model.outcomes) + 10 * maximisers

    def vectorises_alone(self, model: FiniteModel) -> bool:
        return model.states * model.actions >= CLIMBS_AT_ONCE // 2
