"""What a sweep asks for, as plain data. With it a folder can be read without the user's code."""

import platform
from collections import defaultdict
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from mnljax import storage
from mnljax.backend import identity
from mnljax.experiments import instances, labels
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.instances import Likeness
from mnljax.experiments.layout import Form
from mnljax.experiments.programs import Programs
from mnljax.experiments.recording import RUNS
from mnljax.pytree import host_array

# Variables of a dataset by name: dimensions and values.
Variables = dict[str, tuple[Any, np.ndarray]]

Place = tuple[int, int, Form]  # a kind of agent, a shape of instance and a form of tile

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

    programs: dict[Place, str] = field(default_factory=dict)  # the digest of each that was traced
    # How other instances, by digest, compare with the one at a position.
    compared: dict[tuple[int, str], Likeness] = field(default_factory=dict)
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
            host_array(experiment.key).tolist(),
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

    def place(self, row: int, position: int, form: Form) -> Place:
        return self.kinds[row], self.shapes[position], form

    def likeness(self, position: int, instance: str) -> Likeness | None:
        """Of the instance with this digest to the one at this position, if that is known."""
        if instance == self.instances[position]:
            return Likeness.SAME_AXES
        return self.compared.get((position, instance))

    def columns(self, seeds: np.ndarray) -> np.ndarray:
        """Where these are among its seeds, or −1."""
        order, ordered = self._sorted_seeds
        found = order[np.searchsorted(ordered[:-1], seeds)]
        return np.where(self.seeds[found] == seeds, found, -1)

    def has_the_runs_of(self, other: Self) -> bool:
        """Whether they ask for the same, given the same code and instances."""
        mine, theirs = (
            (x.settings, x.kinds, x.shapes, x.key, x.seeds.tolist(), x.ends.tolist())
            for x in (self, other)
        )
        return mine == theirs

    def write(self, path: Path) -> None:
        header = {one.name: getattr(self, one.name) for one in fields(self)}
        arrays: dict[str, np.ndarray] = {}
        for group in _GROUPS:
            variables = header[group]
            header[group] = {name: dims for name, (dims, _) in variables.items()}
            arrays |= {f"{group}.{n}": x for n, (_, x) in enumerate(variables.values())}
        header["programs"], header["compared"] = [*self.programs.items()], [*self.compared.items()]
        storage.write_arrays(path, header, arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        header, arrays = storage.read_arrays(path)
        for group in _GROUPS:
            named = enumerate(header[group].items())
            header[group] = {name: (dims, arrays[f"{group}.{n}"]) for n, (name, dims) in named}
        header["programs"] = {
            (kind, shape, Form.of(*form)): digest
            for (kind, shape, form), digest in header["programs"]
        }
        header["compared"] = {tuple(pair): Likeness(x) for pair, x in header["compared"]}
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
    return {name: text for name, text in texts.items() if text} | _versions()


@cache
def _versions() -> dict[str, str]:
    found = {name: version(name) for name in ("mnljax", "jaxlib", "flax", "numpy", "xarray")}
    found["python"] = platform.python_version()
    return {f"{name}_version": number for name, number in found.items()}


def _describing_programs(programs: Programs) -> list[Any]:
    kinds, shapes = programs.experiment.of_kind, programs.experiment.of_shape
    found = [programs.of_facts(shape) for shape in shapes]
    found += [programs.of_constants(kind, shape) for kind in kinds for shape in shapes]
    return [(one.digest, list(one.returns)) for one in found]


def _facts(programs: Programs) -> Variables:
    envs = zip(programs.experiment.shapes, programs.experiment.envs, strict=True)
    facts = jax.device_get([programs.of_facts(shape)(env) for shape, env in envs])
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
        program = programs.of_constants(experiment.kinds[row], experiment.shapes[position])
        if program.returns:
            for name, value in program(*arguments).items():
                table[name][row, position] = value
    return {name: (RUNS[:2], values) for name, values in table.items()}
