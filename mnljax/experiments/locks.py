"""One process for each shard of a folder. The system frees a lock when its process dies.

Where the file system has no locks, a process goes on without. Files are whole and named for what
they hold, so two processes that meet there can only waste time.
"""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mnljax.experiments.checkpoints import Checkpoints
from mnljax.experiments.layout import Shard

_UNSUPPORTED = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP


class Locks:
    def __init__(self, checkpoints: Checkpoints, shard: Shard) -> None:
        self.folder, self.shard, self.out = checkpoints.folder / "locks", shard, checkpoints.out
        self.work = True  # whether this file system has locks
        self._own = _lock(self.folder / f"{shard.number}-of-{shard.of}.lock")

    @contextmanager
    def door(self) -> Iterator[None]:
        """One process at a time takes its lock, or changes the request."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(_lock(self.folder / "entry.lock"))
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                self.work = False
            yield

    @contextmanager
    def entering(self) -> Iterator[bool]:
        """Take this shard's lock. Gives whether no other is known to be held."""
        with self.door():
            held = self.others()
            for number, of in held:
                if of != self.shard.of or number == self.shard.number:
                    part = f" as shard {number}/{of}" if of > 1 else ""
                    raise ValueError(
                        f"another process is running in {self.out}{part}; "
                        "wait for it, stop it, or use another folder"
                    )
            if self.work:
                self._own.acquire()
            yield not held

    def others(self) -> list[Shard]:
        """The shards that are at work. Call it in the door, since looking takes their locks."""
        paths = sorted(self.folder.glob("*-of-*.lock")) if self.work else []
        return [Shard(*map(int, path.stem.split("-of-"))) for path in paths if _is_held(path)]

    def release(self) -> None:
        self._own.release()


def _lock(path: Path, blocking: bool = True) -> BaseFileLock:
    # A marker file in place of a lock would outlive a process that is killed.
    return FileLock(path, blocking=blocking, fallback_to_soft=False)


def _is_held(path: Path) -> bool:
    try:
        with _lock(path, blocking=False):
            return False
    except Timeout:
        return True
