"""Experiment files (docs/experiments.md)."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.lib import format as npy

from mnljax import memory, validation
from mnljax.agents.base import as_agent
from mnljax.envs import Env, from_prior
from mnljax.experiments import catalogue
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.labels import MOST_SETTINGS, Label, grid, grid_size, require_text
from mnljax.experiments.toml import Document, Place

BUILTIN = Path(__file__).with_name("builtin.toml")
MOST_PAIRINGS = 10**7  # of an agent with an instance
MOST_ARRAY_BYTES = 2 * 10**9

_PASSED_ON = "seeds", "episodes", "diagnostics", "batch_size", "digits", "title"
_TOP_LEVEL = *_PASSED_ON, "key", "precision", "env", "envs", "agents"
_ENV_KEYS = "name", "instances", "file", "prior"
# An .npz file needs no `name` if it holds one of these arrays.
_IMPORTERS = {
    "features": "from_arrays",
    "parents": "from_factored",
    "transitions": "from_tabular",
    "psi": "from_exponential_family",
    "arms": "from_logistic_bandit",
    "A": "linear_quadratic",
}
_LONGEST_HEADER = 2**14
_UNREADABLE = (
    *(ValueError, OSError, EOFError, RuntimeError),
    *(SyntaxError, TokenError, zipfile.BadZipFile, zlib.error),
)


class _File(Document):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.finder = catalogue.Finder(path.resolve().parent)


def load_experiment(path: str | Path | None = None, **overrides: Any) -> Experiment:
    """The experiment in a TOML file, or the built-in one.

    `overrides`, such as `seeds=8`, replace top-level values.
    """
    document = _File(BUILTIN if path is None else Path(path))
    _require_known(document, (), _TOP_LEVEL)
    top = document.root | overrides
    for name in ("seeds", "episodes", "agents"):
        if name not in top:
            raise document.error((), f"{name} is missing")
    if ("env" in top) == ("envs" in top):
        raise document.error((), "give either one [env] table, or [envs.LABEL] tables")
    with document.blame(()):
        precision = top.get("precision", np.dtype(jax.numpy.result_type(float)).name)
        validation.choice("precision", precision, ("float32", "float64"))
        if not isinstance(top.get("title", ""), str):
            raise ValueError("title must be text, in quotes")
        require_text("title", top.get("title", ""))
        key = jax.random.key(validation.count("key", top.get("key", 0), least=0, most=2**31 - 1))
        with jax.enable_x64(precision == "float64"):
            agent_tables = _tables(document, "agents")
            env_tables: list[Place] = [("env",)] if "env" in top else _tables(document, "envs")
            _require_few(document, agent_tables, env_tables)
            agents = _merged(document, agent_tables, _agents)
            envs = _merged(document, env_tables, partial(_envs, key=key))
            options = {name: top[name] for name in _PASSED_ON if name in top}
            return Experiment(envs, agents, key=key, source=document.text, **options)


def _tables(document: _File, name: str) -> list[Place]:
    if not isinstance(document.root[name], dict) or not document.root[name]:
        raise document.error((name,), f"write one [{name}.LABEL] table for each")
    return [(name, label) for label in document.root[name]]


def _require_few(document: _File, agent_tables: list[Place], env_tables: list[Place]) -> None:
    """Count what the tables multiply out to, before any of it is built."""
    totals = {"agents": 0, "instances": 0}
    for place in agent_tables + env_tables:
        if not isinstance(document[place], dict):
            header = "env" if place == ("env",) else f"{place[0]}.LABEL"
            raise document.error(place, f"expected a table; put its options under [{header}]")
        with document.blame(place):
            what = "agents" if place[0] == "agents" else "instances"
            copies = 1 if what == "agents" else _instance_count(document, place)
            totals[what] += copies * grid_size(_options(document, place, but=("name",)))
            if totals[what] > MOST_SETTINGS:
                raise ValueError(
                    f"this table takes the file over {MOST_SETTINGS:,} {what}; ask for fewer"
                )
    if math.prod(totals.values()) > MOST_PAIRINGS:
        raise ValueError(
            "{agents:,} agents on {instances:,} instances are over {:,} pairings; "
            "ask for fewer".format(MOST_PAIRINGS, **totals)
        )


def _instance_count(document: _File, place: Place) -> int:
    """For each setting of a table. A generator's own `instances` is an option like any other."""
    named, options = _generator(document, place), _options(document, place, but=())
    if named and "instances" in catalogue.parameters(named):
        return 1
    return validation.count("instances", options.get("instances", 1), most=MOST_SETTINGS)


def _merged(document: _File, places: Iterable[Place], build: Callable) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for place in places:
        with document.blame(place):
            built = build(document, place)
        if taken := merged.keys() & built.keys():
            raise document.error(place, f"the label {taken.pop()!r} is used twice")
        merged |= built
    return merged


def _agents(document: _File, place: Place) -> dict[str, Any]:
    factory = _factory(document, place, "agent", catalogue.NAMED_AGENTS, place[-1])
    own = catalogue.parameters(factory).keys()
    wraps = "agent" in own and isinstance(document[place].get("agent"), str | list)
    if not wraps:
        _require_known(document, place, ("name", *own), factory)

    def build(**options: Any) -> Any:
        if wraps:  # the options that are not the wrapper's are for the agent that it names
            inner = document.finder.find("agent", str(options["agent"]), catalogue.AGENTS)
            _require_known(document, place, ("name", *own, *catalogue.parameters(inner)), inner)
            passed_on = {name: options.pop(name) for name in list(options) if name not in own}
            options["agent"] = _call(inner, passed_on)
        return as_agent("what it names", _call(factory, options))

    return grid(place[-1], build, **_options(document, place, but=("name",)))


def _generator(document: _File, place: Place) -> Callable | None:
    """None for a table that leaves it to the arrays in its file."""
    table = document[place]
    if "name" not in table and "file" in table:
        return None
    if "name" not in table and place == ("env",):
        raise ValueError("name is missing; give one, or write an [envs.NAME] table for each")
    return _factory(document, place, "environment", catalogue.ENVS, place[-1])


def _envs(document: _File, place: Place, key: Array) -> dict[str, list[Env]]:
    table, options = document[place], _options(document, place, but=("name",))
    if named := _generator(document, place):
        label = _name(named, table["name"]) if place == ("env",) else place[-1]
    else:
        files = np.ravel(options["file"])
        label = str(files[0]) if place == ("env",) and len(files) == 1 else place[-1]
    # No run's key descends from this one, since no instance has this position.
    root = jax.random.fold_in(key, 2**32 - 1)

    def build(**options: Any) -> list[Env]:
        # A generator's own parameter of the same name comes first.
        own = catalogue.parameters(named) if named else {}
        ours = {name: options.pop(name) for name in _ENV_KEYS if name in options.keys() - own}
        stored = _arrays(document, place, ours["file"]) if "file" in ours else {}
        factory = named or _importer(ours["file"], stored)
        accepted = catalogue.parameters(factory).keys()
        _require_known(document, place, (*_ENV_KEYS, *accepted - {"key"}), factory)
        for name in stored:
            if name in options:
                raise ValueError(f"{name} is also in {ours['file']}; give it once")
            if name not in accepted and not _takes_anything(factory):
                problem = catalogue.unknown("array", name, accepted)
                raise ValueError(f"file {ours['file']} has an {problem}")
        return _instances(
            factory, stored | options, root, ours.get("instances", 1), ours.get("prior")
        )

    return _unpacked(grid(label, build, **options))


def _importer(file: str, arrays: Collection[str]) -> Callable:
    for name, importer in _IMPORTERS.items():
        if name in arrays:
            return catalogue.ENVS[importer]
    raise ValueError(f"file {file} has no array called {' or '.join(_IMPORTERS)}; give a name")


def _instances(factory: Callable, options: Any, key: Array, count: Any, prior: Any) -> list[Env]:
    count, random = validation.count("instances", count), "key" in catalogue.parameters(factory)

    def draw(number: int) -> Env:
        return _call(
            factory, options | ({"key": jax.random.fold_in(key, number)} if random else {})
        )

    first = draw(0)
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(first)) + 2**14
    memory.require(f"{count:,} instances", count * size, "use fewer")
    if prior is None:
        return [first, *(draw(number) if random else first for number in range(1, count))]
    weight = validation.number("prior", prior)
    return from_prior(jax.random.fold_in(key, 2**32 - 1), first, count, regularization=weight)


def _takes_anything(factory: Callable) -> bool:
    return any(one.kind is one.VAR_KEYWORD for one in catalogue.parameters(factory).values())


def _name(factory: Callable, default: str) -> str:
    return getattr(factory, "__name__", default).replace("<lambda>", default)


def _unpacked(built: Mapping[Any, list[Any]]) -> dict[str, list[Env]]:
    """A factory such as `suite` gives several problems by name."""
    envs: dict[str, list[Env]] = {}
    for label, draws in built.items():
        if isinstance(draws[0], Mapping):
            envs |= {Label(name, label.options): [x[name] for x in draws] for name in draws[0]}
        else:
            envs[label] = draws
    return envs


def _factory(document: _File, place: Place, what: str, builtin: Any, default: str) -> Callable:
    table = document[place]
    with document.blame((*place, "name") if "name" in table else place):
        name = table.get("name", default)
        if not isinstance(name, str):
            raise ValueError(f"name is {name!r}; give one name, in quotes, and a table for each")
        return document.finder.find(what, name, builtin)


def _require_known(
    document: _File, place: Place, known: Collection[str], factory: Callable | None = None
) -> None:
    if factory and _takes_anything(factory):
        return
    for name in document[place]:
        if name not in known:
            misplaced = place and name in _TOP_LEVEL
            message = catalogue.unknown("key", name, known)
            moved = f"{name} belongs at the top of the file, above the first table"
            raise document.error((*place, name), moved if misplaced else message)


def _options(document: _File, place: Place, but: Collection[str]) -> dict[str, Any]:
    """For `grid`: sweep axes as lists, and arrays as tuples."""

    def read(name: str, value: Any) -> Any:
        if isinstance(value, dict) and list(value) == ["each"] and isinstance(value["each"], list):
            return value["each"]
        if isinstance(value, dict) and list(value) == ["value"]:
            return tuple(value["value"]) if isinstance(value["value"], list) else value["value"]
        if isinstance(value, list):
            is_array = name in catalogue.ARRAYS or any(isinstance(x, list) for x in value)
            return tuple(value) if is_array else value
        return value

    return {name: read(name, value) for name, value in document[place].items() if name not in but}


def _call(factory: Callable, options: dict[str, Any]) -> Any:
    for name, one in catalogue.parameters(factory).items():
        variadic = one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        if one.default is one.empty and name not in options and not variadic:
            raise ValueError(f"{name} is missing")
        if one.default is None and isinstance(options.get(name), str) and options[name] == "auto":
            del options[name]
        numeric = one.annotation in (int, float, "int", "float") or type(one.default) is float
        if numeric and isinstance(options.get(name), bool):
            raise ValueError(f"{name} is a boolean; pass a number")
    return factory(**options)


def _arrays(document: _File, place: Place, file: Any) -> dict[str, Any]:
    path = document.path.parent / Path(str(file)).expanduser()
    try:
        with zipfile.ZipFile(path) as archive:
            members = {one.filename.removesuffix(".npy"): one for one in archive.infolist()}
            size = sum(_unpacked_bytes(archive, member) for member in members.values())
            if size > MOST_ARRAY_BYTES:
                raise ValueError(
                    f"in float64 they take {size / 1e9:,.1f} GB, and the limit is "
                    f"{MOST_ARRAY_BYTES / 1e9:g} GB; build so large a problem in Python"
                )
            memory.require("they", 2 * size, "use a smaller problem")
            return {name: _array(archive, member) for name, member in members.items()}
    except _UNREADABLE as error:
        message = f"cannot read {path} as arrays saved by numpy.savez: {error}"
        raise document.error((*place, "file"), message) from None


def _unpacked_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """From its header alone, which NumPy would trust with an allocation."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed in another way")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_LONGEST_HEADER))
    old = npy.read_magic(start) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(start)
    if dtype.hasobject:
        raise ValueError(f"{member.filename} holds Python objects")
    if start.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"{member.filename} does not hold the {shape} array that it declares")
    return math.prod(shape) * max(dtype.itemsize, 8)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """NumPy reads in pieces, so no more is unpacked than was declared."""
    with archive.open(member) as file:
        return npy.read_array(file)
