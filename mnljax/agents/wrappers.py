"""Agents that are built around another agent."""

from typing import Any

from jax import Array

from mnljax.agents.base import Agent, overrides
from mnljax.agents.settings import Episode
from mnljax.models import LogitModel, Model, Trajectory
from mnljax.models import trajectory as marks
from mnljax.planning import Plan


class Wrapper[S](Agent[Model, S]):
    """Passes everything on to `agent`. Subclass it, and override what should differ.

    A wrapper with a state of its own also overrides `init`, `inner` and `with_inner`.
    """

    agent: Agent

    def inner(self, state: S) -> Any:
        """The wrapped agent's state, within this one's."""
        return state

    def with_inner(self, state: S, inner: Any) -> S:
        """This one's state, with the wrapped agent's replaced."""
        return inner

    @property
    def models(self) -> tuple[type, ...]:  # type: ignore[override]
        return self.agent.models

    @property
    def reads_features(self) -> bool:  # type: ignore[override]
        return self.agent.reads_features

    @property
    def certifies(self) -> bool:
        """A certificate is for the inner agent's policy, so an override of `plan` ends it."""
        return self.agent.certifies and not overrides(self, Wrapper, "plan")

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and self.agent.takes_pieces

    def check(self, model: Model) -> None:
        self.agent.check(model)

    def init(self, model: Model) -> S:
        return self.agent.init(model)

    def plan(self, key: Array, model: Model, state: S) -> Plan:
        return self.agent.plan(key, model, self.inner(state))

    @marks.takes_pieces
    def update(self, model: Model, state: S, trajectory: Trajectory) -> S:
        return self.with_inner(state, self.agent.update(model, self.inner(state), trajectory))

    def observe(self, model: Model, state: S, trajectory: Trajectory) -> S:
        if overrides(self, Wrapper, "update"):
            return self.update(model, state, trajectory)
        return self.with_inner(state, self.agent.observe(model, self.inner(state), trajectory))

    def refreshed(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.refreshed(model, self.inner(state)))

    def changed(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.changed(model, self.inner(state)))

    def prepared(self, key: Array, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.prepared(key, model, self.inner(state)))

    def is_due(self, model: Model, state: S) -> Array | None:
        own = overrides(self, Wrapper, "prepared")
        return None if own else self.agent.is_due(model, self.inner(state))

    def checked_state(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.checked_state(model, self.inner(state)))

    def entered(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.entered(model, self.inner(state)))

    def left(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.left(model, self.inner(state)))

    def settled(self, model: Model, state: S) -> S:
        return self.with_inner(state, self.agent.settled(model, self.inner(state)))

    def informed(self, model: Model, state: S, theta: Array, information: Array) -> S:
        inner = self.agent.informed(model, self.inner(state), theta, information)
        return self.with_inner(state, inner)

    def stored_estimate(self, model: Model, state: S) -> Array | None:
        return self.agent.stored_estimate(model, self.inner(state))

    def estimate(self, model: Model, state: S) -> Array:
        return self.agent.estimate(model, self.inner(state))

    def estimated_rewards(self, model: Model, state: S) -> Array:
        return self.agent.estimated_rewards(model, self.inner(state))

    def standard_errors(self, model: Model, state: S) -> Array:
        return self.agent.standard_errors(model, self.inner(state))

    def log_determinants(self, model: Model, state: S) -> Array:
        return self.agent.log_determinants(model, self.inner(state))

    def diagnose(self, key: Array, model: Model, state: S, truth: Array) -> dict[str, Array]:
        return self.agent.diagnose(key, model, self.inner(state), truth)

    def constants(self, model: Model, episode: Episode = 1) -> dict[str, Array]:
        return self.agent.constants(model, episode)

    def cap(self, model: LogitModel) -> Array:
        return self.agent.cap(model)

    def working_size(self, model: Model) -> int:
        return self.agent.working_size(model)

    def vectorises_alone(self, model: Model) -> bool:
        return self.agent.vectorises_alone(model)
