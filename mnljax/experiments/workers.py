"""Playing tiles on a pool of threads. XLA releases the GIL, so each keeps a core or a GPU busy."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple

import jax

from mnljax.agents import Agent
from mnljax.experiments import tiles
from mnljax.experiments.checkpoints import Checkpoints, Saved
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Tile
from mnljax.experiments.recording import Sums

CHECKPOINT_SECONDS = 4.0
# How long a stop waits for threads to save. One that is compiling has nothing to save.
_STOPPING_SECONDS = 3.0


class Job(NamedTuple):
    fingerprint: str
    agent: Agent
    tile: Tile
    saved: Saved | None = None


def platform(device: Any) -> dict[str, str]:
    return {"device": device.device_kind, "jax_version": jax.__version__}


def play_jobs(
    experiment: Experiment,
    jobs: Sequence[Job],
    threads: Sequence[Any],
    checkpoints: Checkpoints | None,
    finished: Callable[[Job, Sums], None],
    report: Callable[[int], None],
) -> None:
    """Play each tile to the last episode. An error or Ctrl-C stops all at the end of a chunk."""
    stop, starting = threading.Event(), threading.Lock()
    waiting, prepared = iter(jobs), dict[Any, Any]()

    def start(job: Job, device: Any) -> tuple[Callable, Any]:
        tile, agent = job.tile, tiles.side_by_side([job.agent])
        if prepared.get(device, [None])[0] != tile.sources:
            prepared.pop(device, None)
            instances = tiles.side_by_side([experiment.envs[i] for i in tile.sources])
            prepared[device] = tile.sources, tiles.prepare(instances)
        dynamics, lanes = prepared[device][1], map(tile.lanes, (tile.instances, tile.seeds))
        keys, state = tiles.begin(experiment.key, *lanes, dynamics, agent)
        play_more = partial(tiles.advance, keys, dynamics, agent, experiment.asked)
        play_more(state, 0, 0)
        return play_more, state

    def play(job: Job, device: Any, play_more: Callable, first: Any) -> None:
        sums, saved_at = Sums(experiment.ends, len(job.tile.seeds)), time.monotonic()
        if checkpoints and job.saved:
            sums, first = checkpoints.restore(job.saved, first)
        for state, record in tiles.chunks(play_more, first, sums.done, experiment.episodes):
            sums.add({name: rows[:, : sums.runs] for name, rows in record.items()})
            report(record["regret"][:, : sums.runs].size)
            leaving = stop.is_set() or sums.done == experiment.episodes
            if checkpoints and (leaving or time.monotonic() > saved_at + CHECKPOINT_SECONDS):
                checkpoints.save(job.fingerprint, job.tile, sums, state, platform(device))
                saved_at = time.monotonic()
            if leaving:
                break
        if sums.done == experiment.episodes:
            finished(job, sums)

    def work(device: Any) -> None:
        # JAX's settings belong to a thread, so the caller's are set again here.
        with jax.enable_x64(experiment.dtype == "float64"), jax.default_device(device):
            while True:
                with starting:  # threads that met a new shape together would each compile it
                    job = None if stop.is_set() else next(waiting, None)
                    if job is None:
                        return
                    started = start(job, device)
                if not stop.is_set():
                    play(job, device, *started)

    pool, futures = ThreadPoolExecutor(len(threads)), list[Future]()
    try:
        futures.extend(pool.submit(work, device) for device in threads)
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    finally:
        stop.set()
        wait(futures, _STOPPING_SECONDS)
        pool.shutdown(wait=False)
