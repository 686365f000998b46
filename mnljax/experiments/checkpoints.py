"""A folder's saved work. A file is named for what it holds, so no other work ever replaces it.

They lie in mnljax-checkpoints/v2:

    request.npz            what the last command asked for
    runs/DIGEST.npz        a tile: what made each of its runs, their sums and their states
    instances/DIGEST.npz   an instance's tables
    written.txt            checksums of the results and figures that mnljax wrote
"""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax import storage
from mnljax.backend import identity
from mnljax.envs import Env
from mnljax.experiments.layout import Form, Tile
from mnljax.experiments.ownership import Ledger
from mnljax.experiments.recording import Sums
from mnljax.experiments.request import Request
from mnljax.kernels.rows import with_room_of

FOLDER = "mnljax-checkpoints"
FORMAT_VERSION = 2

_LANES = "labels", "settings", "instances", "positions", "seeds"

log = logging.getLogger("mnljax")


class Saved(NamedTuple):
    """What a tile's file says of itself."""

    path: Path
    program: str
    form: Form
    key: list[int]
    platform: dict[str, str]
    ends: np.ndarray  # of the spans of episodes that it has sums for
    labels: np.ndarray  # [runs], as are the rest
    settings: np.ndarray
    instances: np.ndarray
    positions: np.ndarray
    seeds: np.ndarray

    @property
    def done(self) -> int:
        return int(self.ends[-1])

    def sums(self, ends: np.ndarray, lanes: np.ndarray) -> Sums:
        """Of some of its runs, over these spans, which are no finer than its own."""
        arrays = storage.read_arrays(self.path, lambda name: not name.startswith("leaf."))[1]
        return _sums(arrays, ends, lanes)

    def restore(
        self, ends: np.ndarray, lanes: np.ndarray, like: Any, width: int
    ) -> tuple[Sums, Any]:
        """`sums`, and those runs' states in a tile of the form of `like`."""
        arrays = storage.read_arrays(self.path)[1]
        if arrays["ends"][-1] >= ends[-1]:
            raise storage.DamagedError(f"another process has finished {self.path} meanwhile")
        filled = lanes.take(np.arange(width), mode="clip")
        state = jax.tree.map(lambda leaf: leaf[..., filled], storage.unflatten(arrays, like))
        return _sums(arrays, ends, lanes), with_room_of(state, like)


def _sums(arrays: dict[str, np.ndarray], ends: np.ndarray, lanes: np.ndarray) -> Sums:
    sums, kept = Sums(ends, len(lanes)), arrays["ends"].searchsorted(ends[-1], side="right")
    tables = {name[4:]: x for name, x in arrays.items() if name.startswith("sum.")}
    sums.spend(arrays["seconds"][:kept] if "seconds" in arrays else np.nan, arrays["ends"][:kept])
    sums.fill({name: x[:kept, lanes] for name, x in tables.items()}, arrays["ends"][:kept])
    return sums


class Checkpoints:
    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out / FOLDER / f"v{FORMAT_VERSION}"
        self.request_file = self.folder / "request.npz"
        self.ledger = Ledger(self.folder / "written.txt")
        self._damaged: set[Path] = set()

    def tile_files(self) -> list[Path]:
        return sorted(self.folder.glob("runs/*.npz"))

    def partial_files(self) -> list[Path]:
        """What a kill during a write leaves."""
        return [*self.out.glob(storage.PARTIAL), *self.folder.rglob(storage.PARTIAL)]

    def instance_file(self, digest: str) -> Path:
        return self.folder / "instances" / f"{digest}.npz"

    def request(self) -> Request | None:
        """The last one, unless it is absent or damaged."""
        with suppress(storage.DamagedError):
            return Request.read(self.request_file)
        return None

    def survey(self) -> Iterator[Saved]:
        for path in self.tile_files():
            try:
                header, arrays = storage.read_arrays(path, {"ends", *_LANES}.__contains__)
            except storage.DamagedError as error:
                self.note_damage(path, error)
                continue
            header |= arrays | {"form": Form.of(*header["form"])}
            yield Saved(path, **header)

    def note_damage(self, path: Path, error: Exception) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            log.warning("Ignoring the runs in one file, since %s", error)

    def save(
        self,
        request: Request,
        program: str,
        tile: Tile,
        sums: Sums,
        state: Any,
        platform: dict[str, str],
    ) -> None:
        lanes = {
            "settings": np.array([request.settings[row] for row in tile.agents], bytes),
            "instances": np.array([request.instances[place] for place in tile.instances], bytes),
            "positions": tile.instances,
            "seeds": request.seeds[tile.columns],
        }
        name = identity.digest(program, request.key, identity.of_values((lanes, request.ends)))
        header = {"program": program, "form": tile.form, "key": request.key, "platform": platform}
        ends = sums.reached
        arrays = lanes | {"labels": request.labels[tile.agents], "ends": ends}
        arrays["seconds"] = sums.seconds[: len(ends)]
        arrays |= {f"sum.{name}": table[: len(ends)] for name, table in sums.tables.items()}
        path = self.folder / "runs" / f"{name}.npz"
        storage.write_arrays(path, header, arrays | storage.flatten(state))

    def keep_instances(self, request: Request, envs: Sequence[Env]) -> None:
        for digest, env in zip(request.instances, envs, strict=True):
            if not self.instance_file(digest).exists():
                header = {"horizon": env.model.horizon}
                storage.write_arrays(self.instance_file(digest), header, storage.flatten(env))

    def instance(self, digest: str, like: Env) -> Env | None:
        """The saved one, if it is whole and has the shape of `like`."""
        with suppress(storage.DamagedError):
            header, arrays = storage.read_arrays(self.instance_file(digest))
            outline = [(x.shape, x.dtype) for x in jax.tree.leaves(like)]
            same = [(x.shape, x.dtype) for x in arrays.values()] == outline
            if same and header["horizon"] == like.model.horizon:
                return storage.unflatten(arrays, like)
        return None

    def clear(self) -> None:
        for part in filter(Path.exists, (self.folder / "runs", self.folder / "instances")):
            shutil.rmtree(part)
