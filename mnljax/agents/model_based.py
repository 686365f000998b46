"""An agent made of an estimator, a confidence set and an exploration rule."""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from mnljax.agents.base import overrides
from mnljax.agents.estimators.mle import MaximumLikelihood
from mnljax.agents.estimators.online import OnlineEstimator
from mnljax.agents.estimators.rows import RowLikelihood
from mnljax.agents.exploration.utilities import UtilityRule
from mnljax.agents.parts import ConfidenceSet, Estimator, Region, Rule, check_parts, with_defaults
from mnljax.agents.resumable import Resumable, on_view
from mnljax.agents.rewards import on_own, without_rewards
from mnljax.agents.settings import Episode
from mnljax.agents.states import Stamped
from mnljax.models import BanditModel, FiniteModel, Model, Trajectory, family
from mnljax.models.kinds import continues
from mnljax.planning import Plan, Solution
from mnljax.pytree import Scalar


class Solved(Stamped):
    """The state of an agent whose next plan builds on its last."""

    estimate: Any
    solution: Solution

    @property
    def theta(self) -> Array:
        return self.estimate.theta

    @property
    def reads_counts(self) -> bool:  # type: ignore[override]
        return isinstance(self.estimate, Stamped) and self.estimate.reads_counts

    def moved(self, change: Array, inverse: Array) -> Self:
        if not isinstance(self.estimate, Stamped):
            return self
        return self.replace(estimate=self.estimate.moved(change, inverse))


class Parts(NamedTuple):
    estimator: Estimator
    confidence: ConfidenceSet
    rule: Rule


class ModelBasedAgent[M: Model, S](Resumable[M, S]):
    """Estimates θ, draws a confidence set around it, and plays what the rule makes of that set.

    Each part is an `mnljax.Node` with the methods of `Estimator`, `ConfidenceSet` or `Rule`.
    """

    estimator: Estimator
    confidence: ConfidenceSet
    exploration: Rule

    models: ClassVar[tuple[type, ...]] = (FiniteModel,)

    def __post_init__(self) -> None:
        check_parts(self.estimator, self.confidence, self.exploration)

    def parts(self, model: M) -> Parts:
        """Those that act on this model, each with every method of its protocol."""
        given: Any = self.estimator, self.confidence, self.exploration
        if isinstance(model, BanditModel):
            given = with_defaults(self.exploration, Rule).for_bandits(*given[:2]) or given
        elif "features" in model.changes and _can_keep_rows(*given[:2]):
            given = RowLikelihood(given[0].regularization, given[0].kappa), *given[1:]
        return Parts(*map(with_defaults, given, (Estimator, ConfidenceSet, Rule)))

    def check(self, model: Any) -> None:
        estimator, _, rule = self.parts(model)
        if (
            isinstance(model, BanditModel)
            and isinstance(rule, UtilityRule)
            and not estimator.reads_counts
        ):
            return
        super().check(model)
        if "features" in model.changes and estimator.reads_counts:
            raise ValueError(
                "this agent fits θ to counts of outcomes, so it would read old data with today's "
                "features, and this environment's features, offsets or forbidden actions change; "
                "use an online agent, such as logit_ucb, or ucrl_mnl, which keeps rows"
            )

    def region(self, model: M, estimate: object) -> Region:
        """The confidence set around an estimator's state."""
        estimator, confidence, _ = self.parts(model)
        return confidence.region(model, estimator, estimate)

    def first_state(self, model: Any) -> S:
        return self._resolved(model, self.parts(model).estimator.init(model), None)

    def planned(self, key: Array, model: Any, state: S) -> Plan:
        if isinstance(state, Solved) and not self.certifies:
            return state.solution.plan(model)
        region, solution = self._solved(key, model, state)
        plan = solution.plan(model)
        if not self.certifies:
            return plan
        bound = self.parts(model).rule.certificate(model, region, solution, plan.policy)
        return plan.replace(certificate=bound)

    def learnt(self, model: M, state: S, trajectory: Trajectory) -> S:
        estimate = self.parts(model).estimator.update(model, _estimate(state), trajectory)
        return _with_estimate(state, estimate)

    def replanned(self, model: M, state: S, changed: bool = False) -> S:
        if continues(model):
            return self.parts(model).estimator.before_epoch(model, state)
        if not isinstance(state, Solved):
            return state
        return self._resolved(model, state.estimate, state.solution)

    def laid_out(self, model: M, state: S | None) -> M:
        return self.parts(model).estimator.laid_out(model, state)

    def view(self, model: M, state: S | None = None) -> M:
        return super().view(self.parts(model).estimator.centred(self.laid_out(model, state)))

    def init_at(self, model: Any, theta: object) -> S:
        """`init`, with an online estimator starting from this θ, shaped like `env.theta`."""
        self.check(model)
        if not isinstance(self.estimator, OnlineEstimator):
            raise ValueError("only an online estimator has a starting point; use warm_start")
        stored = model.pack(family.checked_theta(model, theta))

        def moved(first: Any) -> Any:
            return first.replace(iterate=first.iterate._replace(theta=stored))

        return self.left(model, on_own(moved, self.unstamped_start(model)))

    def informed(self, model: M, state: S, theta: Array, information: Array) -> S:
        estimator: Any = self.parts(model).estimator
        if not isinstance(estimator, OnlineEstimator):
            return super().informed(model, state, theta, information)
        estimate = estimator.informed(_estimate(state), theta, information)
        return self.refreshed(model, on_own(lambda own: _with_estimate(own, estimate), state))

    def settled(self, model: M, state: S) -> S:
        estimate = self.parts(model).estimator.settled(self.view(model), _estimate(state))
        return super().settled(model, on_own(lambda own: _with_estimate(own, estimate), state))

    def checked_state(self, model: M, state: S) -> S:
        state = super().checked_state(model, state)
        self.parts(model).estimator.check_state(model, without_rewards(state))
        return state

    @on_view
    def standard_errors(self, model: M, state: S) -> Array:
        return self.parts(model).estimator.standard_errors(model, _estimate(state))

    def own_log_determinants(self, model: M, state: S) -> Array:
        return self.parts(model).estimator.log_determinants(model, _estimate(state))

    def diagnose(self, key: Array, model: M, state: S, truth: Array) -> dict[str, Array]:
        own = self.laid_out(model, without_rewards(state := self.checked_state(model, state)))
        truth = truth if own is model else own.pack(model.unpack(truth))
        return self._diagnosed(key, model, state, truth)

    def constants(self, model: M, episode: Episode = 1) -> dict[str, Array]:
        found = (part.constants(model, episode) for part in self.parts(model))
        return {name: x for each in found for name, x in each.items()}

    def working_size(self, model: M) -> int:
        return sum(part.working_size(model) for part in self.parts(model))

    def vectorises_alone(self, model: M) -> bool:
        return any(part.vectorises_alone(model) for part in self.parts(model))

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and getattr(self.estimator.update, "takes_pieces", False)

    @property
    def standard_units(self) -> bool | Array:
        return with_defaults(self.confidence, ConfidenceSet).standard_units

    @property
    def reward_manner(self) -> str:
        return with_defaults(self.exploration, Rule).reward_manner

    @property
    def epochs(self) -> Any:
        return with_defaults(self.exploration, Rule).epochs

    @property
    def forgetting(self) -> Scalar | None:
        return getattr(self.estimator, "forgetting", None)

    @property
    def certifies(self) -> bool:
        return overrides(self.exploration, Rule, "certificate")

    @on_view
    def _diagnosed(self, key: Array, model: Any, state: S, truth: Array) -> dict[str, Array]:
        estimator, confidence, rule = self.parts(model)
        region, solution = self._solved(key, model, state)
        errors = jnp.linalg.norm(model.unpack(_estimate(state).theta - truth), axis=-1)
        found = {"estimation_error": errors.mean()} | estimator.diagnose(_estimate(state))
        return found | confidence.diagnose(region, truth) | rule.diagnose(model, region, solution)

    def _resolved(self, model: Any, estimate: Any, last: Solution | None) -> Any:
        if not overrides(self.exploration, Rule, "resolve"):
            return estimate
        return Solved(estimate, self.exploration.resolve(model, self.region(model, estimate), last))

    def _solved(self, key: Array, model: Any, state: S) -> tuple[Region, Solution]:
        region = self.region(model, _estimate(state))
        if isinstance(state, Solved):
            return region, state.solution
        return region, self.parts(model).rule.solve(key, model, region)


def _can_keep_rows(estimator: object, confidence: object) -> bool:
    reads = with_defaults(confidence, ConfidenceSet).reads
    return type(estimator) is MaximumLikelihood and reads in ("gram", "hessian")


def _estimate(state: object) -> Any:
    own = without_rewards(state)
    return own.estimate if isinstance(own, Solved) else own


def _with_estimate[S](state: S, estimate: Any) -> S:
    return state.replace(estimate=estimate) if isinstance(state, Solved) else estimate
