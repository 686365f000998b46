"""An agent made of an estimator, a confidence set and an exploration rule."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.compatibility import check_parts
from mnljax.agents.online import OnlineEstimate, OnlineEstimator
from mnljax.agents.settings import is_standard
from mnljax.agents.states import Resumable, Stamped, checked_update, with_carried_state
from mnljax.kernels.runs import across_runs, handles_runs
from mnljax.models import FiniteModel, Trajectory, family
from mnljax.planning import Plan, Solution


class Solved(Stamped):
    """The state of an agent whose next plan builds on its last."""

    estimate: Any
    solution: Solution

    @property
    def theta(self) -> Array:
        return self.estimate.theta

    @property
    def reads_counts(self) -> bool:
        return getattr(self.estimate, "reads_counts", False)

    def moved(self, change: Array, inverse: Array) -> Self:
        return self.replace(estimate=self.estimate.moved(change, inverse))


class ModelBasedAgent(Resumable):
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

    def view(self, model: FiniteModel) -> FiniteModel:
        """The model as its parts read it. Tuned constants and given ones have their own units."""
        regularization = getattr(self.estimator, "regularization", None)
        return model.centred(is_standard(regularization)).in_units(self.standard_units)

    def laid_out(self, model: FiniteModel, state: Any) -> FiniteModel:
        if (
            isinstance(state, OnlineEstimate)
            and state.theta.shape[1] == 1 < model.parameter_shape[1]
        ):
            return across_runs(model.as_one_block, model.batch_rank)()
        return model

    def first_state(self, model: FiniteModel) -> Any:
        model = self.view(model)
        return self._state(model, self.estimator.init(model), None)

    def replanned(self, model: FiniteModel, state: Any, stale: Array) -> Any:
        if not self._remembers:
            return state
        # A loop of no or one turn, since under `vmap` a `cond` would always plan.
        return jax.lax.fori_loop(
            0,
            stale.astype(int),
            lambda _, old: self._state(self.view(model), old.estimate, old.solution),
            state,
        )

    @handles_runs
    @with_carried_state
    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        model = self.view(self.laid_out(model, state))
        solution = self._solution(key, model, state)
        plan = solution.plan(model)
        if not self.certifies:
            return plan
        certify = across_runs(self.exploration.certificate, model.batch_rank)
        region = self.region(model, self._estimate(state))
        return plan.replace(certificate=certify(model, region, solution, plan.policy))

    @checked_update
    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        model = self.view(self.laid_out(model, state))
        estimate, last = (state.estimate, state.solution) if self._remembers else (state, None)
        estimate = across_runs(self.estimator.update, model.batch_rank)(model, estimate, trajectory)
        return self._state(model, estimate, last)

    def init_at(self, model: FiniteModel, theta: Any) -> Any:
        """`init`, with an online estimator starting from this θ, shaped like `env.theta`."""
        self.check(model)
        if not isinstance(self.estimator, OnlineEstimator):
            raise ValueError("only an online estimator has a starting point; use warm_start")
        first = self.first_state(model)
        iterate = first.iterate._replace(theta=model.pack(family.checked_theta(model, theta)))
        return self.left(model, first.replace(iterate=iterate))

    def region(self, model: FiniteModel, estimate: Any) -> Any:
        """The confidence set around an estimator's state."""
        return across_runs(self.confidence.region, model.batch_rank)(
            model, self.estimator, estimate
        )

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        parts = self.estimator, self.confidence, self.exploration
        each = (part.constants(model, episode) for part in parts if hasattr(part, "constants"))
        return {name: value for own in each for name, value in own.items()}

    @with_carried_state
    def diagnose(
        self, key: Array, model: FiniteModel, state: Any, truth: Array
    ) -> dict[str, Array]:
        own = self.laid_out(model, state)
        model, truth = self.view(own), truth if own is model else own.pack(model.unpack(truth))
        estimate, solution = self._estimate(state), self._solution(key, model, state)
        errors = (estimate.theta - truth) * model.basis.lengths[..., None]
        found = {
            "covered": self.region(model, estimate).contains(truth),
            "estimation_error": jnp.sqrt(jnp.square(errors).sum(axis=(0, 1))).mean(),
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
        if not hasattr(self.estimator, "settled"):
            return state
        return self.estimator.settled(self.view(model), state)

    def checked_state(self, model: FiniteModel, state: Any) -> Any:
        state = super().checked_state(model, state)
        if hasattr(self.estimator, "check_state"):
            self.estimator.check_state(model, state)
        return state

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and getattr(self.estimator.update, "takes_pieces", False)

    @property
    def standard_units(self) -> Any:
        return is_standard(getattr(self.confidence, "radius", None))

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
