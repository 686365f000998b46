"""How a sweep's runs are divided among processes, devices and tiles."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax import memory
from mnljax.agents import Agent
from mnljax.envs import Env
from mnljax.kernels.runs import VECTOR, even_width
from mnljax.tiling import cores, tile_bytes, widest_tile


class Tile(NamedTuple):
    """Runs that advance together. Lanes beyond them repeat the last, only to fill the width."""

    instances: np.ndarray  # [runs], positions in the list of environments
    seeds: np.ndarray  # [runs]
    width: int
    shared: bool  # whether the runs are of one instance, and read one copy of its tables

    def lanes(self, runs: np.ndarray) -> np.ndarray:
        return np.pad(runs, (0, self.width - len(runs)), mode="edge")

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple((self.instances[:1] if self.shared else self.lanes(self.instances)).tolist())


class Shard(NamedTuple):
    """Part `number` of every agent's runs, which are divided evenly into `of` parts."""

    number: int = 0
    of: int = 1

    def owns(self, instances: int, seeds: int) -> np.ndarray:
        """[instances, seeds] booleans."""
        runs = instances * seeds
        return (np.arange(runs) * self.of // runs == self.number).reshape(instances, seeds)


def local_devices() -> list[Any]:
    """All of this process's, unless the user has chosen a default device."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def workers(devices: Sequence[Any]) -> list[Any]:
    """The device of each thread. One thread per core keeps a CPU busy; one feeds an accelerator."""
    if devices[0].platform != "cpu":
        return list(devices)
    return [devices[i % len(devices)] for i in range(max(cores(), len(devices)))]


def tiles(
    envs: Sequence[Env],
    agent: Agent,
    seeds: np.ndarray,
    missing: np.ndarray,
    threads: Sequence[Any],
    width: int | None = None,
    shards: int = 1,
) -> Iterator[Tile]:
    """Tiles for the runs that are true in `missing`, which is [instances, seeds].

    Their shape depends on the whole sweep and not on what is missing, so a resumed run rounds as
    an uninterrupted one does. A given `width` also makes it the same for any number of shards.
    """
    by_shape = defaultdict(list)
    for position, env in enumerate(envs):
        leaves, structure = jax.tree.flatten(env)
        by_shape[structure, tuple(leaf.shape for leaf in leaves)].append(position)
    for group in by_shape.values():
        runs, on_cpu = len(group) * len(seeds), threads[0].platform == "cpu"
        if width:
            wide = min(width, runs)
        else:
            wide = _width(
                envs[group[0]], agent, math.ceil(runs / shards / len(threads)), threads[0]
            )
            # Runs of one instance share its tables, which is worth narrower tiles and idle lanes.
            while on_cpu and wide > VECTOR and len(group) > 1 and len(seeds) >= 8:
                if _padded(len(seeds), wide) <= 1.5 * len(seeds):
                    break
                wide -= VECTOR
        shared = len(group) == 1 or _padded(len(seeds), wide) <= 2 * len(seeds)
        for members in np.array(group)[:, None] if shared else [np.array(group)]:
            rows, columns = np.nonzero(missing[members])
            for start in range(0, len(rows), wide):
                part = slice(start, start + wide)
                yield Tile(members[rows[part]], seeds[columns[part]], wide, shared)


def device_bytes(device: Any) -> int:
    return memory.available() if device.platform == "cpu" else device.memory_stats()["bytes_limit"]


def _padded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _width(env: Env, agent: Agent, runs: int, device: Any) -> int:
    """For a thread that has `runs` to play."""
    if device.platform == "cpu":
        return even_width(runs, widest_tile(env.model, agent))
    fitting = max(device_bytes(device) // 2 // tile_bytes(env.model, agent, 1), 1)
    return math.ceil(runs / math.ceil(runs / fitting))
