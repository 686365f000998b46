"""One run: an agent plays an environment, and each episode's regret is computed exactly."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.epochs import NOWHERE, located, unlocated
from mnljax.backend.devices import RUN_OPTIONS
from mnljax.backend.loops import kept, repeated, repeated_with_pauses
from mnljax.backend.mapping import with_runs_last
from mnljax.diagnostics import Wanted, measure, wanted
from mnljax.envs import Dynamics, Env, dynamics_of, truth_of
from mnljax.envs.protocols import in_episode, is_new, reads_key
from mnljax.envs.varying import fixed
from mnljax.kernels.rows import with_room
from mnljax.models import Trajectory
from mnljax.models.kinds import continues
from mnljax.planning import Plan
from mnljax.precision import in_float64, on_device
from mnljax.pytree import Node
from mnljax.tiling import widest_mapped

_LEAST_ROOM = 2**14  # episodes


class Run(Node):
    """What `run` returns: `regret` by episode, the agent's last `state`, and `diagnostics`."""

    regret: Array  # [K], V* − V^π of the policy played in each episode
    state: Any  # the agent's state after the last episode
    diagnostics: dict[str, Array]  # [K] each, those that were asked for, and any certificate


def optimal_value(env: Env) -> Array:
    """V*, the best expected return from the initial distribution."""
    return dynamics_of(fixed(env)).optimal_value


def optimal_policy(env: Env) -> Any:
    """A policy that earns V*, with ties split evenly: [H, S, A], or a `LinearPolicy`."""
    return _optimal_policy(truth_of(fixed(env)), float(jnp.finfo(env.model.initial.dtype).eps))


def policy_value(env: Env, policy: Any) -> Array:
    """A policy's expected return from the initial distribution.

    The policy is [H, S, A] action probabilities, or with no resets [S, A]. By labels, it is a dict
    from states to actions, a function `(stage, state) -> action`, or a table from `labelled`. In a
    linear-quadratic environment it is a `LinearPolicy`, or its gains alone.
    """
    policy = env.checked_policy(policy)
    if continues(env.model):
        return dynamics_of(env).value(on_device(policy))
    return _policy_value(env, policy)


def state_values(env: Env, policy: Any = None) -> Array:
    """With no resets, each state's bias or discounted value: by default under a best policy."""
    if not continues(getattr(env, "model", None)):
        raise ValueError("state_values takes an environment with no resets; see envs.continuing")
    truth = truth_of(env)
    policy = truth.optimum.policy if policy is None else on_device(env.checked_policy(policy))
    return dynamics_of(truth).state_values(policy)


def rollout(key: Array, env: Env, policy: Any, start: Any = None) -> Trajectory:
    """One episode under a policy, which is as in `policy_value`.

    With no resets that is one step: from the state `start`, or else from a first state. If
    states have labels, it is one of them, or a JAX array with an index.
    """
    if start is not None and not continues(env.model):
        raise ValueError("start is for an environment with no resets; see envs.continuing")
    given = [] if start is None else [_numbered_start(env.model, start)]
    return _rollout(validation.random_key(key), env, env.checked_policy(policy), *given)


def _numbered_start(model: Any, start: Any) -> Any:
    (own,) = model.labels.numbered("states", "start", [start])
    return validation.indices("start", own, model.states)


def run(
    key: Array,
    env: Env,
    agent: Agent,
    episodes: int,
    *,
    state: Any = None,
    first_episode: int | Array = 1,
    diagnostics: bool | Iterable[str] = False,
) -> Run:
    """Play `episodes` episodes. Works under `jit`, `vmap` and `grad`.

    To continue a run, pass its key, its final `state` and the number of the next episode.
    `diagnostics` is True to record all (docs/sweeps.md), or the names of some.
    """
    episodes = validation.count("episodes", episodes)
    if not validation.is_traced(first_episode):
        first_episode = validation.count("first_episode", first_episode)
    agent = as_agent("agent", agent)
    agent.check(env.model)
    asked = wanted(diagnostics, [env], [agent])
    key = validation.random_key(key)
    if state is not None:
        state, position = unlocated(state)
        state = agent.checked_state(in_episode(env, key, first_episode).model, state)
        state = placed(env.model, with_room(state, episodes), position)
    inputs = key, dynamics_of(env), agent, state, first_episode
    # Only an outermost `jit` may have options. Under `jit`, any new array is traced.
    if validation.is_traced(inputs, jnp.arange(1) + 1):
        return _nested_run(*inputs, None, episodes, asked)
    # With the count as a value, one program serves many lengths.
    room = max(_LEAST_ROOM, 1 << episodes.bit_length())
    found = _outermost_run(*inputs, episodes, room, asked)
    regret, record = jax.tree.map(lambda x: x[:episodes], (found.regret, found.diagnostics))
    return Run(regret, found.state, record)


def placed(model: Any, state: Any, position: Any = NOWHERE) -> Any:
    """An agent's state as a run holds it: with no resets, beside where the path has got to."""
    return located(state, jnp.asarray(position, jnp.int32)) if continues(model) else state


def play_episodes(
    asked: Wanted,
    room: int,
    key: Array,
    dynamics: Dynamics,
    agent: Agent,
    state: Any,
    first: Array,
    count: Array | None,
) -> tuple[Any, dict[str, Array]]:
    """The loop of both `run` and `sweep`: the last state, and a record of length `room`."""
    if continues(dynamics.model):
        return _play_path(asked, room, key, dynamics, agent, state, first, count)
    return repeated(partial(_play, key, dynamics, agent, asked), state, first, count, room)


def _play_path(
    asked: Wanted,
    room: int,
    key: Array,
    dynamics: Any,
    agent: Agent,
    state: Any,
    first: Array,
    count: Array | None,
) -> tuple[Any, dict[str, Array]]:
    """With no resets. The loop carries the agent's state and the position."""
    model, truth, (state, position) = dynamics.model, truth_of(dynamics), unlocated(state)
    start = truth.first_state(jax.random.fold_in(key, 0)).astype(jnp.int32)
    carry = state, jnp.where(position == NOWHERE, start, position)

    def keys(step: Array) -> tuple[Array, Array]:
        """The agent's is seldom read, and is then not made."""
        env_key = jax.random.fold_in(key, step)
        return jax.random.fold_in(env_key, 2**32 - 1), env_key

    def prepared(carry: Any, step: Array) -> Any:
        return agent.prepared(keys(step)[0], model, carry[0]), carry[1]

    def play(carry: Any, step: Array) -> tuple[Any, dict[str, Array]]:
        (state, position), (agent_key, env_key) = carry, keys(step)
        plan = agent.plan(agent_key, model, state)
        played = dynamics.rollout(env_key, plan.policy, position)
        record = _record(asked, agent_key, dynamics, agent, state, plan)
        record["regret"] = truth.gap(plan.policy, played)
        return (agent.update(model, state, played), played.states[1]), record

    if agent.is_due(model, state) is None:
        carry, record = repeated(lambda x, n: play(prepared(x, n), n), carry, first, count, room)
    else:
        carry, record = repeated_with_pauses(
            play, lambda x: agent.is_due(model, x[0]), prepared, carry, first, count, room
        )
    return located(*carry), record


def _record(
    asked: Wanted, key: Array, dynamics: Dynamics, agent: Agent, state: Any, plan: Plan
) -> dict[str, Array]:
    record = measure(asked, key, dynamics, agent, state, plan)
    if plan.certificate is not None and agent.certifies:
        record["certificate"] = plan.certificate
    if plan.converged is not None:
        record["converged"] = plan.converged.astype(float)
    return record


def _play(
    key: Array, dynamics: Dynamics, agent: Agent, asked: Wanted, state: Any, episode: Array
) -> tuple[Any, dict[str, Array]]:
    """One episode: the next state, and what to record.

    The environment's randomness depends on the run's key and the episode alone, so all agents
    face the same draws.
    """
    # An environment that draws from the run's key must not meet the draws of play.
    root = jax.random.fold_in(key, 2**32 - 2) if reads_key(dynamics) else key
    agent_key, env_key = jax.random.split(jax.random.fold_in(root, episode))
    new, dynamics = is_new(dynamics, episode), in_episode(dynamics, key, episode)
    model = dynamics.model
    if new is not False:
        renewed = partial(agent.changed, model)
        state = renewed(state) if new is True else jax.lax.cond(new, renewed, lambda x: x, state)
    state = agent.prepared(agent_key, model, state)
    plan = agent.plan(agent_key, model, state)
    trajectory = kept(dynamics.rollout(env_key, plan.policy))  # so a gradient need not plan again
    record = _record(asked, agent_key, dynamics, agent, state, plan)
    state = agent.update(model, state, trajectory)
    record["regret"] = dynamics.regret(plan.policy)
    return state, record


@in_float64
def _optimal_policy(truth: Any, resolution: Array) -> Any:
    return truth.optimal_policy(resolution)


@in_float64
def _policy_value(env: Env, policy: Any) -> Array:
    return env.dynamics().value(policy)


@jax.jit
def _rollout(key: Array, env: Env, policy: Any, *start: Array) -> Trajectory:
    return env.dynamics().rollout(key, policy, *start)


def _run(
    key: Array,
    dynamics: Dynamics,
    agent: Agent,
    state: Any,
    first: Array,
    count: Array | None,
    room: int,
    asked: Wanted,
) -> Run:
    model = in_episode(dynamics, key, first).model
    state, position = unlocated(state)
    state = with_room(agent.begun(model), room) if state is None else agent.entered(model, state)
    state = placed(model, state, position)
    play, widest = partial(play_episodes, asked, room), widest_mapped(model, agent)
    state, record = with_runs_last(play, widest, key, dynamics, agent, state, first, count)
    model = in_episode(dynamics, key, first - 1 + (room if count is None else count)).model
    state, position = unlocated(state)
    return Run(record.pop("regret"), placed(model, agent.left(model, state), position), record)


_compiled = partial(jax.jit, _run, static_argnames=("room", "asked"))
_nested_run, _outermost_run = _compiled(), _compiled(compiler_options=RUN_OPTIONS)
