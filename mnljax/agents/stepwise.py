"""How a built-in agent plans and learns with no resets. It is the `agent` of each function."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.epochs import NOWHERE, Underway
from mnljax.agents.rewards import joined, on_own, parted
from mnljax.agents.states import fingerprint
from mnljax.backend.lanes import streamlined
from mnljax.models import Trajectory
from mnljax.planning import Plan

_TOLERANCE = 0.1  # over √t. UCRL2's proof allows 1/√t, which is coarse beside a small gain.


def first_epoch(agent: Any, model: Any, state: Any) -> Underway:
    blank, zero, true = jnp.zeros(model.available.shape), jnp.int32(0), jnp.asarray(True)
    plan = Plan(blank, blank, jnp.zeros(()) if agent.certifies else None, true)
    epoch = agent.epochs.first(model, partial(_sizes, agent, model, state))
    nowhere, digest = jnp.int32(NOWHERE), fingerprint(model)
    return Underway(state, nowhere, plan, epoch, true, zero, zero, digest, in_run=True)


def entered(agent: Any, model: Any, state: Underway) -> Underway:
    """A plan for other rewards or features must not be played."""
    if state.in_run:
        return state
    now = fingerprint(model)
    due = state.due | (now != state.model)
    return state.replace(state=agent.carried(model, state), due=due, model=now, in_run=True)


def planned_if_due(agent: Any, key: Array, model: Any, state: Underway) -> Underway:
    def afresh() -> Underway:
        # In a tile this also runs for those that are not due, who must not prolong the search.
        tolerance = jnp.where(state.due, _TOLERANCE / jnp.sqrt(state.steps + 1.0), jnp.inf)
        warm = model.replace(criterion=model.criterion.warmed(state.plan.q, tolerance))
        new = on_own(partial(agent.replanned, agent.planning_view(warm, state)), state)
        plan = agent.planned(key, agent.planning_view(warm, new, key), parted(new)[0])
        epoch, plan = new.epoch.begun(model, plan, partial(_sizes, agent, model, new), new.steps)
        return new.replace(plan=plan, epoch=epoch, plans=new.plans + 1)

    return jax.lax.cond(state.due, afresh, lambda: state).replace(due=jnp.asarray(False))


def stepped(agent: Any, model: Any, state: Underway, step: Trajectory) -> Underway:
    own, rewards = parted(state)
    view, steps = agent.view(model, own), state.steps + 1
    rewards = rewards and rewards.learnt(view, step, agent.forgetting)
    new = joined(agent.learnt(view, own, step), rewards)
    sizes = partial(_sizes, agent, model, new)
    epoch, ended = state.epoch.after(model, state.plan, step, sizes, steps)
    return state.replace(state=new, epoch=epoch, due=state.due | ended, steps=steps)


@jax.jit(static_argnames="replans")
@streamlined
def live_update(agent: Any, model: Any, state: Underway, step: Trajectory, replans: bool) -> Any:
    """`plan` cannot store what it makes, so the next plan is made here. The data seed any draw."""

    def ready(state: Underway) -> Underway:
        key = jax.random.key(fingerprint(state.state))
        return planned_if_due(agent, key, model, state) if replans else state

    new = ready(stepped(agent, model, ready(entered(agent, model, state)), step))
    return agent.left(model, new.replace(position=step.states[1].astype(jnp.int32)))


@jax.jit
@streamlined
def live_prepared(agent: Any, key: Array, model: Any, state: Underway) -> Underway:
    return agent.left(model, planned_if_due(agent, key, model, entered(agent, model, state)))


def _sizes(agent: Any, model: Any, state: Any) -> Array:
    own, rewards = parted(state)
    sizes = agent.own_log_determinants(agent.view(model, own), own)
    return sizes if rewards is None else jnp.append(sizes, rewards.belief(model).log_determinant)
