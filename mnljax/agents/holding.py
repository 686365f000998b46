"""Planning only when enough has been learnt since the last plan."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.resumable import foreign_state
from mnljax.agents.settings import Episode, recorded
from mnljax.agents.states import fingerprint
from mnljax.agents.wrappers import Wrapper
from mnljax.models import Model, Trajectory
from mnljax.models import trajectory as marks
from mnljax.planning import Plan
from mnljax.pytree import Node, Scalar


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


class Replanning(Wrapper[Held]):
    factor: Scalar

    @property
    def certifies(self) -> bool:
        return self.agent.certifies

    def inner(self, state: Held) -> Any:
        if not isinstance(state, Held):
            raise foreign_state(state)
        return state.state

    def with_inner(self, state: Held, inner: Any) -> Held:
        return state.replace(state=inner)

    def init(self, model: Model) -> Held:
        state = self.agent.init(model)
        unused = _blank_plan(self.agent, model, state)
        sizes = self.agent.log_determinants(model, state)
        return Held(state, unused, jnp.asarray(True), sizes, jnp.int32(0), fingerprint(model))

    def changed(self, model: Model, state: Held) -> Held:
        return _due_if_changed(self.agent, model, super().changed(model, state))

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
        # A restart counts as growth, and so does NaN, so that a failed run shows.
        waits = (jnp.abs(growth) < jnp.log(self.factor)).all() & (self.factor > 1)
        return state.replace(state=inner, due=state.due | ~waits)

    def entered(self, model: Model, state: Held) -> Held:
        return super().entered(model, self._for_model(model, state)).replace(in_run=True)

    def left(self, model: Model, state: Held) -> Held:
        return super().left(model, state).replace(in_run=False)

    def settled(self, model: Model, state: Held) -> Held:
        return super().settled(model, state).replace(due=jnp.asarray(True))

    def diagnose(self, key: Array, model: Model, state: Held, truth: Array) -> dict[str, Array]:
        return super().diagnose(key, model, state, truth) | {"plans": state.plans}

    def constants(self, model: Model, episode: Episode = 1) -> dict[str, Array]:
        return super().constants(model, episode) | recorded(model, episode, factor=self.factor)

    def working_size(self, model: Model) -> int:
        return super().working_size(model) + model.run_size

    def _for_model(self, model: Model, state: Held) -> Held:
        return _due_if_changed(self.agent, model, self.checked_state(model, state))


def _blank_plan(agent: Agent, model: Model, state: object) -> Plan:
    shapes = jax.eval_shape(agent.plan, jax.random.key(0), model, state)
    return jax.tree.map(jnp.zeros_like, shapes)


@jax.jit
def _due_if_changed(agent: Agent, model: Model, state: Held) -> Held:
    """A plan for other prices or features must not be played."""
    blank, now = _blank_plan(agent, model, state.state), fingerprint(model)
    plan = state.plan if blank.q.shape == state.plan.q.shape else blank
    return state.replace(plan=plan, due=state.due | (now != state.model), model=now)


@jax.jit
def _planned_if_due(wrapper: Replanning, key: Array, model: Model, state: Held) -> Held:
    agent = wrapper.agent

    def afresh() -> Held:
        inner = agent.prepared(key, model, agent.refreshed(model, state.state))
        plan, sizes = agent.plan(key, model, inner), agent.log_determinants(model, inner)
        return state.replace(state=inner, plan=plan, planned_at=sizes, plans=state.plans + 1)

    return jax.lax.cond(state.due, afresh, lambda: state).replace(due=jnp.asarray(False))


def replanning(agent: Agent, factor: Scalar = 2.0) -> Agent:
    """The agent, keeping its plan until some stage's det 𝓗 has grown by `factor`.

    It still learns from every episode. In a sweep, a batch of runs skips the planner in each
    episode in which none of them is due. With a factor of 1 it always plans.
    """
    factor = validation.number("factor", factor)
    if not validation.is_traced(factor) and factor < 1:
        raise ValueError(f"factor is {factor:g}; pass a number of at least 1")
    return Replanning(as_agent("agent", agent), factor)
