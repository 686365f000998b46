"""Running an experiment: in memory, or in a folder that it can resume from and share."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent
from mnljax.experiments import layout, results, schedule, storage, version1, workers
from mnljax.experiments.checkpoints import FOLDER, REQUEST, Checkpoints
from mnljax.experiments.experiment import Envs, Experiment

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger("mnljax")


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
        diagnostics: True to record all (docs/diagnostics.md), or the names of some.
        key: the root of all randomness; `jax.random.key(0)` by default.
        batch_size: how many runs advance together; by default it suits the device.
        digits: record the episodes that have at most this many significant digits, and the last.
            By default 4, which is every episode to 10,000, or fewer in a very large sweep.
        out: a folder for checkpoints and `results.nc`. The same call resumes from it, and one with
            more seeds, episodes, agents or instances computes only what is missing.
        progress: whether to show a progress bar when standard error is a terminal.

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
            return _in_memory(experiment, progress).dataset()
        return _in_folder(experiment, Path(out), part, together, overwrite, progress)


def _in_memory(experiment: Experiment, progress: bool) -> results.Tables:
    threads = layout.workers(layout.local_devices())
    todo = schedule.jobs(experiment, [], layout.Shard(), threads)
    threads = schedule.fitting_threads(experiment, todo, threads)
    tables = results.Tables(experiment)
    with _progress_bar(schedule.episodes_left(experiment, todo), progress) as report:
        workers.play_jobs(experiment, todo, threads, None, tables, report)
    return tables


def _in_folder(
    experiment: Experiment,
    out: Path,
    shard: layout.Shard,
    together: bool,
    overwrite: bool,
    progress: bool,
) -> "xr.Dataset | None":
    from mnljax.experiments.locks import Locks

    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; pass a folder")
    if not overwrite:
        version1.refuse_to_resume(out / FOLDER)
    checkpoints = Checkpoints(out / FOLDER, experiment)
    locks = Locks(checkpoints.folder / "locks", shard)
    threads = layout.workers(layout.local_devices())
    try:
        with locks.entering() as alone:
            saved = [] if overwrite else checkpoints.survey()
            if not saved and not overwrite and (out / results.FILE).exists():
                raise ValueError(
                    f"{out / results.FILE} already exists, with no checkpoints to go on from; "
                    "use another folder, or ask to overwrite it"
                )
            todo = schedule.jobs(experiment, saved, shard, threads)
            threads = schedule.fitting_threads(experiment, todo, threads)
            schedule.require_disk(experiment, todo, out)
            if alone and not saved:
                checkpoints.clear()
            checkpoints.keep_instances()
            checkpoints.keep_request(alone)
            leftovers = *out.glob(storage.PARTIAL), *checkpoints.folder.rglob(storage.PARTIAL)
            for partial in leftovers if alone else ():
                partial.unlink()
        tables, left = results.Tables(experiment), schedule.episodes_left(experiment, todo)
        if saved:
            log.info("Resuming from %s, with %s episodes left to play", out, f"{left:,}")
        with _progress_bar(left, progress) as report:
            workers.play_jobs(experiment, todo, threads, checkpoints, tables, report)
        if together:
            locks.wait_for_others()
        played = {checkpoints.path(job.fingerprint, job.tile) for job in todo}
        return _merge(checkpoints, tables, played, out / results.FILE)
    finally:
        locks.own.release()


def _merge(
    checkpoints: Checkpoints, tables: results.Tables, played: set[Path], path: Path
) -> "xr.Dataset | None":
    """Add the tiles of other processes, earlier or elsewhere, and write the results if whole."""
    for saved, arrays in map(checkpoints.read, sorted(set(checkpoints.files()) - played)):
        if saved.done == checkpoints.experiment.episodes:
            tables.fill(saved.agent, saved.tile, checkpoints.sums(arrays), saved.platform)
    if not tables.widths.all():
        return None
    found = tables.dataset()
    results.write_results(found, path)
    (checkpoints.folder / REQUEST).unlink(missing_ok=True)
    return found


@contextmanager
def _progress_bar(episodes: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (wanted and console.is_terminal)
    ) as bar:
        task = bar.add_task("Sweeping", total=episodes)
        yield lambda played: bar.advance(task, played)
