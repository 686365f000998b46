"""Starting afresh at fixed times."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.resumable import foreign_state
from mnljax.agents.settings import Episode, recorded
from mnljax.agents.wrappers import Wrapper
from mnljax.kernels.rows import with_room_of
from mnljax.models import Model, Trajectory
from mnljax.models import trajectory as marks
from mnljax.planning import Plan
from mnljax.pytree import Node


class Epoch(Node):
    """The state of `restarting`."""

    state: Any
    age: Array  # episodes since the last restart
    in_run: bool = struct.field(pytree_node=False, default=False)


class Restarting(Wrapper[Epoch]):
    every: int | Array

    def inner(self, state: Epoch) -> Any:
        if not isinstance(state, Epoch):
            raise foreign_state(state)
        return state.state

    def with_inner(self, state: Epoch, inner: Any) -> Epoch:
        return state.replace(state=inner)

    def init(self, model: Model) -> Epoch:
        return Epoch(self.agent.init(model), jnp.int32(0))

    def plan(self, key: Array, model: Model, state: Epoch) -> Plan:
        """With no certificate, since each restart would run the risk δ again."""
        return super().plan(key, model, state).replace(certificate=None)

    @marks.takes_pieces
    def update(self, model: Model, state: Epoch, trajectory: Trajectory) -> Epoch:
        state = super().update(model, state, trajectory)
        state = state.replace(age=state.age + 1)

        def afresh(old: Epoch) -> Epoch:
            first = self.agent.begun(model) if old.in_run else self.agent.init(model)
            return old.replace(state=with_room_of(first, old.state), age=jnp.int32(0))

        if not validation.is_traced(due := state.age >= self.every):
            return afresh(state) if due else state
        return jax.lax.cond(due, afresh, lambda x: x, state)

    def entered(self, model: Model, state: Epoch) -> Epoch:
        return super().entered(model, state).replace(in_run=True)

    def left(self, model: Model, state: Epoch) -> Epoch:
        return super().left(model, state).replace(in_run=False)

    def constants(self, model: Model, episode: Episode = 1) -> dict[str, Array]:
        own = recorded(model, episode, every=self.every)
        return super().constants(model, (episode - 1) % self.every + 1) | own


def restarting(agent: Agent, every: int = 500) -> Agent:
    """The agent, which forgets all that it has learnt after each `every` episodes."""
    every = (
        every if validation.is_traced(every) else validation.count("every", every, most=2**31 - 1)
    )
    return Restarting(as_agent("agent", agent), every)
