"""An agent made of an estimator, a confidence set and an exploration rule."""

from typing import Any

import jax
from jax import Array

from mnljax.agents.base import Agent
from mnljax.kernels.runs import across_runs, handles_runs
from mnljax.models import FiniteModel, Trajectory
from mnljax.planning import Plan, greedy_plan


class ModelBasedAgent(Agent):
    """Estimates θ, draws a confidence set around it, and plays what the rule makes of that set."""

    estimator: Any
    confidence: Any
    exploration: Any

    @jax.jit
    def init(self, model: FiniteModel) -> Any:
        return self.estimator.init(model)

    @handles_runs
    @jax.jit
    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        region = across_runs(self.confidence.region, model.batch_rank)(model, state)
        q = across_runs(self.exploration.q_values, model.batch_rank)(key, model, region)
        return greedy_plan(model, q)

    @handles_runs
    @jax.jit
    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        return across_runs(self.estimator.update, model.batch_rank)(model, state, trajectory)

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        return self.estimator.constants(model, episode) | self.confidence.constants(model, episode)
