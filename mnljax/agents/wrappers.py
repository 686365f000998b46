"""Agents that are built around another agent."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.states import fingerprint
from mnljax.models import Model, Trajectory
from mnljax.models import trajectory as marks
from mnljax.planning import Plan
from mnljax.pytree import Node


class Wrapper(Agent):
    """Passes everything on to `agent`. Subclass it, and override what should differ.

    A wrapper with a state of its own also overrides `init`, `inner` and `with_inner`.
    """

    agent: Agent

    def inner(self, state: Any) -> Any:
        """The wrapped agent's state, within this one's."""
        return state

    def with_inner(self, state: Any, inner: Any) -> Any:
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
        return self.agent.certifies and type(self).plan is Wrapper.plan

    @property
    def takes_pieces(self) -> bool:
        return super().takes_pieces and self.agent.takes_pieces

    def check(self, model: Model) -> None:
        self.agent.check(model)

    def init(self, model: Model) -> Any:
        return self.agent.init(model)

    def plan(self, key: Array, model: Model, state: Any) -> Plan:
        return self.agent.plan(key, model, self.inner(state))

    @marks.takes_pieces
    def update(self, model: Model, state: Any, trajectory: Trajectory) -> Any:
        return self.with_inner(state, self.agent.update(model, self.inner(state), trajectory))

    def observe(self, model: Model, state: Any, trajectory: Trajectory) -> Any:
        if type(self).update is not Wrapper.update:
            return self.update(model, state, trajectory)
        return self.with_inner(state, self.agent.observe(model, self.inner(state), trajectory))

    def refreshed(self, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.refreshed(model, self.inner(state)))

    def prepared(self, key: Array, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.prepared(key, model, self.inner(state)))

    def checked_state(self, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.checked_state(model, self.inner(state)))

    def entered(self, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.entered(model, self.inner(state)))

    def left(self, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.left(model, self.inner(state)))

    def settled(self, model: Model, state: Any) -> Any:
        return self.with_inner(state, self.agent.settled(model, self.inner(state)))

    def stored_estimate(self, model: Model, state: Any) -> Array | None:
        return self.agent.stored_estimate(model, self.inner(state))

    def estimate(self, model: Model, state: Any) -> Array:
        return self.agent.estimate(model, self.inner(state))

    def standard_errors(self, model: Model, state: Any) -> Array:
        return self.agent.standard_errors(model, self.inner(state))

    def log_determinants(self, model: Model, state: Any) -> Array:
        return self.agent.log_determinants(model, self.inner(state))

    def diagnose(self, key: Array, model: Model, state: Any, truth: Array) -> dict[str, Array]:
        return self.agent.diagnose(key, model, self.inner(state), truth)

    def constants(self, model: Model, episode: Any = 1) -> dict[str, Array]:
        return self.agent.constants(model, episode)

    def cap(self, model: Model) -> Array:
        return self.agent.cap(model)

    def working_size(self, model: Model) -> int:
        return self.agent.working_size(model)

    def vectorises_alone(self, model: Model) -> bool:
        return self.agent.vectorises_alone(model)


class Held(Node):
    """The state of `replanning`: the agent's own, and the plan that it is held to."""

    state: Any
    plan: Plan
    due: Array  # whether the next episode needs a new plan
    planned_at: Array  # [T], log det 𝓗 when the plan was made
    plans: Array  # how many have been made
    model: Array  # the `fingerprint` of the model that the plan is for
    # Runs and sweeps call `prepared`, so their `plan` and `update` need no planner of their own.
    in_run: bool = struct.field(pytree_node=False, default=False)


class Replanning(Wrapper):
    factor: Any

    @property
    def certifies(self) -> bool:
        return self.agent.certifies

    def inner(self, state: Held) -> Any:
        if not isinstance(state, Held):
            raise ValueError(
                f"state ({type(state).__name__}) was made by another kind of agent; "
                "start from agent.init(model), or teach it your log with replay"
            )
        return state.state

    def with_inner(self, state: Held, inner: Any) -> Held:
        return state.replace(state=inner)

    def init(self, model: Model) -> Held:
        state = self.agent.init(model)
        shapes = jax.eval_shape(self.agent.plan, jax.random.key(0), model, state)
        unused, sizes = (
            jax.tree.map(jnp.zeros_like, shapes),
            self.agent.log_determinants(model, state),
        )
        return Held(state, unused, jnp.asarray(True), sizes, jnp.int32(0), fingerprint(model))

    def prepared(self, key: Array, model: Model, state: Held) -> Held:
        return _planned_if_due(self, key, model, state)

    def plan(self, key: Array, model: Model, state: Held) -> Plan:
        if isinstance(state, Held) and state.in_run:
            return state.plan
        return self.prepared(key, model, self._for_model(model, state)).plan

    @marks.takes_pieces
    def update(self, model: Model, state: Held, trajectory: Trajectory) -> Held:
        if not (isinstance(state, Held) and state.in_run):
            # `plan` could not store what it made. A rule that draws now draws again.
            key = jax.random.key(fingerprint(self.inner(state)))
            state = self.prepared(key, model, self._for_model(model, state))
        inner = self.agent.observe(model, state.state, trajectory)
        growth = self.agent.log_determinants(model, inner) - state.planned_at
        # Written so that NaN counts as growth, and a failed run shows.
        waits = (growth < jnp.log(self.factor)).all() & (self.factor > 1)
        return state.replace(state=inner, due=state.due | ~waits)

    def entered(self, model: Model, state: Held) -> Held:
        return super().entered(model, self._for_model(model, state)).replace(in_run=True)

    def left(self, model: Model, state: Held) -> Held:
        return super().left(model, state).replace(in_run=False)

    def settled(self, model: Model, state: Held) -> Held:
        return super().settled(model, state).replace(due=jnp.asarray(True))

    def diagnose(self, key: Array, model: Model, state: Held, truth: Array) -> dict[str, Array]:
        return super().diagnose(key, model, state, truth) | {"plans": state.plans}

    def constants(self, model: Model, episode: Any = 1) -> dict[str, Array]:
        return super().constants(model, episode) | {"factor": jnp.asarray(self.factor, float)}

    def working_size(self, model: Model) -> int:
        return super().working_size(model) + model.run_size

    def _for_model(self, model: Model, state: Held) -> Held:
        """A plan for other prices or features must not be played."""
        state = self.checked_state(model, state)
        shapes = jax.eval_shape(self.agent.plan, jax.random.key(0), model, state.state)
        if shapes.q.shape != state.plan.q.shape:
            state = state.replace(plan=jax.tree.map(jnp.zeros_like, shapes))
        now = fingerprint(model)
        return state.replace(due=state.due | (now != state.model), model=now)


@jax.jit
def _planned_if_due(wrapper: Replanning, key: Array, model: Model, state: Held) -> Held:
    agent = wrapper.agent

    def afresh() -> Held:
        inner = agent.prepared(key, model, agent.refreshed(model, state.state))
        plan, sizes = agent.plan(key, model, inner), agent.log_determinants(model, inner)
        return state.replace(state=inner, plan=plan, planned_at=sizes, plans=state.plans + 1)

    return jax.lax.cond(state.due, afresh, lambda: state).replace(due=jnp.asarray(False))


def replanning(agent: Agent, factor: Any = 2.0) -> Agent:
    """The agent, keeping its plan until some stage's det 𝓗 has grown by `factor`.

    It still learns from every episode. In a sweep, a batch of runs skips the planner in each
    episode in which none of them is due. With a factor of 1 it always plans.
    """
    factor = validation.number("factor", factor)
    if not validation.is_traced(factor) and factor < 1:
        raise ValueError(f"factor is {factor:g}; pass a number of at least 1")
    return Replanning(as_agent("agent", agent), factor)
