"""A sweep's saved work: one file for each tile, with its runs' states and sums so far."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mnljax.experiments import identity, storage
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Tile
from mnljax.experiments.recording import Sums

FORMAT_VERSION = 2
FOLDER = "mnljax-checkpoints"
REQUEST = "unfinished.npz"  # what the processes at work were asked for

# Machines may round a generated instance differently by this share of an entry, or of 1.
_INSTANCE_ROUNDING = 4e-6
# Whitening magnifies that in these tables, whose axes turn with the last digits of the features.
_WHITENED = (
    ".features",
    ".origins",
    ".rotation",
    ".spread",
    ".restraint",
    ".signature",
    ".parameter",
)
_WHITENED_ROUNDING = 1e-4


class Saved(NamedTuple):
    path: Path
    agent: str  # its fingerprint
    tile: Tile
    done: int
    platform: dict[str, str]


class Checkpoints:
    """Work is filed under what an agent is and not its label, so labels and order may change."""

    def __init__(self, folder: Path, experiment: Experiment) -> None:
        self.folder, self.experiment = folder, experiment
        self.labels = {agent: label for label, agent in experiment.fingerprints.items()}
        asked = experiment.asked
        self.settings = {
            "checkpoint format": FORMAT_VERSION,
            "key": storage.host_array(experiment.key).tolist(),
            "precision": experiment.dtype.name,
            "diagnostics": asked if isinstance(asked, bool) else sorted(set(asked)),
        }

    def path(self, agent: str, tile: Tile) -> Path:
        return self.folder / "runs" / agent / f"{tile.instances[0]}-{tile.seeds[0]}.npz"

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("runs/*/[0-9]*.npz"))

    def clear(self) -> None:
        for part in filter(Path.exists, (self.folder / "runs", self.folder / "instances")):
            shutil.rmtree(part)

    def survey(self) -> list[Saved]:
        """All saved tiles, or a `ValueError` if one is damaged or no part of this experiment."""
        return [self.read(path)[0] for path in self.files()]

    def keep_request(self, alone: bool) -> None:
        """Shards at work together must run one experiment, also before any has saved a tile."""
        experiment, path = self.experiment, self.folder / REQUEST
        sizes = len(experiment.envs), experiment.seeds, experiment.ends
        request = {"digest": identity.fingerprint((self.settings, set(self.labels), sizes))}
        if alone or not path.exists():
            storage.write_arrays(path, request, {})
        elif storage.read_arrays(path)[0] != request:
            raise ValueError(
                f"another process is running a different experiment in {self.folder.parent}; "
                "wait for it, stop it, or use another folder"
            )

    def keep_instances(self) -> None:
        """Compare each instance with the saved one, and only then save those that are new."""
        envs = self.experiment.envs
        paths = [self.folder / "instances" / f"{position}.npz" for position in range(len(envs))]
        for position, (path, env) in enumerate(zip(paths, envs, strict=True)):
            if path.exists() and not _same(env, *storage.read_arrays(path)):
                raise self._changed(f"instance {position} is another MDP than before")
        for path, env in zip(paths, envs, strict=True):
            if not path.exists():
                storage.write_arrays(path, {"outline": _outline(env)}, _tables(env))

    def save(
        self, agent: str, tile: Tile, sums: Sums, state: Any, platform: dict[str, str]
    ) -> None:
        ends = sums.reached
        header = {
            "settings": self.settings,
            "label": self.labels[agent],
            "width": tile.width,
            "shared": tile.shared,
            "platform": platform,
        }
        arrays = {"instances": tile.instances, "seeds": tile.seeds, "ends": ends}
        arrays |= {f"sum.{name}": table[: len(ends)] for name, table in sums.tables.items()}
        storage.write_arrays(self.path(agent, tile), header, arrays | storage.flatten(state))

    def restore(self, saved: Saved, like: Any) -> tuple[Sums, Any]:
        """The tile's sums, and its state in the form of `like`."""
        arrays = self.read(saved.path)[1]
        try:
            return self.sums(arrays), storage.unflatten(arrays, like)
        except ValueError as error:
            raise self._changed(f"for {self.labels[saved.agent]!r}, {error}") from None

    def sums(self, arrays: dict[str, np.ndarray]) -> Sums:
        sums = Sums(self.experiment.ends, len(arrays["seeds"]))
        record = {name[4:]: x for name, x in arrays.items() if name.startswith("sum.")}
        sums.add(record, arrays["ends"])
        return sums

    def read(self, path: Path) -> tuple[Saved, dict[str, np.ndarray]]:
        (header, arrays), experiment = storage.read_arrays(path), self.experiment
        tile = Tile(arrays["instances"], arrays["seeds"], header["width"], header["shared"])
        done = int(arrays["ends"][-1])
        for name, value in self.settings.items():
            if header["settings"][name] != value:
                raise self._changed(
                    f"its {name} was {header['settings'][name]}, and is now {value}"
                )
        if path.parent.name not in self.labels:
            raise self._changed(f"the agent {header['label']!r} has changed or is gone")
        if tile.instances.max() >= len(experiment.envs):
            raise self._changed(f"it had an instance {tile.instances.max()}")
        if not (known := experiment.seeds[experiment.columns(tile.seeds)] == tile.seeds).all():
            raise self._changed(f"it had a seed {tile.seeds[~known].max()}")
        if done > experiment.episodes:
            raise self._changed(f"it had {done:,} episodes or more, not {experiment.episodes:,}")
        if not np.isin(experiment.ends[experiment.ends < done], arrays["ends"]).all():
            raise self._changed(
                f"it recorded fewer episodes than digits = {experiment.digits} asks"
            )
        return Saved(path, path.parent.name, tile, done, header["platform"]), arrays

    def _changed(self, how: str) -> ValueError:
        return ValueError(
            f"{self.folder.parent} holds a different experiment: {how}. Only seeds, episodes, "
            "agents and, at the end, instances may be added; undo the change, or use another folder"
        )


def _tables(env: Any) -> dict[str, np.ndarray]:
    """Without what rounding left out, on which machines do not agree."""
    return {name: x for name, x in storage.flatten(env).items() if not name.endswith("_lost")}


def _outline(env: Any) -> str:
    return identity.fingerprint(jax.tree.map(np.shape, env))


def _same(env: Any, header: dict[str, Any], saved: dict[str, np.ndarray]) -> bool:
    def close(name: str, new: np.ndarray, old: np.ndarray) -> bool:
        if new.dtype.kind != "f":
            return np.array_equal(new, old)
        peak = np.abs(old).max(where=np.isfinite(old), initial=0)
        if name.endswith(_WHITENED):
            return np.allclose(new, old, _WHITENED_ROUNDING, _WHITENED_ROUNDING * min(peak, 1))
        return np.allclose(
            new, old, _INSTANCE_ROUNDING, _INSTANCE_ROUNDING * min(peak, 1), equal_nan=True
        )

    leaves = _tables(env)
    return header["outline"] == _outline(env) and all(
        close(name, leaf, saved[name]) for name, leaf in leaves.items()
    )
