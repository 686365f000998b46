"""One process for each shard of a folder. The system frees a lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mnljax.experiments.layout import Shard


class Locks:
    def __init__(self, folder: Path, shard: Shard) -> None:
        self.folder, self.shard = folder, shard
        self.own = FileLock(folder / f"{shard.number}-of-{shard.of}.lock")

    @contextmanager
    def entering(self) -> Iterator[bool]:
        """Take this shard's lock, one process at a time. Gives whether it is the only one held."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "entry.lock"):
            held = [path for path in self._shards() if _is_held(path)]
            for path in held:
                number, of = map(int, path.stem.split("-of-"))
                if of != self.shard.of or number == self.shard.number:
                    part = f" as shard {number}/{of}" if of > 1 else ""
                    raise ValueError(
                        f"another process is running in {self.folder.parents[1]}{part}; "
                        "wait for it, stop it, or use another folder"
                    )
            self.own.acquire()
            yield not held

    def wait_for_others(self) -> None:
        self.own.release()
        for path in self._shards():
            with FileLock(path):
                pass

    def _shards(self) -> list[Path]:
        return sorted(self.folder.glob("*-of-*.lock"))


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
