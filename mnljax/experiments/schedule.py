"""What is left of a sweep for this process to do, and whether that fits."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mnljax import memory
from mnljax.backend import devices
from mnljax.experiments import layout
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.jobs import Job
from mnljax.experiments.reuse import Judge, Source
from mnljax.kernels.rows import stores
from mnljax.pytree import size_of
from mnljax.tiling import tile_bytes

# So many programs begin before any goes on. They compile side by side, and are timed early.
_PROGRAMS_AT_ONCE = 8


def jobs(
    judge: Judge,
    resumed: Sequence[Source],
    missing: np.ndarray,
    threads: Sequence[Any],
    shards: int = 1,
) -> list[Job]:
    """The unfinished tiles, and new ones for the runs that are true in `missing`."""
    found = [Job.of(judge, source.tile, source) for source in resumed]
    new = layout.tiles(judge.programs.experiment, missing, threads, shards)
    found += (Job.of(judge, tile) for tile in new)
    numbers: dict[Any, int] = {}
    met = Counter[Any]()

    def turn(job: Job) -> tuple[int, bool]:
        met[job.programs] += 1
        number = numbers.setdefault(job.programs, len(numbers))
        return number // _PROGRAMS_AT_ONCE, met[job.programs] > 1

    return sorted(found, key=turn)


def fitting_threads(experiment: Experiment, todo: Sequence[Job], threads: list[Any]) -> list[Any]:
    """As many of the threads as memory allows, or a `ValueError` if not even one fits."""
    needs = (
        tile_bytes(
            experiment.envs[tile.instances[0]].model,
            experiment.settings[tile.agents[0]],
            tile.form.width,
            bool(experiment.asked),
        )
        + 3 * size_of(stores(programs and programs.advance.returns))
        for programs, tile in {job.programs: job.tile for job in todo}.items()
    )
    need, left = max(needs, default=1), devices.device_bytes(threads[0])
    fix = "use a smaller problem or batch_size, or more memory"
    if left is None or threads[0].platform != "cpu":  # there the compiler is asked, tile by tile
        return threads
    memory.require("one batch of runs and the results", need + experiment.result_bytes, fix, left)
    return threads[: (left - experiment.result_bytes) // need]


def require_disk(experiment: Experiment, todo: Sequence[Job], folder: Path) -> None:
    """The results, the sums behind them, the agents' states and the instances."""
    needed = experiment.result_bytes + sum(map(size_of, experiment.envs))
    for job in todo:
        sums = 8 * len(experiment.ends) * len(job.programs.advance.returns[1])
        needed += job.tile.size * sums + size_of(job.programs.advance.returns[0])
    usage = shutil.disk_usage(folder)
    if usage.total:  # some network file systems report nothing but zeros
        fix = "free some space, for example with `mnljax prune`, or use a lower `digits`"
        memory.require(f"the files in {folder}", needed, fix, usage.free)
