"""What is left of a sweep for this process to do, and whether that fits."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from mnljax import memory
from mnljax.experiments import layout
from mnljax.experiments.checkpoints import Saved
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.workers import Job
from mnljax.tiling import tile_bytes


def jobs(
    experiment: Experiment, saved: Sequence[Saved], shard: layout.Shard, threads: Sequence[Any]
) -> list[Job]:
    """Unfinished tiles, each for the shard that owns its first run, then the runs in no tile."""
    envs, seeds, found = experiment.envs, experiment.seeds, []
    own = shard.owns(len(envs), len(seeds))
    agents = {experiment.fingerprints[label]: x for label, x in experiment.agents.items()}
    for fingerprint, agent in agents.items():
        missing = own.copy()
        for one in (one for one in saved if one.agent == fingerprint):
            columns = experiment.columns(one.tile.seeds)
            missing[one.tile.instances, columns] = False
            if one.done < experiment.episodes and own[one.tile.instances[0], columns[0]]:
                found.append(Job(fingerprint, agent, one.tile, one))
        new = layout.tiles(envs, agent, seeds, missing, threads, experiment.batch_size, shard.of)
        found += [Job(fingerprint, agent, tile) for tile in new]
    return found


def episodes_left(experiment: Experiment, todo: Sequence[Job]) -> int:
    return sum(
        len(job.tile.seeds) * (experiment.episodes - (job.saved.done if job.saved else 0))
        for job in todo
    )


def fitting_threads(experiment: Experiment, todo: Sequence[Job], threads: list[Any]) -> list[Any]:
    """As many of the threads as memory allows, or a `ValueError` if not even one fits."""
    kinds = {(job.fingerprint, job.tile.instances[0], job.tile.width): job for job in todo}.values()
    needs = (
        tile_bytes(experiment.envs[j.tile.instances[0]].model, j.agent, j.tile.width) for j in kinds
    )
    need, left = max(needs, default=1), layout.device_bytes(threads[0])
    fix = "use a smaller problem or batch_size, or more memory"
    if threads[0].platform != "cpu":
        memory.require("one batch of runs", need, fix, left)
        return threads
    memory.require("one batch of runs and the results", need + experiment.result_bytes, fix, left)
    return threads[: (left - experiment.result_bytes) // need]


def require_disk(experiment: Experiment, todo: Sequence[Job], folder: Path) -> None:
    """The results, the sums behind them, the agents' states and the instances."""
    needed = experiment.result_bytes + sum(map(_size, experiment.envs))
    states: dict[tuple[str, int], int] = {}
    for job in (job for job in todo if not job.saved):
        model = experiment.envs[job.tile.instances[0]].model
        kind = job.fingerprint, model.run_size
        if kind not in states:
            states[kind] = _size(jax.eval_shape(job.agent.init, model))
        needed += job.tile.width * (states[kind] + 8 * len(experiment.ends) * experiment.variables)
    fix = "free some space, or record fewer episodes with a lower `digits`"
    free = shutil.disk_usage(folder).free
    memory.require(f"the files in {folder}", needed, fix, free)


def _size(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
