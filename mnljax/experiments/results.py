"""A sweep's results as a labelled dataset, and as the content of a netCDF file."""

import io
import threading
import warnings
import zlib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.experiments import unfinished
from mnljax.experiments.layout import Tile
from mnljax.experiments.recording import RUNS, Sums, curves
from mnljax.experiments.request import Request

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
FILE = "results.nc"

_CHUNK_VALUES = 2**17
_SEAL, _BLOCK = b"mnljax crc32", 4096


class Tables:
    """[agent, instance, seed, recorded episode] arrays, which tiles fill."""

    def __init__(self, request: Request) -> None:
        self.request, self._filling = request, threading.Lock()
        self.widths = np.zeros(request.shape, np.int32)
        self.played = np.zeros(request.shape, np.int64)
        self.seconds = np.zeros(request.shape)
        self.failed = np.zeros(request.shape, bool)
        self.cumulative = np.empty((*request.shape, len(request.ends)))
        # A diagnostic stays NaN for an agent that does not have it.
        self.means: dict[str, np.ndarray] = defaultdict(
            lambda: np.full(self.cumulative.shape, np.nan, request.precision)
        )
        self.platforms: dict[str, set[str]] = defaultdict(set)

    @property
    def finished(self) -> np.ndarray:
        return self.played == self.request.episodes

    def fill(self, tile: Tile, sums: Sums, platform: Mapping[str, str]) -> None:
        cumulative, means = curves(sums.ends, sums.tables)
        with self._filling:
            self.widths[tile.runs], self.played[tile.runs] = tile.form.width, sums.done
            self.seconds[tile.runs] = sums.seconds.sum()
            self.failed[tile.runs] = np.isinf(cumulative[:, -1])
            self.cumulative[tile.runs] = cumulative
            for name, table in means.items():
                self.means[name][tile.runs] = table
            for name, value in platform.items():
                self.platforms[name].add(value)

    def dataset(self) -> "xr.Dataset":
        """Label the tables, and record what produced them. What no run has reached is NaN."""
        import xarray as xr

        request, whole, played = self.request, self.finished.all(), self.played.sum(axis=2)
        variables: dict[str, Any] = {
            "cumulative_regret": ((*RUNS, "episode"), self.cumulative),
            "failed": (RUNS, self.failed),
            "batch_size": (RUNS, self.widths),
            "seconds": (RUNS[:2], self.seconds.sum(axis=2) / np.where(played, played, np.nan)),
            **request.facts,
        }
        if not whole:
            variables[unfinished.PLAYED] = RUNS, self.played
            for table in self.cumulative, *self.means.values():
                table[request.ends > self.played[..., None]] = np.nan
        means = {name: ((*RUNS, "episode"), self.means[name]) for name in sorted(self.means)}
        # An agent's own names must not replace these.
        for kind, own in ("diagnostic", means), ("constant", request.constants):
            taken = variables.keys() | request.coordinates.keys()
            variables |= {f"{kind}_" * (name in taken) + name: x for name, x in own.items()}
        attrs = {
            "format_version": FORMAT_VERSION,
            **request.attrs,
            **{name: ", ".join(sorted(values)) for name, values in self.platforms.items()},
            "precision": request.precision,
            "key": np.array(request.key, np.uint32),
        }
        results = xr.Dataset(variables, request.coordinates, attrs)
        if whole:
            return results
        results = results.sel(episode=slice(self.played.max()))
        return results.assign_attrs(progress=unfinished.progress_text(results, request.episodes))


def warn_of_failures(results: "xr.Dataset") -> None:
    for label, runs in zip(results.agent.values.tolist(), results["failed"].values, strict=True):
        if runs.any():
            warnings.warn(
                f"{runs.sum()} of {runs.size} runs of {label!r} turned non-finite; their regret is "
                "recorded as infinite, and results['failed'] says which. Playing a forbidden "
                "action counts as such",
                RuntimeWarning,
                stacklevel=6,
            )
        if "converged" in results and (short := results["converged"].sel(agent=label) < 1).any():
            warnings.warn(
                f"{int(short.any('episode').sum())} of {runs.size} runs of {label!r} played a plan "
                "whose value iteration had not converged; results['converged'] says when",
                RuntimeWarning,
                stacklevel=6,
            )


def encoded(results: "xr.Dataset") -> memoryview:
    """A netCDF file's content. HDF5 writes to memory, because it does not survive a full disk."""
    encoding = {
        name: {
            "zlib": True,
            "complevel": 1,
            "shuffle": True,
            "fletcher32": True,
            "chunksizes": _chunk(variable.shape),
        }
        for name, variable in results.variables.items()
        if variable.dtype.kind in "biuf" and variable.size
    }
    content = io.BytesIO()
    results.to_netcdf(content, engine="h5netcdf", encoding=encoding)
    content.seek(0, io.SEEK_END)
    content.write(bytes(-content.tell() % _BLOCK))  # so that damage to the seal harms nothing else
    content.write(_seal(content.getbuffer()))
    return content.getbuffer()


def _seal(content: memoryview) -> bytes:
    """A checksum after the end that HDF5 knows, where an edit in place cuts it off.

    HDF5's own checksums leave out text, and a zeroed block there makes it loop for ever.
    """
    return _SEAL + zlib.crc32(content).to_bytes(4)


def _chunk(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Whole curves, of as many runs as fit."""
    sizes, room = [], _CHUNK_VALUES
    for length in reversed(shape):
        sizes.append(min(length, room))
        room //= sizes[-1]
    return tuple(reversed(sizes))


def read(path: Path) -> "xr.Dataset":
    import xarray as xr

    _require_whole(path)
    try:
        results = xr.load_dataset(path, engine="h5netcdf")
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or is no netCDF file ({error})") from None
    found = results.attrs.get("format_version")
    if found != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {found}, and this mnljax reads {FORMAT_VERSION}; "
            "pass a file that mnljax wrote, or upgrade it"
        )
    return results


def _require_whole(path: Path) -> None:
    content, length = memoryview(path.read_bytes()), len(_SEAL) + 4
    if content[-length:-4] == _SEAL and content[-length:] != _seal(content[:-length]):
        raise ValueError(f"{path} is damaged; the command that wrote it will write it again")
