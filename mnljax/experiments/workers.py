"""Playing tiles on a pool of threads. XLA releases the GIL, so each keeps a core or a GPU busy."""

import copy
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import jax

from mnljax import stopping, storage
from mnljax.backend import devices
from mnljax.backend.caching import make_room_for_programs
from mnljax.experiments import tiles
from mnljax.experiments.checkpoints import Checkpoints
from mnljax.experiments.jobs import Job
from mnljax.experiments.layout import Tile
from mnljax.experiments.progress import Progress
from mnljax.experiments.recording import Sums
from mnljax.experiments.results import Tables
from mnljax.experiments.reuse import Judge
from mnljax.pytree import size_of

CHECKPOINT_SECONDS = 4.0
_CHECKPOINT_BYTES = 2**28  # a larger state is saved that much less often
# How long a stop waits for threads to save. One that is compiling has nothing to save.
_STOPPING_SECONDS = 3.0
_WAKING_SECONDS = 0.2  # on Windows, Ctrl-C does not end a wait

log = logging.getLogger("mnljax")


class _TooWideError(MemoryError):
    def __init__(self, parts: int) -> None:
        super().__init__("one run does not fit the device's memory; use a smaller problem")
        self.parts = parts


def play_jobs(
    judge: Judge,
    jobs: Sequence[Job],
    threads: Sequence[Any],
    checkpoints: Checkpoints | None,
    tables: Tables,
    shown: bool,
) -> None:
    """Play each tile to the last episode. An error or Ctrl-C stops all at the end of a chunk."""
    if not jobs:
        return
    experiment, progress = judge.programs.experiment, Progress(len(threads), shown)
    for job in jobs:
        progress.expect(job.programs, job.episodes_left(experiment.episodes))
    crew = _Crew(judge, jobs, checkpoints, tables, progress)
    limit = _blas().limit(limits=1)  # its threads would fight the tiles for the cores
    pool, futures = ThreadPoolExecutor(len(threads)), list[Future]()
    with stopping.deferred() as interrupted:
        try:
            futures.extend(pool.submit(crew.work, device) for device in threads)
            with progress:
                while not interrupted and _still_working(futures):
                    progress.show()
        finally:
            crew.stop.set()
            wait(futures, _STOPPING_SECONDS)
            pool.shutdown(wait=False)
            limit.restore_original_limits()
        if interrupted and checkpoints:
            again = "run the same command again, without --overwrite"
            log.info("Work is saved in %s; to resume, %s.", checkpoints.out, again)


def _still_working(futures: Sequence[Future]) -> bool:
    """Waits a moment, and raises a thread's error."""
    done, running = wait(futures, _WAKING_SECONDS, FIRST_EXCEPTION)
    for future in done:
        future.result()
    return bool(running)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401 (it loads the LAPACK that JAX calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Crew:
    """What the threads share."""

    def __init__(
        self,
        judge: Judge,
        jobs: Sequence[Job],
        checkpoints: Checkpoints | None,
        tables: Tables,
        progress: Progress,
    ) -> None:
        self.judge, self.checkpoints, self.tables = judge, checkpoints, tables
        self.experiment = judge.programs.experiment
        self.progress, self.stop = progress, threading.Event()
        self._waiting, self._met, self._own = iter(jobs), set[Any](), threading.local()
        # JAX's settings belong to a thread, so the caller's are set again in each.
        self._settings = [(x, x.value) for x in (jax.enable_x64, jax.threefry_partitionable)]

    def work(self, device: Any) -> None:
        with ExitStack() as stack:
            for setting, value in [*self._settings, (jax.default_device, device)]:
                stack.enter_context(setting(value))
            # What has been played goes to the disk while more plays.
            writer = stack.enter_context(ThreadPoolExecutor(1))
            self._own.writer, self._own.writing = writer, writer.submit(lambda: None)
            self._own.prepared = {}
            self._own.platform = {"device": device.device_kind, "jax_version": jax.__version__}
            for job in self._waiting:
                self._fitted(job, device)
            self.progress.rest()
            self._own.writing.result()

    def _fitted(self, job: Job, device: Any) -> None:
        """Play the job, in narrower tiles if the device turns out to have no room for it."""
        if self.stop.is_set():
            return
        try:
            self._play(job, *self._start(job, device))
            return
        except (_TooWideError, jax.errors.JaxRuntimeError) as error:
            too_wide = isinstance(error, _TooWideError) or devices.is_out_of_memory(error)
            if not too_wide or job.tile.form.width == 1:
                raise
            parts = error.parts if isinstance(error, _TooWideError) else 2
        log.info("%s runs do not fit at once, so fewer will advance together", job.tile.form.width)
        self._own.prepared.clear()
        self.progress.expect(job.programs, -job.episodes_left(self.experiment.episodes))
        for part in job.narrowed(self.judge, parts):
            self.progress.expect(part.programs, part.episodes_left(self.experiment.episodes))
            self._fitted(part, device)

    def _start(self, job: Job, device: Any) -> tuple[Callable, Any]:
        """Compile what is new. Gives `play_more(state, done, count)`, and the first state."""
        experiment, (tile, programs, _), prepared = self.experiment, job, self._own.prepared
        if (programs, device) not in self._met:
            self.progress.doing("compiling", self._names(tile))
            make_room_for_programs()
        if tile.sources not in prepared:
            prepared.clear()
            instances = tiles.stacked([experiment.envs[i] for i in tile.sources])
            prepared[tile.sources] = programs.prepare.first_call(instances)
        rows = tile.lanes(tile.agents) if tile.form.varying else tile.agents[:1]
        agent = tiles.stacked([experiment.settings[row] for row in rows], tile.form.varying)
        lanes = (
            tile.lanes(x).astype("uint32") for x in (tile.instances, experiment.seeds[tile.columns])
        )
        dynamics = prepared[tile.sources]
        keys, state = programs.begin.first_call(experiment.key, *lanes, dynamics, agent)
        arguments = keys, dynamics, agent, state, 0, 0
        # A CPU's tiles are sized for its caches. Elsewhere a second chunk is in flight.
        if tile.form.gpu and (room := devices.device_bytes(device)):
            need = programs.advance.device_bytes(*arguments) + 2 * size_of(programs.advance.returns)
            if need > room:
                raise _TooWideError(math.ceil(need / room))
        programs.advance.first_call(*arguments)
        self._met.add((programs, device))
        return partial(programs.advance, keys, dynamics, agent), state

    def _play(self, job: Job, play_more: Callable, first: Any) -> None:
        """Play until the end or a stop."""
        if self.stop.is_set():
            return
        (sums, first), saved_at = self._resumed(job, first), time.monotonic()
        form, pause = job.tile.form, CHECKPOINT_SECONDS * max(size_of(first) / _CHECKPOINT_BYTES, 1)
        self.progress.doing("playing", self._names(job.tile))
        for state, count in tiles.chunks(play_more, first, sums, form.width, ahead=form.gpu):
            self.progress.played(job.programs, count * sums.runs)
            if self.stop.is_set() or sums.done == self.experiment.episodes:
                self._write(job, sums, state)
                return
            if self.checkpoints and time.monotonic() > saved_at + pause:
                self._write(job, copy.deepcopy(sums), state)
                saved_at = time.monotonic()

    def _write(self, job: Job, sums: Sums, state: Any) -> None:
        own = self._own
        own.writing.result()
        own.writing = own.writer.submit(self._keep, job, own.platform, sums, state)

    def _resumed(self, job: Job, first: Any) -> tuple[Sums, Any]:
        ends, tile = self.experiment.ends, job.tile
        if self.checkpoints and job.source:
            _, saved, lanes = job.source
            try:
                sums, state = saved.restore(ends, lanes, first, tile.form.width)
                return sums, jax.device_put(state)
            except storage.DamagedError as error:
                self.checkpoints.note_damage(saved.path, error)
                self.progress.expect(job.programs, tile.size * saved.done)
        return Sums(ends, tile.size), first

    def _keep(self, job: Job, platform: dict[str, str], sums: Sums, state: Any) -> None:
        if self.checkpoints:
            request, program = self.tables.request, job.programs.digest
            self.checkpoints.save(request, program, job.tile, sums, state, platform)
        if sums.done == self.experiment.episodes:
            self.tables.fill(job.tile, sums, platform)

    def _names(self, tile: Tile) -> str:
        others = len(set(tile.agents.tolist())) - 1
        return self.experiment.labels[tile.agents[0]] + f" and {others} more" * bool(others)
