"""How a sweep's runs are divided into tiles."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.agents import Agent
from mnljax.envs import Env

# A CPU tile is as wide as keeps one stage's tables in a core's own cache.
_CACHED_NUMBERS = 2**15
_NARROWEST_CPU_TILE, _WIDEST_CPU_TILE = 16, 128
_CPU_TILE_BYTES = 2**29


class Tile(NamedTuple):
    """Runs that advance together. Those after the first `used` only fill the width."""

    instances: np.ndarray  # [width], positions in the list of environments
    seeds: np.ndarray  # [width], positions in the list of seeds
    used: int
    sources: tuple[int, ...]  # one instance that all runs share, or one for each run


def workers(device: Any) -> int:
    """One thread per core keeps a CPU busy; one thread feeds an accelerator."""
    if device.platform != "cpu":
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tiles(
    envs: Sequence[Env], agent: Agent, seeds: int, device: Any, width: int | None
) -> Iterator[Tile]:
    """Every instance with every seed. Instances of one shape get tiles of one shape."""
    by_shape = defaultdict(list)
    for position, env in enumerate(envs):
        leaves, structure = jax.tree.flatten(env)
        by_shape[structure, tuple(leaf.shape for leaf in leaves)].append(position)
    for group in by_shape.values():
        runs = len(group) * seeds
        wide = min(width, runs) if width else _width(envs[group[0]], agent, runs, device)
        # Runs of one instance share its tables, which is worth some idle lanes.
        shared = len(group) == 1 or _padded(seeds, wide) <= 1.5 * seeds
        for members in [[position] for position in group] if shared else [group]:
            instances = np.repeat(members, seeds)
            for start in range(0, len(instances), wide):
                used = min(wide, len(instances) - start)
                lanes = start + np.minimum(np.arange(wide), used - 1)
                sources = members if shared else instances[lanes].tolist()
                yield Tile(instances[lanes], lanes % seeds, used, tuple(sources))


def _padded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _bytes_per_run(env: Env, agent: Agent) -> int:
    return env.parameter.dtype.itemsize * (env.model.run_size + agent.working_size(env.model))


def _width(env: Env, agent: Agent, runs: int, device: Any) -> int:
    if device.platform != "cpu":
        fitting = max(device.memory_stats()["bytes_limit"] // 2 // _bytes_per_run(env, agent), 1)
        return math.ceil(runs / math.ceil(runs / fitting))
    if agent.vectorises_alone(env.model):
        return 1
    cached = _CACHED_NUMBERS // env.model.stage_size
    width = min(
        int(np.clip(cached, _NARROWEST_CPU_TILE, _WIDEST_CPU_TILE)),
        _CPU_TILE_BYTES // _bytes_per_run(env, agent),
        math.ceil(runs / workers(device)),
    )
    # With too few runs to fill a vector, each runs alone and XLA vectorises over its states.
    if width < _NARROWEST_CPU_TILE // 2:
        return 1
    return max(2 ** int(math.log2(width)), _NARROWEST_CPU_TILE)
