"""A sweep's results as a labelled dataset, and as a netCDF file."""

import io
import logging
import platform
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from mnljax.agents import Agent
from mnljax.envs import Env
from mnljax.experiments import checkpoints, labels, storage, version1
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Tile
from mnljax.experiments.recording import RUNS, Sums, curves
from mnljax.precision import in_float64
from mnljax.simulation import optimal_value

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
FILE = "results.nc"

log = logging.getLogger("mnljax")


class Tables:
    """[agent, instance, seed, recorded episode] arrays, which finished tiles fill."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self._filling = experiment, threading.Lock()
        runs = len(experiment.agents), len(experiment.envs), len(experiment.seeds)
        self._agents = np.array(list(experiment.fingerprints.values()))
        self.widths = np.zeros(runs, np.int32)  # 0 until a run is filled
        self.cumulative = np.empty((*runs, len(experiment.ends)))
        # A diagnostic stays NaN for an agent that does not have it.
        self.means: dict[str, np.ndarray] = defaultdict(
            lambda: np.full(self.cumulative.shape, np.nan, experiment.dtype)
        )
        self.platforms: dict[str, set[str]] = defaultdict(set)

    def fill(self, agent: str, tile: Tile, sums: Sums, platform: Mapping[str, str]) -> None:
        cumulative, means = curves(sums.ends, sums.tables)
        runs = tile.instances, self.experiment.columns(tile.seeds)
        with self._filling:
            for row in np.flatnonzero(self._agents == agent):
                self.widths[row, *runs] = tile.width
                self.cumulative[row, *runs] = cumulative
                for name, table in means.items():
                    self.means[name][row, *runs] = table
            for name, value in platform.items():
                self.platforms[name].add(value)

    def dataset(self) -> "xr.Dataset":
        """Label the tables, and record what produced them."""
        import xarray as xr

        experiment, agents = self.experiment, list(self.experiment.agents)
        failed = np.isinf(self.cumulative[..., -1])
        _warn_of_failures(agents, failed)
        facts = jax.device_get([_facts(env) for env in experiment.envs])
        names = dict.fromkeys(name for one in facts for name in one)
        libraries = "mnljax", "jaxlib", "flax", "numpy", "xarray"
        texts = {"title": experiment.title, "experiment": experiment.source}
        coordinates = {
            "agent": list(map(str, agents)),
            **labels.coordinates(agents, "agent", "algorithm", "agent_"),
            **experiment.instance_coordinates,
            "seed": experiment.seeds.astype(np.int64),
            "episode": experiment.ends,
        }
        variables: dict[str, Any] = {
            "cumulative_regret": ((*RUNS, "episode"), self.cumulative),
            "failed": (RUNS, failed),
            "batch_size": (RUNS, self.widths),
            "definition": ("agent", [repr(agent) for agent in experiment.agents.values()]),
            **{name: ("instance", [one.get(name, np.nan) for one in facts]) for name in names},
        }
        means = {name: ((*RUNS, "episode"), self.means[name]) for name in sorted(self.means)}
        # An agent's own names must not replace these.
        for kind, own in ("diagnostic", means), ("constant", _constants_table(experiment)):
            taken = variables.keys() | coordinates.keys()
            variables |= {f"{kind}_" * (name in taken) + name: x for name, x in own.items()}
        return xr.Dataset(
            variables,
            coordinates,
            attrs={
                "format_version": FORMAT_VERSION,
                **{name: text for name, text in texts.items() if text},
                **{name: ", ".join(sorted(values)) for name, values in self.platforms.items()},
                **{f"{name}_version": version(name) for name in libraries},
                "python_version": platform.python_version(),
                "precision": experiment.dtype.name,
                "key": storage.host_array(experiment.key),
            },
        )


def write_results(results: "xr.Dataset", path: Path) -> None:
    # HDF5 writes to memory first, because it does not survive a full disk.
    content = io.BytesIO()
    results.to_netcdf(content, engine="h5netcdf")
    storage.write_whole(path, content.getbuffer())


def load_results(path: str | Path) -> "xr.Dataset":
    """The results in a file, or in a sweep's folder. `xarray.open_dataset` reads them too."""
    import xarray as xr

    path = Path(path, FILE) if Path(path).is_dir() else Path(path)
    saved = path.parent / checkpoints.FOLDER
    if not path.exists():
        for folder in (saved, path.parent) if path.name == FILE else ():
            if version1.found_in(folder):
                return _from_version_1(folder)
        raise ValueError(f"there is no {path}; run the experiment to its end first")
    if (saved / checkpoints.REQUEST).exists():
        rest = f"; pass {saved} to read what that run saved" * version1.found_in(saved)
        log.warning("%s is from before a run in its folder that has not finished%s", path, rest)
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


def _from_version_1(folder: Path) -> "xr.Dataset":
    results = version1.read(folder)
    log.warning(
        "Read the version 1 checkpoints in %s. They do not name environments, so instances of one "
        "shape count as one problem. What a run did not reach is NaN, which xarray's own means "
        "skip.\n%s",
        folder,
        results.attrs["progress"],
    )
    return results.assign_attrs(format_version=FORMAT_VERSION)


def _warn_of_failures(agents: Iterable[str], failed: np.ndarray) -> None:
    for label, runs in zip(agents, failed, strict=True):
        if runs.any():
            warnings.warn(
                f"{runs.sum()} of {runs.size} runs of {label!r} turned non-finite; their regret is "
                "recorded as infinite, and results['failed'] says which. Playing a forbidden "
                "action counts as such",
                RuntimeWarning,
                stacklevel=5,
            )


@in_float64
def _facts(env: Env) -> dict[str, Any]:
    return {"optimal_value": optimal_value(env), "bound": env.bound} | env.model.facts()


@jax.jit
def _constants(agent: Agent, env: Env, episode: int) -> dict[str, Array]:
    return agent.constants(env.model, episode)


def _constants_table(experiment: Experiment) -> dict[str, Any]:
    """Each constant at the last episode; NaN for an agent that does not have it."""
    shape = len(experiment.agents), len(experiment.envs)
    table: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
    for row, agent in enumerate(experiment.agents.values()):
        for column, env in enumerate(experiment.envs):
            for name, value in _constants(agent, env, experiment.episodes).items():
                table[name][row, column] = value
    return {name: (RUNS[:2], values) for name, values in table.items()}
