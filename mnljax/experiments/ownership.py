"""Which files mnljax wrote, so that it replaces or deletes no other."""

import hashlib
import logging
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from mnljax import storage

log = logging.getLogger("mnljax")


class Ledger:
    """A list of the names and checksums of our files. One that the user has edited is theirs."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def wrote(self, file: Path) -> bool:
        return file.is_file() and _entry(file.name, file.read_bytes()) in self._entries()

    def is_foreign(self, file: Path) -> bool:
        return file.exists() and not self.wrote(file)

    def write(self, file: Path, content: bytes | memoryview) -> Path:
        """Under that name, or under the next free one if a file of the user's has it."""
        names = (file.with_stem(f"{file.stem}-{n}") if n > 1 else file for n in count(1))
        target = next(name for name in names if not self.is_foreign(name))
        if target != file:
            log.warning("%s may be yours, so it stays, and the new one is %s", file, target.name)
        # The entry comes first, so that a kill leaves no file of ours unlisted.
        if (entry := _entry(target.name, content)) not in self._entries():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as entries:
                entries.write(f"\n{entry}")
        storage.write_whole(target, content)
        return target

    def remove(self, files: Iterable[Path]) -> None:
        """Those of them that are ours."""
        for file in filter(self.wrote, files):
            file.unlink()

    def _entries(self) -> set[str]:
        return set(self.path.read_text(errors="replace").split()) if self.path.exists() else set()


def _entry(name: str, content: bytes | memoryview) -> str:
    checksum = hashlib.sha256(name.encode(errors="replace"))
    checksum.update(content)
    return checksum.hexdigest()[:32]


def name_for_old(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-old" + f"-{n}" * (n > 1)) for n in count(1))
    return next(name for name in names if not name.exists())


def set_aside(file: Path) -> None:
    kept = file.rename(name_for_old(file))
    log.warning("Kept the earlier %s as %s", file, kept.name)
