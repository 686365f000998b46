"""What a sweep asks for, as plain data. With it a folder can be read without the user's code."""

import platform
from collections import defaultdict
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from mnljax.experiments import identity, instances, labels, storage
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Form
from mnljax.experiments.programs import Programs
from mnljax.experiments.recording import RUNS

# Variables of a dataset by name: dimensions and values.
Variables = dict[str, tuple[Any, np.ndarray]]

_GROUPS = "coordinates", "facts", "constants"


@dataclass
class Request:
    settings: list[str]  # for each agent, a digest of its numbers
    instances: list[str]  # a digest of each
    kinds: list[int]
    shapes: list[int]
    key: list[int]
    precision: str

    coordinates: Variables
    facts: Variables
    constants: Variables
    attrs: dict[str, str]
    basis: str  # a digest of all that the facts and constants were computed from

    # The digest of each program that has been traced, by `place`.
    programs: dict[str, str] = field(default_factory=dict)
    # The saved instances that are ours but for rounding, by "position/digest". Each is true if
    # states carry over from it.
    alike: dict[str, bool] = field(default_factory=dict)
    finished: bool = False

    @classmethod
    def of(cls, programs: Programs, earlier: Self | None = None) -> Self:
        """`earlier` lends its facts and constants if they still hold, so that nothing compiles."""
        experiment = programs.experiment
        settings = list(map(identity.of_values, experiment.settings))
        digests = list(map(instances.digest, experiment.envs))
        inputs = settings, digests, experiment.kinds, experiment.shapes, experiment.episodes
        basis = identity.digest(inputs, _describing_programs(programs))
        if earlier and earlier.basis == basis:
            facts, constants = earlier.facts, earlier.constants
        else:
            facts, constants = _facts(programs), _constants(programs)
        definitions = "agent", np.array(list(map(repr, experiment.agents.values())))
        return cls(
            settings,
            digests,
            experiment.kinds,
            experiment.shapes,
            storage.host_array(experiment.key).tolist(),
            experiment.dtype.name,
            _coordinates(experiment),
            facts | {"definition": definitions},
            constants,
            _attributes(experiment),
            basis,
        )

    @property
    def labels(self) -> np.ndarray:
        return self.coordinates["agent"][1]

    @property
    def seeds(self) -> np.ndarray:
        return self.coordinates["seed"][1]

    @property
    def ends(self) -> np.ndarray:
        """The recorded episodes."""
        return self.coordinates["episode"][1]

    @property
    def episodes(self) -> int:
        return int(self.ends[-1])

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.settings), len(self.instances), len(self.seeds)

    def place(self, row: int, position: int, form: Form) -> str:
        return str((self.kinds[row], self.shapes[position], *form))

    def columns(self, seeds: np.ndarray) -> np.ndarray:
        """Where these are among its seeds, or −1."""
        order, ordered = self._sorted_seeds
        found = order[np.searchsorted(ordered[:-1], seeds)]
        return np.where(self.seeds[found] == seeds, found, -1)

    def agrees_with(self, other: Self) -> bool:
        """Whether two processes ask for the same runs."""
        asked = [
            (x.settings, x.kinds, x.shapes, x.key, x.seeds.tolist(), x.ends.tolist())
            for x in (self, other)
        ]
        return (
            asked[0] == asked[1]
            and all(self.programs.get(place, x) == x for place, x in other.programs.items())
            and all(self.accepts(*one) for one in enumerate(other.instances))
        )

    def accepts(self, position: int, instance: str) -> bool:
        """Whether runs on the instance of this digest count for the one at this position."""
        return self.instances[position] == instance or f"{position}/{instance}" in self.alike

    def write(self, path: Path) -> None:
        header = {one.name: getattr(self, one.name) for one in fields(self)}
        arrays: dict[str, np.ndarray] = {}
        for group in _GROUPS:
            variables = header[group]
            header[group] = {name: dims for name, (dims, _) in variables.items()}
            arrays |= {f"{group}.{n}": x for n, (_, x) in enumerate(variables.values())}
        storage.write_arrays(path, header, arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        header, arrays = storage.read_arrays(path)
        for group in _GROUPS:
            named = enumerate(header[group].items())
            header[group] = {name: (dims, arrays[f"{group}.{n}"]) for n, (name, dims) in named}
        return cls(**header)

    @cached_property
    def _sorted_seeds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.seeds), np.sort(self.seeds)


def _coordinates(experiment: Experiment) -> Variables:
    found = {
        "agent": ("agent", experiment.labels),
        **labels.coordinates(list(experiment.agents), "agent", "algorithm", "agent_"),
        **experiment.instance_coordinates,
        "seed": ("seed", experiment.seeds.astype(np.int64)),
        "episode": ("episode", experiment.ends),
    }
    return {name: (dim, np.asarray(values)) for name, (dim, values) in found.items()}


def _attributes(experiment: Experiment) -> dict[str, str]:
    texts = {"title": experiment.title, "experiment": experiment.source}
    libraries = "mnljax", "jaxlib", "flax", "numpy", "xarray"
    return {
        **{name: text for name, text in texts.items() if text},
        **{f"{name}_version": version(name) for name in libraries},
        "python_version": platform.python_version(),
    }


def _describing_programs(programs: Programs) -> list[Any]:
    rows, positions = (
        np.unique(numbers, return_index=True)[1]
        for numbers in (programs.experiment.kinds, programs.experiment.shapes)
    )
    found = [programs.of_facts(position) for position in positions]
    found += [programs.of_constants(row, position) for row in rows for position in positions]
    return [(one.digest, list(one.returns)) for one in found]


def _facts(programs: Programs) -> Variables:
    envs = enumerate(programs.experiment.envs)
    facts = jax.device_get([programs.of_facts(position)(env) for position, env in envs])
    names = dict.fromkeys(name for one in facts for name in one)
    return {
        name: ("instance", np.array([one.get(name, np.nan) for one in facts])) for name in names
    }


def _constants(programs: Programs) -> Variables:
    """Each constant at the last episode; NaN for an agent that does not have it."""
    experiment = programs.experiment
    shape = len(experiment.agents), len(experiment.envs)
    table: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
    for row, position in np.ndindex(shape):
        arguments = experiment.settings[row], experiment.envs[position].model, experiment.episodes
        if (program := programs.of_constants(row, position)).returns:
            for name, value in program(*arguments).items():
                table[name][row, position] = value
    return {name: (RUNS[:2], values) for name, values in table.items()}
