"""Running an experiment: in memory, or in a folder that it can resume from and share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent
from mnljax.backend import devices
from mnljax.experiments import layout, results, schedule, workers
from mnljax.experiments.experiment import Envs, Experiment
from mnljax.experiments.programs import Programs
from mnljax.experiments.request import Request
from mnljax.experiments.reuse import Judge
from mnljax.tracebacks import with_users_frames_only

if TYPE_CHECKING:
    import xarray as xr


@with_users_frames_only
def sweep(
    envs: Envs,
    agents: Agent | Mapping[str, Agent],
    seeds: int | Sequence[int],
    episodes: int,
    *,
    diagnostics: bool | Iterable[str] = False,
    key: Array | None = None,
    batch_size: int | None = None,
    digits: int | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Run every agent on every instance with every seed, on all cores or on all local GPUs.

    Args:
        envs: an environment; a list of instances of one problem; or a dict of either, by label.
            They may differ in shape.
        agents: agents by label, or one agent. `grid` makes such dicts.
        seeds: how many seeds, counted from 0, or the seeds themselves.
        episodes: the length of each run.
        diagnostics: True to record all (docs/sweeps.md), or the names of some.
        key: the root of all randomness; `jax.random.key(0)` by default.
        batch_size: how many runs advance together; by default it suits the device.
        digits: record the episodes that have at most this many significant digits, and the last.
            By default 4, which is every episode to 10,000, or fewer in a very large sweep.
        out: a folder for checkpoints and `results.nc`. A sweep plays only the runs that it does
            not hold, with the code and the problem as they are now.
        progress: whether to say on standard error what is happening, and the time left.

    Returns:
        `regret` and `cumulative_regret` by agent, instance, seed and episode, with the constants
        that each agent used (docs/sweeps.md).
    """
    options: dict[str, Any] = {"key": key, "batch_size": batch_size, "digits": digits}
    experiment = Experiment(envs, agents, seeds, episodes, diagnostics=diagnostics, **options)
    found = run_experiment(experiment, out, progress=progress)
    if found is None:
        raise ValueError(f"{out} lacks the other processes' runs; it must be a folder they share")
    return found


@with_users_frames_only
def run_experiment(
    experiment: Experiment,
    out: str | Path | None = None,
    *,
    shard: tuple[int, int] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> "xr.Dataset | None":
    """The experiment's results, or None if other shards have yet to finish.

    `shard=(I, N)` does one of N parts, counted from 0 or from 1. Under `jax.distributed` each
    process is a shard, and waits for the others. `overwrite` discards the folder's saved work.
    """
    together = shard is None and jax.process_count() > 1
    number, of = (jax.process_index(), jax.process_count()) if shard is None else shard
    of = validation.count("the number of shards", of)
    part = layout.Shard(validation.count("shard", number, least=0, most=of) % of, of)
    if of > 1 and (out is None or overwrite):
        raise ValueError("shards need one `out` folder that they share, and cannot overwrite it")
    with jax.enable_x64(experiment.dtype == "float64"):
        if out is None:
            found: xr.Dataset | None = _in_memory(experiment, progress)
        else:
            from mnljax.experiments.folder import Folder

            found = Folder(experiment, Path(out), part).run(together, overwrite, progress)
    if found is not None:
        results.warn_of_failures(found)
    return found


def _in_memory(experiment: Experiment, progress: bool) -> "xr.Dataset":
    programs = Programs(experiment, fresh=False)
    request, threads = Request.of(programs), devices.workers(devices.local_devices())
    judge = Judge(request, programs)
    todo = schedule.jobs(judge, [], np.ones(request.shape, bool), threads)
    threads, tables = schedule.fitting_threads(experiment, todo, threads), results.Tables(request)
    workers.play_jobs(judge, todo, threads, None, tables, progress)
    return tables.dataset()
