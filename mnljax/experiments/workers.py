"""Playing tiles on a pool of threads. XLA releases the GIL, so each keeps a core or a GPU busy."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, NamedTuple

import jax

from mnljax import memory
from mnljax.agents import Agent
from mnljax.experiments import tiles
from mnljax.experiments.checkpoints import Checkpoints, Saved
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Tile
from mnljax.experiments.recording import Sums
from mnljax.experiments.results import Tables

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


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (it loads the LAPACK that JAX calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def play_jobs(
    experiment: Experiment,
    jobs: Sequence[Job],
    threads: Sequence[Any],
    checkpoints: Checkpoints | None,
    tables: Tables,
    report: Callable[[int], None],
) -> None:
    """Play each tile to the last episode. An error or Ctrl-C stops all at the end of a chunk."""
    stop, starting = threading.Event(), threading.Lock()
    waiting, prepared, met = iter(jobs), dict[Any, Any](), set[Any]()

    def start(job: Job, device: Any) -> tuple[Callable, Any]:
        tile, agent = job.tile, tiles.side_by_side([job.agent])
        kind = job.fingerprint, experiment.envs[tile.sources[0]].model.run_size, device
        if kind not in met:
            met.add(kind)
            memory.make_room_for_programs()
        if prepared.get(device, [None])[0] != tile.sources:
            prepared.pop(device, None)
            instances = tiles.side_by_side([experiment.envs[i] for i in tile.sources])
            prepared[device] = tile.sources, tiles.prepare(instances)
        dynamics, lanes = prepared[device][1], map(tile.lanes, (tile.instances, tile.seeds))
        keys, state = tiles.begin(experiment.key, *lanes, dynamics, agent)
        play_more = partial(tiles.advance(tile.width == 1), keys, dynamics, agent, experiment.asked)
        play_more(state, 0, 0)
        return play_more, state

    def play(job: Job, device: Any, play_more: Callable, first: Any) -> Callable[[], None]:
        """Play until the end or a stop. What is left to do then is given back."""
        sums, saved_at = Sums(experiment.ends, len(job.tile.seeds)), time.monotonic()
        if checkpoints and job.saved:
            sums, first = checkpoints.restore(job.saved, first)
        for state, record in tiles.chunks(play_more, first, sums.done, experiment.episodes):
            sums.add({name: rows[:, : sums.runs] for name, rows in record.items()})
            report(record["regret"][:, : sums.runs].size)
            if stop.is_set() or sums.done == experiment.episodes:
                break
            if checkpoints and time.monotonic() > saved_at + CHECKPOINT_SECONDS:
                keep(job, device, sums, state)
                saved_at = time.monotonic()
        return partial(keep, job, device, sums, state)

    def keep(job: Job, device: Any, sums: Sums, state: Any) -> None:
        if checkpoints:
            checkpoints.save(job.fingerprint, job.tile, sums, state, platform(device))
        if sums.done == experiment.episodes:
            tables.fill(job.fingerprint, job.tile, sums, platform(device))

    def work(device: Any) -> None:
        # JAX's settings belong to a thread, so the caller's are set again here.
        x64 = jax.enable_x64(experiment.dtype == "float64")
        # One tile goes to the disk while the next plays.
        with x64, jax.default_device(device), ThreadPoolExecutor(1) as writer:
            writing = writer.submit(lambda: None)
            while True:
                with starting:  # threads that met a new shape together would each compile it
                    job = None if stop.is_set() else next(waiting, None)
                    if job is None:
                        break
                    started = start(job, device)
                if not stop.is_set():
                    rest = play(job, device, *started)
                    writing.result()
                    writing = writer.submit(rest)
            writing.result()

    limit = _blas().limit(limits=1)  # its threads would fight the tiles for the cores
    pool, futures = ThreadPoolExecutor(len(threads)), list[Future]()
    try:
        futures.extend(pool.submit(work, device) for device in threads)
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    finally:
        stop.set()
        wait(futures, _STOPPING_SECONDS)
        pool.shutdown(wait=False)
        limit.restore_original_limits()
