"""Feeding an agent logged episodes."""

from typing import Any

import jax
from jax import Array

from mnljax.agents.base import Agent, as_agent, checked_for
from mnljax.agents.states import after_replay
from mnljax.backend.loops import lean_scan
from mnljax.kernels.rows import with_room
from mnljax.models import BanditModel, FiniteModel, Model, Trajectory
from mnljax.models.kinds import require_model
from mnljax.pytree import Node


class Replay(Node):
    """What `replay` returns: the agent's last `state`, and each episode's `loss`."""

    state: Any  # the agent's state after the last episode
    loss: Array | None  # [K], −log p of each episode's outcomes under the estimate before it


def replay(agent: Agent, model: Model, episodes: Trajectory, *, state: Any = None) -> Replay:
    """Update an agent on a batch of episodes, in order. Works under `jit`, `vmap` and `grad`.

    `episodes` come from `logged`, or from `rollout` under `vmap`. The result has a `loss` if the
    model is finite and the agent estimates θ.
    """
    agent = as_agent("agent", agent)
    episodes = checked_log(agent, model, episodes)
    if state is not None:
        state = with_room(agent.checked_state(model, state), len(episodes.actions))
    return _replay(agent, model, episodes, state)


def checked_log(agent: Agent, model: Model, episodes: Trajectory) -> Trajectory:
    require_model(model)
    agent.check(model)
    return checked_for(agent, model, episodes)


@jax.jit
def _replay(agent: Agent, model: Model, episodes: Trajectory, state: Any) -> Replay:
    def step(state: Any, episode: Trajectory) -> tuple[Any, Array | None]:
        theta, loss = agent.stored_estimate(model, state), None
        if theta is not None and isinstance(model, FiniteModel | BanditModel):
            loss = episode.where_observed(model.observe(episode).loss(theta)).sum()
        return agent.update(model, state, episode), loss

    first = (
        with_room(agent.begun(model), len(episodes.actions))
        if state is None
        else agent.entered(model, state)
    )
    state, losses = lean_scan(step, first, episodes)
    return Replay(agent.left(model, after_replay(agent.settled(model, state), first)), losses)
