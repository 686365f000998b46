"""Experiment files (docs/experiments.md)."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from mnljax import memory, validation
from mnljax.agents.base import as_agent
from mnljax.envs import (
    Env,
    assortment_bandit,
    changing,
    continuing,
    from_function,
    from_prior,
    logistic_bandit,
    shown_start,
    switching,
    unknown_rewards,
)
from mnljax.experiments import catalogue
from mnljax.experiments.archives import read_arrays
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.labels import MOST_SETTINGS, Label, grid, grid_size, require_text
from mnljax.experiments.report_options import report_options
from mnljax.experiments.toml import Document, Place

BUILTIN = Path(__file__).with_name("builtin.toml")
MOST_PAIRINGS = 10**7  # of an agent with an instance

_PASSED_ON = "seeds", "episodes", "diagnostics", "batch_size", "digits", "title"
_TOP_LEVEL = *_PASSED_ON, "key", "precision", "env", "envs", "agents", "report"
_DRAW_KEYS = "instances", "prior"
_ENV_KEYS = "name", "file", *_DRAW_KEYS
# Parameters that may name a function of the user's.
_FUNCTIONS: dict[Callable, tuple[str, ...]] = {
    changing: ("make",),
    from_function: ("outcomes",),
    logistic_bandit: ("arms",),
    assortment_bandit: ("items", "prices"),
}
_LABELS = {"initial_state", "actions"}
_WRAPPERS = unknown_rewards, shown_start, continuing
# An .npz file needs no `name` if it holds one of these arrays.
_IMPORTERS = {
    "features": "from_arrays",
    "parents": "from_factored",
    "transitions": "from_tabular",
    "psi": "from_exponential_family",
    "arms": "from_logistic_bandit",
    "A": "linear_quadratic",
}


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
            _check_report(document, agents, envs)
            options = {name: top[name] for name in _PASSED_ON if name in top}
            return Experiment(envs, agents, key=key, source=document.text, **options)


def _check_report(document: _File, agents: Iterable[Any], envs: Iterable[Any]) -> None:
    """Now, and not after every run is played."""
    options = report_options(document)
    with document.blame(("report",) * ("report" in document.root)):
        options.check(list(agents), [x for one in envs for x in (one, one.group)])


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
            inner = document.finder.find("agent", str(options["agent"]), catalogue.PLAIN_AGENTS)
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
        ours = {name: options.pop(name) for name in _DRAW_KEYS if name in options.keys() - own}
        draw, random = _recipe(document, place, named, options)
        return _instances(draw, random, root, ours.get("instances", 1), ours.get("prior"))

    return _unpacked(grid(label, build, **options))


def _recipe(
    document: _File, place: Place, named: Callable | None, options: dict[str, Any]
) -> tuple[Callable[[Array], Any], bool]:
    """What builds a table's environment from a key, and whether it reads that key."""
    file = None if named and "file" in catalogue.parameters(named) else options.pop("file", None)
    stored = {} if file is None else read_arrays(document, place, file)
    factory = named or _importer(str(file), stored)
    accepted = catalogue.parameters(factory).keys()
    if not _takes_anything(factory):
        for name in sorted(options.keys() - (accepted - {"key"})):
            known = *_ENV_KEYS, *accepted - {"key"}
            raise document.error((*place, name), _unknown_key(place, name, known))
        for name in sorted(stored.keys() - accepted):
            raise ValueError(f"file {file} has an {validation.unknown('array', name, accepted)}")
    for name in sorted(stored.keys() & options.keys()):
        raise ValueError(f"{name} is also in {file}; give it once")
    for name in _FUNCTIONS.get(factory, ()):
        if isinstance(options.get(name), str) and ":" in options[name]:
            options[name] = document.finder.find("function", options[name], {})
    wrapped = "envs" if factory is switching else "env" if factory in _WRAPPERS else None
    given = options.pop(wrapped, None) if wrapped else None
    if wrapped == "envs" and not isinstance(given, tuple):
        raise ValueError('give envs, a list of tables such as { name = "riverswim" }')
    listed = () if given is None else given if wrapped == "envs" else (given,)
    if factory is from_function:
        options |= {name: _frozen(options[name]) for name in options.keys() & _LABELS}
    inner = [_inner_recipe(document, (*place, wrapped or ""), one) for one in listed]

    def draw(key: Array) -> Any:
        own = stored | options | ({"key": key} if "key" in accepted else {})
        # The first gets the key that it would have alone.
        built = [one(jax.random.fold_in(key, n) if n else key) for n, (one, _) in enumerate(inner)]
        if wrapped == "envs":
            return _call(factory, own | {"envs": built})
        if built and isinstance(built[0], Mapping):
            return {name: _call(factory, own | {"env": x}) for name, x in built[0].items()}
        return _call(factory, own | ({"env": built[0]} if built else {}))

    return draw, "key" in accepted or any(random for _, random in inner)


def _frozen(value: Any) -> Any:
    """A file has no tuples, so there a list stands for one."""
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _inner_recipe(document: _File, place: Place, given: Any) -> tuple[Callable, bool]:
    """For an environment within another, given by its name or as a table. It has no axes."""
    if not isinstance(given, str | dict) or not given or set(_DRAW_KEYS) & set(given):
        raise ValueError(
            f"{place[-1]} has {given!r}; give a name, or a table such as "
            '{ name = "riverswim", states = 8 }, and keep instances and prior outside it'
        )
    options = {"name": given} if isinstance(given, str) else dict(given)
    if not options.keys() & {"name", "file"}:
        raise ValueError(f"each table in {place[-1]} needs a name or a file")
    name = options.pop("name", None)
    named = None if name is None else document.finder.find("environment", str(name), catalogue.ENVS)
    arrays = {name: tuple(x) if isinstance(x, list) else x for name, x in options.items()}
    return _recipe(document, place, named, arrays)


def _importer(file: str, arrays: Collection[str]) -> Callable:
    for name, importer in _IMPORTERS.items():
        if name in arrays:
            return catalogue.ENVS[importer]
    raise ValueError(f"file {file} has no array called {' or '.join(_IMPORTERS)}; give a name")


def _instances(draw: Callable, random: bool, key: Array, count: Any, prior: Any) -> list[Env]:
    count, first = validation.count("instances", count), draw(jax.random.fold_in(key, 0))
    size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(first)) + 2**14
    memory.require(f"{count:,} instances", count * size, "use fewer")
    if prior is None:
        return [
            first,
            *(draw(jax.random.fold_in(key, n)) if random else first for n in range(1, count)),
        ]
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
            raise document.error((*place, name), _unknown_key(place, name, known))


def _unknown_key(place: Place, name: str, known: Collection[str]) -> str:
    if place and name in _TOP_LEVEL:
        return f"{name} belongs at the top of the file, above the first table"
    return validation.unknown("key", name, known)


def _options(document: _File, place: Place, but: Collection[str]) -> dict[str, Any]:
    """For `grid`: sweep axes as lists, and arrays as tuples."""

    table = document[place]
    arrays = catalogue.ARRAYS | ({"at"} if "envs" in table else set())
    if "theta" not in table and "file" not in table:  # a generator's are counts
        arrays -= {"arms", "items"}
    if "outcomes" in table and "initial_state" in table:
        arrays |= {"actions"}

    def read(name: str, value: Any) -> Any:
        if isinstance(value, dict) and list(value) == ["each"] and isinstance(value["each"], list):
            return value["each"]
        if isinstance(value, dict) and list(value) == ["value"]:
            return tuple(value["value"]) if isinstance(value["value"], list) else value["value"]
        if isinstance(value, list):
            is_array = name in arrays or any(isinstance(x, list) for x in value)
            return tuple(value) if is_array else value
        return value

    return {name: read(name, value) for name, value in table.items() if name not in but}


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
