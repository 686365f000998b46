"""How a sweep's runs are divided among processes, devices and tiles."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.agents import Agent
from mnljax.backend.devices import VECTOR, device_bytes, even_width
from mnljax.backend.target import takes_gpu_form
from mnljax.envs import Env
from mnljax.experiments.experiment import Experiment
from mnljax.pytree import host_array
from mnljax.tiling import tile_bytes, widest_tile

# A `batch_size` up to this is kept however few the runs are, so that they round alike.
_ALWAYS_FILLED = 128
# For a device whose allocator does not tell. The smallest cards in use have twice as much.
_UNKNOWN_DEVICE_BYTES = 2**32


class Form(NamedTuple):
    """What a tile's program depends on, beside the kind of agent and the shape of instance."""

    width: int
    shared: bool  # whether the runs are of one instance, and read one copy of its tables
    varying: tuple[int, ...]  # the agent's leaves of which each run has its own
    gpu: bool  # whether it is in the form for a GPU, which any device can run

    @classmethod
    def of(cls, width: int, shared: bool, varying: Iterable[int], gpu: bool) -> Form:
        return cls(width, shared, tuple(varying), gpu)


class Tile(NamedTuple):
    """Runs that advance together. Lanes beyond them repeat the last, only to fill the width."""

    agents: np.ndarray  # [runs], positions among the experiment's agents
    instances: np.ndarray  # [runs], among its instances
    columns: np.ndarray  # [runs], among its seeds
    form: Form

    @property
    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An index into [agent, instance, seed] arrays."""
        return self.agents, self.instances, self.columns

    @property
    def size(self) -> int:
        return len(self.columns)

    def only(self, chosen: np.ndarray | slice) -> Tile:
        return Tile(self.agents[chosen], self.instances[chosen], self.columns[chosen], self.form)

    def lanes(self, runs: np.ndarray) -> np.ndarray:
        return np.pad(runs, (0, self.form.width - len(runs)), mode="edge")

    @property
    def sources(self) -> tuple[int, ...]:
        positions = self.instances[:1] if self.form.shared else self.lanes(self.instances)
        return tuple(positions.tolist())


class Shard(NamedTuple):
    """Part `number` of the runs of every kind of agent, which are divided evenly into `of`."""

    number: int = 0
    of: int = 1

    def owns(self, experiment: Experiment) -> np.ndarray:
        """[agent, instance, seed] booleans."""
        sizes = len(experiment.envs), len(experiment.seeds)
        own = np.zeros((len(experiment.agents), *sizes), bool)
        for rows in _groups(experiment.kinds):
            runs = len(rows) * math.prod(sizes)
            part = np.arange(runs) * self.of // runs == self.number
            own[rows] = part.reshape(sizes[0], len(rows), sizes[1]).swapaxes(0, 1)
        return own


def tiles(
    experiment: Experiment, missing: np.ndarray, threads: Sequence[Any], shards: int = 1
) -> Iterator[Tile]:
    """Tiles for the runs that are true in `missing`, which is [agent, instance, seed].

    Their form depends on the whole sweep and not on what is missing, so a resumed run rounds as
    an uninterrupted one does. A given `batch_size` also makes it the same for any number of shards.
    """
    for rows, positions in product(_groups(experiment.kinds), _groups(experiment.shapes)):
        if not missing[np.ix_(rows, positions)].any():
            continue
        form, mixed = _form(experiment, rows, positions, threads, shards)
        for some_positions, some_rows in product(
            positions[:, None] if form.shared else [positions], [rows] if mixed else rows[:, None]
        ):
            instances, agents, columns = missing[some_rows, some_positions[:, None]].nonzero()
            runs = Tile(some_rows[agents], some_positions[instances], columns, form)
            for start in range(0, len(columns), form.width):
                yield runs.only(slice(start, start + form.width))


def _groups(numbers: Sequence[int]) -> list[np.ndarray]:
    """The positions of each of 0, 1, 2 and so on."""
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])


def _form(
    experiment: Experiment,
    rows: np.ndarray,
    positions: np.ndarray,
    threads: Sequence[Any],
    shards: int,
) -> tuple[Form, bool]:
    """The form of these agents' tiles on these instances, and whether settings share them."""
    env, agent = experiment.envs[positions[0]], experiment.settings[rows[0]]
    varying = _varying([experiment.settings[row] for row in rows])
    # Copying something as large as a network's weights for each run would cost more than it saves.
    settings = len(rows) if sum(varying.values()) <= env.model.run_size else 1
    each = settings * len(experiment.seeds)  # the runs of an instance that may share a tile
    runs = each * len(positions)
    if experiment.batch_size:
        width = min(experiment.batch_size, _padded(runs, _ALWAYS_FILLED))
    else:
        for_one_thread = math.ceil(runs / shards / len(threads))
        width = _width(env, agent, bool(experiment.asked), for_one_thread, threads[0])
        # Runs of one instance share its tables, which is worth narrower tiles and idle lanes.
        while threads[0].platform == "cpu" and width > VECTOR and len(positions) > 1 and each >= 8:
            if _padded(each, width) <= 1.5 * each:
                break
            width -= VECTOR
    shared = len(positions) == 1 or _padded(each, width) <= 2 * each
    gpu = takes_gpu_form(threads[0].platform)
    together = each if shared else runs
    mixed = _padded(together, width) < settings * _padded(together // settings, width)
    return Form.of(width, shared, varying if mixed else (), gpu), mixed


def _varying(settings: Sequence[Agent]) -> dict[int, int]:
    """The size of each leaf in which they differ, by its number."""
    columns = zip(*map(jax.tree.leaves, settings), strict=True)
    return {
        number: leaves[0].size
        for number, leaves in enumerate(columns)
        if len({host_array(leaf).tobytes() for leaf in leaves}) > 1
    }


def _padded(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _width(env: Env, agent: Agent, diagnostics: bool, runs: int, device: Any) -> int:
    """For a thread that has `runs` to play."""
    if device.platform == "cpu":
        return even_width(runs, widest_tile(env.model, agent))
    # The estimate is generous. A tile that the compiler finds too large is narrowed later.
    room = device_bytes(device) or _UNKNOWN_DEVICE_BYTES
    fitting = max(room // tile_bytes(env.model, agent, 1, diagnostics), 1)
    return math.ceil(runs / math.ceil(runs / fitting))
