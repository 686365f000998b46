"""Checkpoints of format version 1, which can be read but not resumed.

Users keep these files, so this spells out their layout and uses no class of a model or a state:

    runs/AGENT/INSTANCE-SEED.npz   a tile: its runs, their recorded episodes and their sums
    instances/POSITION.npz         an instance, with a digest of its shapes
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax import storage
from mnljax.experiments import unfinished

if TYPE_CHECKING:
    import xarray as xr


def found_in(folder: Path) -> bool:
    """Whether this folder of checkpoints has a tile of version 1."""
    for path in _files(folder):
        with suppress(ValueError):  # damage is reported by whatever goes on to read the file
            if _is_version_1(path):
                return True
    return False


def is_unfinished(folder: Path) -> bool:
    return (folder / "unfinished.npz").exists() and found_in(folder)


def read(folder: Path) -> "xr.Dataset":
    """Every saved run, as far as it got."""
    files = {path: _read(path, _is_record) for path in _files(folder) if _is_version_1(path)}
    first, settings = next((path, header["settings"]) for path, (header, _) in files.items())
    platforms = defaultdict(set)
    for path, (header, _) in files.items():
        for name, value in settings.items():
            if header["settings"].get(name) != value:
                raise ValueError(
                    f"{first} and {path} are of two experiments: they differ in their {name}; "
                    "keep each experiment's checkpoints in a folder of its own"
                )
        for name, value in header["platform"].items():
            platforms[name].add(value)
    labels = _labels(files)
    results = unfinished.dataset(
        [
            unfinished.SavedRuns(
                labels[path.parent.name],
                arrays["instances"],
                arrays["seeds"],
                header["width"],
                arrays["ends"],
                {name[4:]: x for name, x in arrays.items() if name.startswith("sum.")},
            )
            for path, (header, arrays) in files.items()
        ],
        np.dtype(settings["precision"]),
    )
    return results.assign_coords(_environments(folder, results.instance.values)).assign_attrs(
        {name: ", ".join(sorted(values)) for name, values in platforms.items()},
        checkpoint_format=1,
        precision=settings["precision"],
        key=np.array(settings["key"], np.uint32),
    )


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("runs/*/[0-9]*.npz"))


def _header(path: Path) -> dict[str, Any]:
    return _read(path, lambda name: False)[0]


def _is_version_1(path: Path) -> bool:
    return _header(path).get("settings", {}).get("checkpoint format") == 1


def _is_record(name: str) -> bool:
    return not name.startswith("leaf")


def _read(path: Path, wanted: Callable) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        return storage.read_arrays(path, wanted)
    except storage.DamagedError as error:
        raise ValueError(f"{error}; move that one file elsewhere to read the other runs") from None


def _labels(files: dict[Path, Any]) -> dict[str, str]:
    """A label for each agent's folder. After a renaming, its tiles disagree or share another's."""

    def lateness(path: Path) -> tuple[int, ...]:
        # A sweep only grows, and copying a folder loses the files' times.
        return tuple(files[path][1][name].max() for name in ("ends", "instances", "seeds"))

    latest = {path.parent.name: files[path][0]["label"] for path in sorted(files, key=lateness)}
    uses = Counter(latest.values())
    return {agent: label + f" [{agent}]" * (uses[label] > 1) for agent, label in latest.items()}


def _environments(folder: Path, positions: np.ndarray) -> dict[str, Any]:
    """Problems' labels were not saved. Instances of different shapes, at least, are kept apart."""

    def outline(position: int) -> str:
        try:
            return _header(folder / "instances" / f"{position}.npz")["outline"]
        except ValueError:  # its runs are whole without it
            return f"unknown {position}"

    outlines = list(map(outline, positions))
    names = {one: f"shape {number}" for number, one in enumerate(dict.fromkeys(outlines), 1)}
    return {"environment": ("instance", [names[one] for one in outlines])} if len(names) > 1 else {}
