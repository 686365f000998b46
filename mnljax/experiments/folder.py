"""A sweep in a folder: it reuses what is saved, plays the rest, and shares the work with others."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mnljax.backend import devices, identity
from mnljax.experiments import layout, ownership, results, reuse, schedule, version1, workers
from mnljax.experiments.checkpoints import FOLDER, Checkpoints, Saved
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.jobs import Job
from mnljax.experiments.locks import Locks
from mnljax.experiments.programs import Programs
from mnljax.experiments.request import Request

if TYPE_CHECKING:
    import xarray as xr

# How long a process of `jax.distributed` waits when it sees no sign of the others.
LATE_SECONDS = 600.0
_POLLING_SECONDS = 0.25
_NAMED = 6  # a note names at most this many agents

log = logging.getLogger("mnljax")


class Folder:
    def __init__(self, experiment: Experiment, out: Path, shard: layout.Shard) -> None:
        if out.exists() and not out.is_dir():
            raise ValueError(f"{out} is a file; pass a folder")
        self.experiment, self.out, self.shard = experiment, out, shard
        self.checkpoints, self.file = Checkpoints(out), out / results.FILE
        self.locks, programs = Locks(self.checkpoints, shard), Programs(experiment, fresh=True)
        self.request = Request.of(programs, self.checkpoints.request())
        self.judge, self.tables = reuse.Judge(self.request, programs), results.Tables(self.request)

    def run(self, together: bool, overwrite: bool, progress: bool) -> "xr.Dataset | None":
        """The results, if they are whole. Shards that are `together` wait until they are."""
        saved = [] if overwrite else list(self.checkpoints.survey())
        if not overwrite:
            self._protect_results()
        taken = np.zeros(self.request.shape, bool)
        own, threads = self.shard.owns(self.experiment), devices.workers(devices.local_devices())
        begun = (source.only(own[source.tile.runs]) for source in self._adopt(saved, taken))
        resumed, missing = [source for source in begun if source.tile.size], own & ~taken
        todo = schedule.jobs(self.judge, resumed, missing, threads, self.shard.of)
        threads = schedule.fitting_threads(self.experiment, todo, threads)
        self._require_known_code(todo)
        if self.shard.of > 1:  # so that the request tells the other shards' runs too
            schedule.jobs(self.judge, [], ~taken, threads, self.shard.of)
        try:
            self._enter(todo, together, overwrite)
            self._announce(saved, todo, missing)
            workers.play_jobs(self.judge, todo, threads, self.checkpoints, self.tables, progress)
            if together:
                self.locks.release()
                self._wait_for_others()
            elif not self.tables.finished.all():
                self._adopt(list(self.checkpoints.survey()), self.tables.finished)
            if not self.tables.finished.all():
                done, runs = self.tables.finished.sum(), taken.size
                log.info("%s now has %s of its %s runs", self.out, f"{done:,}", f"{runs:,}")
                return None
            self._publish(found := self.tables.dataset())
            return found
        finally:
            self.locks.release()

    def _adopt(self, saved: Sequence[Saved], taken: np.ndarray) -> list[reuse.Source]:
        """Fill the tables from the saved runs that are finished, and give those that are not."""
        self.judge.examine(saved, self.checkpoints)
        begun = []
        for source, sums in reuse.sources(self.request, saved, self.checkpoints, taken):
            if sums.done == self.request.episodes:
                self.tables.fill(source.tile, sums, source.saved.platform)
            else:
                begun.append(source)
        return begun

    def _protect_results(self) -> None:
        if self.file.exists() and not (
            self.checkpoints.tile_files() or version1.found_in(self.out / FOLDER)
        ):
            raise ValueError(
                f"{self.file} already exists, with no checkpoints to go on from; "
                "use another folder, or pass --overwrite"
            )

    def _require_known_code(self, todo: Sequence[Job]) -> None:
        unknown = (job for job in todo if job.programs.digest.startswith(identity.UNKNOWABLE))
        if not (labels := [self.experiment.labels[job.tile.agents[0]] for job in unknown]):
            return
        cause = f"{_listed(labels)} calls code that JAX cannot trace, so an edit would go unseen"
        if self.shard.of > 1:
            raise ValueError(f"{cause}, and shards cannot trust each other; use one process")
        log.warning("%s. Its runs are played from the start every time", cause)

    def _enter(self, todo: Sequence[Job], together: bool, overwrite: bool) -> None:
        checkpoints = self.checkpoints
        with self.locks.entering() as alone:
            schedule.require_disk(self.experiment, todo, self.out)
            # Processes of one program may be a sweep apart.
            if not (self._is_the_folders_request() or alone or together):
                raise ValueError(
                    f"another process is running a different experiment in {self.out}; "
                    "wait for it, stop it, or use another folder"
                )
            if overwrite:
                self._keep_foreign_results()
                self.file.unlink(missing_ok=True)
                checkpoints.clear()
            checkpoints.keep_instances(self.request, self.experiment.envs)
            self.request.write(checkpoints.request_file)
            for partial in checkpoints.partial_files() if alone and self.locks.work else ():
                partial.unlink(missing_ok=True)

    def _is_the_folders_request(self) -> bool:
        other = self.checkpoints.request()
        return other is None or self.judge.agrees_with(other, self.checkpoints)

    def _announce(self, saved: Sequence[Saved], todo: Sequence[Job], missing: np.ndarray) -> None:
        if not self.checkpoints.tile_files() and version1.found_in(self.out / FOLDER):
            log.warning(
                "The checkpoints of format version 1 in %s are kept, but not used: they do not "
                "say which code made them",
                self.out / FOLDER,
            )
        for cause, labels in reuse.replays(self.request, saved, missing).items():
            log.warning("Playing %s again, since %s", _listed(labels), cause)
        if saved:
            left = sum(job.episodes_left(self.request.episodes) for job in todo)
            whole = int(self.tables.finished.sum())
            message = "Resuming from %s: %s of %s runs are finished, with %s episodes left to play"
            log.info(message, self.out, f"{whole:,}", f"{missing.size:,}", f"{left:,}")

    def _wait_for_others(self) -> None:
        """Until their runs are in, and they have left the folder to this program's next sweep."""
        seen, heard = None, time.monotonic()
        while time.monotonic() < heard + LATE_SECONDS:
            with self.locks.door():
                working = self.locks.others()
            marks = {path: path.stat().st_mtime_ns for path in self.checkpoints.tile_files()}
            if working:
                heard = time.monotonic()
            elif marks != seen:
                if seen is None:
                    log.info("Collecting the other processes' runs in %s", self.out)
                self._adopt(list(self.checkpoints.survey()), self.tables.finished)
                seen, heard = marks, time.monotonic()
            if self.tables.finished.all() and not working:
                return
            time.sleep(_POLLING_SECONDS)

    def _publish(self, found: "xr.Dataset") -> None:
        content = results.encoded(found)
        with self.locks.door():
            if self._is_the_folders_request():  # or else a later sweep has begun here
                self._keep_foreign_results()
                self.checkpoints.ledger.write(self.file, content)
                replace(self.request, finished=True).write(self.checkpoints.request_file)

    def _keep_foreign_results(self) -> None:
        if self.checkpoints.ledger.is_foreign(self.file):
            ownership.set_aside(self.file)


def _listed(labels: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    rest = f" and {len(distinct) - _NAMED:,} more" * (len(distinct) > _NAMED)
    return ", ".join(map(repr, distinct[:_NAMED])) + rest
