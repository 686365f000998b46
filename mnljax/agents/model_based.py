"""An agent made of an estimator, a confidence set and an exploration rule."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from mnljax.agents.estimators.online import OnlineEstimate, OnlineEstimator
from mnljax.agents.parts import (
    ConfidenceSet,
    Estimator,
    Part,
    Region,
    Rule,
    check_parts,
    overrides,
    with_defaults,
)
from mnljax.agents.states import Resumable, Stamped, checked_update, with_carried_state
from mnljax.kernels.linalg import log_determinants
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
    def reads_counts(self) -> bool:  # type: ignore[override]
        return getattr(self.estimate, "reads_counts", False)

    def moved(self, change: Array, inverse: Array) -> Self:
        return self.replace(estimate=self.estimate.moved(change, inverse))


class ModelBasedAgent(Resumable):
    """Estimates θ, draws a confidence set around it, and plays what the rule makes of that set.

    Each part is an `mnljax.Node` with the methods of `Estimator`, `ConfidenceSet` or `Rule`.
    """

    estimator: Estimator
    confidence: ConfidenceSet
    exploration: Rule

    models: ClassVar = (FiniteModel,)

    def __post_init__(self) -> None:
        check_parts(self.estimator, self.confidence, self.exploration)

    def view(self, model: FiniteModel) -> FiniteModel:
        """The model as its parts read it. Tuned constants and given ones have their own units."""
        return model.centred(self._estimator.centres_features).in_units(self.standard_units)

    def laid_out(self, model: FiniteModel, state: Any) -> FiniteModel:
        if (
            isinstance(state, OnlineEstimate)
            and state.theta.shape[1] == 1 < model.parameter_shape[1]
        ):
            return model.as_one_block()
        return model

    def first_state(self, model: FiniteModel) -> Any:
        model = self.view(model)
        return self._state(model, self.estimator.init(model), None)

    def replanned(self, model: FiniteModel, state: Any) -> Any:
        if not self._remembers:
            return state
        return self._state(self.view(model), state.estimate, state.solution)

    @with_carried_state
    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        model = self.view(self.laid_out(model, state))
        solution = self._solution(key, model, state)
        plan = solution.plan(model)
        if not self.certifies:
            return plan
        region = self.region(model, self._estimate(state))
        return plan.replace(
            certificate=self._rule.certificate(model, region, solution, plan.policy)
        )

    @checked_update
    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        return self.replanned(model, self._learnt(model, state, trajectory))

    @checked_update
    def learnt(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        return self._learnt(model, state, trajectory)

    @with_carried_state
    def standard_errors(self, model: FiniteModel, state: Any) -> Array:
        model = self.view(self.laid_out(model, state))
        return model.standard_errors(self._estimator.precision(model, self._estimate(state)))

    @with_carried_state
    def log_determinants(self, model: FiniteModel, state: Any) -> Array:
        model = self.view(self.laid_out(model, state))
        return log_determinants(self._estimator.information(model, self._estimate(state)))

    def init_at(self, model: FiniteModel, theta: Any) -> Any:
        """`init`, with an online estimator starting from this θ, shaped like `env.theta`."""
        self.check(model)
        if not isinstance(self.estimator, OnlineEstimator):
            raise ValueError("only an online estimator has a starting point; use warm_start")
        first = self.first_state(model)
        iterate = first.iterate._replace(theta=model.pack(family.checked_theta(model, theta)))
        return self.left(model, first.replace(iterate=iterate))

    def region(self, model: FiniteModel, estimate: Any) -> Region:
        """The confidence set around an estimator's state."""
        return self.confidence.region(model, self.estimator, estimate)

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        return {k: x for part in self._parts for k, x in part.constants(model, episode).items()}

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
        return found | self._estimator.diagnose(estimate) | self._rule.diagnose(solution)

    def working_size(self, model: FiniteModel) -> int:
        return sum(part.working_size(model) for part in self._parts)

    def settled(self, model: FiniteModel, state: Any) -> Any:
        estimate = self._estimator.settled(self.view(model), self._estimate(state))
        return state.replace(estimate=estimate) if self._remembers else estimate

    def checked_state(self, model: FiniteModel, state: Any) -> Any:
        state = super().checked_state(model, state)
        self._estimator.check_state(model, state)
        return state

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and getattr(self.estimator.update, "takes_pieces", False)

    @property
    def standard_units(self) -> Any:
        return self._confidence.standard_units

    @property
    def certifies(self) -> bool:
        return overrides(self.exploration, Rule, "certificate")

    @property
    def _remembers(self) -> bool:
        return overrides(self.exploration, Rule, "resolve")

    @property
    def _estimator(self) -> Estimator:
        return with_defaults(self.estimator, Estimator)

    @property
    def _confidence(self) -> ConfidenceSet:
        return with_defaults(self.confidence, ConfidenceSet)

    @property
    def _rule(self) -> Rule:
        return with_defaults(self.exploration, Rule)

    @property
    def _parts(self) -> tuple[Part, ...]:
        return self._estimator, self._confidence, self._rule

    def _learnt(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        model = self.view(self.laid_out(model, state))
        estimate = self.estimator.update(model, self._estimate(state), trajectory)
        return state.replace(estimate=estimate) if self._remembers else estimate

    def _estimate(self, state: Any) -> Any:
        return state.estimate if self._remembers else state

    def _state(self, model: FiniteModel, estimate: Any, last: Solution | None) -> Any:
        if not self._remembers:
            return estimate
        return Solved(estimate, self.exploration.resolve(model, self.region(model, estimate), last))

    def _solution(self, key: Array, model: FiniteModel, state: Any) -> Solution:
        if self._remembers:
            return state.solution
        return self.exploration.solve(key, model, self.region(model, state))
