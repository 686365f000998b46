"""An agent made of an estimator, a confidence set and an exploration rule."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.base import Agent, checked_update
from mnljax.agents.compatibility import check_parts
from mnljax.agents.online import OnlineEstimator
from mnljax.kernels.runs import across_runs, handles_runs
from mnljax.models import FiniteModel, Trajectory, family
from mnljax.planning import Plan, Solution, greedy_plan
from mnljax.pytree import Node


class Solved(Node):
    """The state of an agent whose next plan builds on its last."""

    estimate: Any
    solution: Solution


class ModelBasedAgent(Agent):
    """Estimates θ, draws a confidence set around it, and plays what the rule makes of that set.

    A rule has `solve(key, model, region)`. One that starts from its last answer has
    `resolve(model, region, last)` instead; it runs in `update`, and the state keeps the answer.
    One that can bound its plan's regret has `certificate(model, region, solution, policy)`.
    """

    estimator: Any
    confidence: Any
    exploration: Any

    models: ClassVar = (FiniteModel,)

    def __post_init__(self) -> None:
        check_parts(self.estimator, self.confidence, self.exploration)

    @jax.jit
    def init(self, model: FiniteModel) -> Any:
        self.check(model)
        return self._state(model, self.estimator.init(model), None)

    @handles_runs
    @jax.jit
    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        solution = self._solution(key, model, state)
        plan = greedy_plan(model, solution.q)
        if not self.certifies:
            return plan
        certify = across_runs(self.exploration.certificate, model.batch_rank)
        region = self.region(model, self._estimate(state))
        return plan.replace(certificate=certify(model, region, solution, plan.policy))

    @checked_update
    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        estimate, last = (state.estimate, state.solution) if self._remembers else (state, None)
        estimate = across_runs(self.estimator.update, model.batch_rank)(model, estimate, trajectory)
        return self._state(model, estimate, last)

    def stored_estimate(self, model: FiniteModel, state: Any) -> Array:
        return self._estimate(state).theta

    def init_at(self, model: FiniteModel, theta: Any) -> Any:
        """`init`, with an online estimator starting from this θ, shaped like `env.theta`."""
        self.check(model)
        if not isinstance(self.estimator, OnlineEstimator):
            raise ValueError("only an online estimator has a starting point; use warm_start")
        first = self.estimator.init(model)
        iterate = first.iterate._replace(theta=model.pack(family.checked_theta(model, theta)))
        return self._state(model, first.replace(iterate=iterate), None)

    def region(self, model: FiniteModel, estimate: Any) -> Any:
        """The confidence set around an estimator's state."""
        return across_runs(self.confidence.region, model.batch_rank)(
            model, self.estimator, estimate
        )

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        parts = self.estimator, self.confidence, self.exploration
        each = (part.constants(model, episode) for part in parts if hasattr(part, "constants"))
        return {name: value for own in each for name, value in own.items()}

    def diagnose(
        self, key: Array, model: FiniteModel, state: Any, truth: Array
    ) -> dict[str, Array]:
        estimate, solution = self._estimate(state), self._solution(key, model, state)
        errors = jnp.sqrt(jnp.square(estimate.theta - truth).sum(axis=(0, 1)))
        found = {
            "covered": self.region(model, estimate).contains(truth),
            "estimation_error": errors.mean() / model.feature_scale,
            "bonus": solution.mean_bonus(model, model.probabilities(estimate.theta)),
        }
        if hasattr(estimate, "refuted"):
            found["refuted"] = estimate.refuted
        if hasattr(estimate, "residual"):
            found["estimator_residual"] = estimate.residual
        if hasattr(self.exploration, "diagnose"):
            found |= self.exploration.diagnose(solution)
        return found

    def working_size(self, model: FiniteModel) -> int:
        parts = self.estimator, self.exploration
        return sum(part.working_size(model) for part in parts if hasattr(part, "working_size"))

    def settled(self, model: FiniteModel, state: Any) -> Any:
        return self.estimator.settled(model, state) if hasattr(self.estimator, "settled") else state

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and getattr(self.estimator.update, "takes_pieces", False)

    @property
    def certifies(self) -> bool:
        return hasattr(self.exploration, "certificate")

    @property
    def _remembers(self) -> bool:
        return hasattr(self.exploration, "resolve")

    def _estimate(self, state: Any) -> Any:
        return state.estimate if self._remembers else state

    def _state(self, model: FiniteModel, estimate: Any, last: Solution | None) -> Any:
        if not self._remembers:
            return estimate
        resolve = across_runs(self.exploration.resolve, model.batch_rank)
        return Solved(estimate, resolve(model, self.region(model, estimate), last))

    def _solution(self, key: Array, model: FiniteModel, state: Any) -> Solution:
        if self._remembers:
            return state.solution
        solve = across_runs(self.exploration.solve, model.batch_rank)
        return solve(key, model, self.region(model, state))
