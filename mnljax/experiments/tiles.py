"""A tile: runs of one kind of agent that advance together, along the last axis of every array."""

import time
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax.agents import Agent
from mnljax.backend.lanes import over_last_axis, side_by_side
from mnljax.diagnostics import Wanted
from mnljax.envs import Dynamics, Env, in_episode
from mnljax.experiments.recording import Sums, Thinning
from mnljax.kernels.rows import with_room
from mnljax.models import Model
from mnljax.pytree import is_key
from mnljax.simulation import placed, play_episodes
from mnljax.tiling import MOST_CHUNK_EPISODES

# A chunk of episodes is one call, of about this long, between which a sweep reports and can stop.
CHUNK_SECONDS = 0.25


def run_key(key: Array, instance: int | Array, seed: int | Array) -> Array:
    """The key of one run of a sweep. With it, `run` repeats that run."""
    if "rbg" in str(key.dtype):  # under `vmap`, those generators draw for all from the first key
        key = jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"), impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, instance), seed)


def stacked(trees: Sequence[Any], varying: Container[int] | None = None) -> Any:
    """Pytrees of one shape as one, with a last axis over them. Integers stay integers.

    If the numbers of the `varying` leaves are given, the others keep one copy.
    """

    def joined(number: int, leaves: Sequence[Any]) -> Any:
        kept = leaves if varying is None or number in varying else leaves[:1]
        return (jnp if is_key(leaves[0]) else np).stack(kept, axis=-1)

    columns = zip(*map(jax.tree.leaves, trees), strict=True)
    leaves = jax.device_put(list(starmap(joined, enumerate(columns))))
    return jax.tree.unflatten(jax.tree.structure(trees[0]), leaves)


def facts(env: Env) -> dict[str, Any]:
    return {"optimal_value": env.dynamics().optimal_value, "bound": env.bound} | env.model.facts()


def constants(agent: Agent, model: Model, episode: Array) -> dict[str, Array]:
    return agent.constants(model, episode)


def prepare(env: Env) -> Dynamics:
    return over_last_axis(lambda one: one.dynamics())(env)


def begin(
    key: Array, instances: Array, seeds: Array, dynamics: Dynamics, agent: Agent
) -> tuple[Array, Any]:
    """The runs' keys and first states."""

    def first(instance: Array, seed: Array, dynamics: Dynamics, agent: Agent) -> tuple[Array, Any]:
        own = run_key(key, instance, seed)
        model = in_episode(dynamics, own, 1).model
        return own, placed(model, agent.begun(model))

    # The cast drops weak types, with which `advance` would compile again for its second call.
    found = over_last_axis(first)(instances, seeds, dynamics, agent)
    return jax.tree.map(lambda x: x.astype(x.dtype), found)


def begin_with_room(episodes: int, *arguments: Any) -> tuple[Array, Any]:
    """`begin`, for an agent that keeps every episode."""
    keys, state = begin(*arguments)
    return keys, with_room(state, episodes)


def advance(
    asked: Wanted,
    gpu: bool,
    keys: Array,
    dynamics: Dynamics,
    agent: Agent,
    state: Any,
    done: Array,
    count: Array,
) -> tuple[Any, dict[str, Array]]:
    """Play `count` more episodes. The count is a value, so one program serves every length."""
    one_run = partial(play_episodes, asked, MOST_CHUNK_EPISODES, first=done + 1, count=count)
    return side_by_side(one_run, gpu)(keys, dynamics, agent, state)


def chunks(
    play_more: Callable, state: Any, sums: Sums, width: int, ahead: bool
) -> Iterator[tuple[Any, int]]:
    """Play a tile to the end. Each chunk goes into `sums`, and yields its state and its length.

    If `ahead`, the device has the next chunk to play while the host deals with this one. Only the
    time from a chunk's start to its end is counted, since summing it may have to compile.
    """
    thinned, episodes = Thinning(sums, width), int(sums.ends[-1])

    def begun(state: Any, count: int) -> tuple[float, int, Any]:
        length = min(count, episodes - thinned.done)
        return time.perf_counter(), length, play_more(state, thinned.done, length)

    playing, count = None, 1
    while sums.done < episodes:
        clock, length, played = playing or begun(state, count)
        state, record = jax.block_until_ready(played)
        took = time.perf_counter() - clock
        count = int(np.clip(CHUNK_SECONDS * length / max(took, 1e-9), 1, MOST_CHUNK_EPISODES))
        rows, ends = thinned(record, length)
        playing = begun(state, count) if ahead and thinned.done < episodes else None
        sums.spend(took / width, ends)
        sums.fill({name: np.asarray(x)[: len(ends)] for name, x in rows.items()}, ends)
        yield state, length
