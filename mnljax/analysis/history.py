"""How an agent's estimate of θ develops."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.agents.epochs import unlocated
from mnljax.envs import in_episode
from mnljax.envs.protocols import Env
from mnljax.models import Trajectory
from mnljax.models.labels import coefficient_names, labels_of
from mnljax.offline.replaying import checked_log, replay
from mnljax.simulation import run

if TYPE_CHECKING:
    import xarray as xr


def estimate_history(
    agent: Agent,
    problem: Any,
    episodes: int | Trajectory,
    *,
    key: Array | None = None,
    points: int = 100,
) -> "xr.Dataset":
    """An agent's `estimate` and `standard_error` by episode and coefficient, for `plot.estimates`.

    Args:
        problem: an environment, or for a log a model. One that knows its θ adds the `truth`.
        episodes: how many to play, as `run` does with this `key`; or a log to replay.
        points: at most how many evenly spaced episodes to record, beside episode 0.
    """
    import xarray as xr

    agent, points = as_agent("agent", agent), validation.count("points", points)
    key = jax.random.key(0) if key is None else validation.random_key(key)
    rows = []
    for done, now, state in _states(agent, problem, episodes, key, points):
        model, own = getattr(now, "model", now), unlocated(state)[0]
        estimate = agent.estimate(model, own)
        rows.append((done, estimate, agent.standard_errors(model, own), _truth(now)))
    ends, estimates, errors, truths = zip(*jax.device_get(rows), strict=True)
    tables = {"estimate": estimates, "standard_error": errors}
    tables |= {} if truths[0] is None else {"truth": truths}
    names = list(map(str, coefficient_names(labels_of(model).features, estimate.shape[-1])))
    if estimate.ndim == 2:
        names = [f"{name}, stage {stage}" for stage in range(len(estimate)) for name in names]
    return xr.Dataset(
        {
            k: (("episode", "coefficient"), np.reshape(x, (len(ends), -1)))
            for k, x in tables.items()
        },
        {"episode": list(ends), "coefficient": names},
    )


def _states(agent: Agent, problem: Any, episodes: Any, key: Array, points: int) -> Iterator[Any]:
    """How many episodes have passed, the problem in the last of them, and the agent's state."""
    is_log = isinstance(episodes, Trajectory)
    if not (is_log or isinstance(problem, Env)):
        raise ValueError("a model cannot be played; pass an environment, or a log as episodes")
    now = in_episode(problem, key, 1)
    model = getattr(now, "model", now)
    log = checked_log(agent, model, episodes) if is_log else None
    count = len(log.actions) if log else validation.count("episodes", episodes)
    state, length = agent.init(model), math.ceil(count / points)
    yield 0, now, state
    for start in range(0, count, length):
        stop = min(start + length, count)
        if log:
            state = replay(agent, model, _between(log, start, stop), state=state).state
        else:
            state = run(
                key, problem, agent, stop - start, state=state, first_episode=start + 1
            ).state
            now = in_episode(problem, key, stop)
        yield stop, now, state


def _between(log: Trajectory, start: int, stop: int) -> Trajectory:
    return jax.tree.map(lambda column: column[start:stop], log)


def _truth(env: Any) -> Any:
    """A wrong model has none."""
    theta, parameter = getattr(env, "theta", None), getattr(env, "parameter", None)
    return env.model.unpack(parameter) if theta is None and parameter is not None else theta
