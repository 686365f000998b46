"""A checked description of many runs: agents × instances × seeds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import memory, storage, validation
from mnljax.agents.base import Agent, as_agent
from mnljax.diagnostics import wanted
from mnljax.envs import Env
from mnljax.experiments import labels, recording
from mnljax.models.kinds import continues
from mnljax.pytree import classes_in
from mnljax.tiling import MOST_DIAGNOSTICS

# An environment, a list of instances of one problem, or a dict of either by label.
Envs = Env | Sequence[Env] | Mapping[str, Env | Sequence[Env]]


class Experiment:
    """The arguments of `sweep` that decide its results, which documents them."""

    def __init__(
        self,
        envs: Envs,
        agents: Agent | Mapping[str, Agent],
        seeds: int | Sequence[int],
        episodes: int,
        *,
        diagnostics: bool | Iterable[str] = False,
        key: Array | None = None,
        batch_size: int | None = None,
        digits: int | None = None,
        title: str = "",
        source: str = "",
    ) -> None:
        self.envs, self.instance_coordinates = _checked_envs(envs)
        self.agents = _checked_agents(agents)
        self.episodes = validation.count("episodes", episodes, most=2**31 - 1)
        self.key = jax.random.key(0) if key is None else validation.random_key(key)
        self.batch_size = None if batch_size is None else validation.count("batch_size", batch_size)
        labels.require_text("title", title)
        self.title, self.source = title, source

        listed = isinstance(seeds, Sequence | np.ndarray | Array) and not isinstance(seeds, str)
        shape = validation.real_array("seeds", seeds).shape if listed else ()
        count = shape[0] if shape else validation.count("seeds", seeds, most=2**32)
        runs = len(self.agents) * len(self.envs) * count
        if digits is None:
            digits = recording.default_digits(runs, self.episodes)
        self.digits = validation.count("digits", digits, most=7)
        self.ends = recording.recorded_episodes(self.episodes, self.digits)
        self.dtype = np.dtype(jnp.result_type(float))
        self._require_memory(runs, variables=1)  # before the checks that take time for each run
        _require_compatible(self.envs, self.agents)
        self.asked = wanted(diagnostics, self.envs, self.agents.values())
        recorded = 1 + (MOST_DIAGNOSTICS if self.asked is True else len(self.asked or ()))
        recorded += any(continues(env.model) for env in self.envs)
        self._require_memory(runs, recorded + any(x.certifies for x in self.agents.values()))
        self.seeds = _checked_seeds(seeds)

        self.labels = list(map(str, self.agents))
        self.settings = [jax.tree.map(_on_host, agent) for agent in self.agents.values()]
        # Agents of one kind on instances of one shape differ only in numbers, and share a program.
        self.kinds, self.shapes = _structures(self.settings), _structures(self.envs)
        self.of_kind = dict(zip(self.kinds, self.settings, strict=True))
        self.of_shape = dict(zip(self.shapes, self.envs, strict=True))

    def _require_memory(self, runs: int, variables: int) -> None:
        self.variables = variables
        self.result_bytes = runs * len(self.ends) * (8 + variables * self.dtype.itemsize)
        fix = "use fewer runs or diagnostics, or record fewer episodes with a lower `digits`"
        memory.require(f"the results of {runs:,} runs", 2 * self.result_bytes, fix)


def _on_host(leaf: Any) -> Any:
    return leaf if storage.is_key(leaf) else np.asarray(leaf, jnp.result_type(leaf))


def _structures(trees: Sequence[Any]) -> list[int]:
    """A number for each pytree, the same for those that differ only in their leaves' values."""
    numbers: dict[Any, int] = {}
    found = []
    for tree in trees:
        leaves, structure = jax.tree.flatten(tree)
        # Structures are equal where their classes differ, or static fields are 1 and 1.0.
        outline = structure, classes_in(tree), str(structure), *((x.shape, x.dtype) for x in leaves)
        found.append(numbers.setdefault(outline, len(numbers)))
    return found


def _checked_envs(envs: Any) -> tuple[list[Env], dict[str, Any]]:
    """Every instance, and their coordinates in the results.

    Several problems take turns, so that more instances of each leave the others in their places.
    """
    by_label = envs if isinstance(envs, Mapping) else {"": envs}
    lists = {name: list(x) if isinstance(x, Iterable) else [x] for name, x in by_label.items()}
    if not lists or not all(lists.values()):
        raise ValueError("envs is empty; pass an environment or a list of them")
    places = sorted(
        ((draw, name) for name, own in lists.items() for draw in range(len(own))),
        key=lambda place: place[0],
    )
    for draw, name in places:
        env, place = lists[name][draw], f"envs[{name!r}]" if name != "" else f"envs[{draw}]"
        if not isinstance(env, Env):
            raise ValueError(
                f"{place} is a {type(env).__name__}; "
                "pass an environment, such as mnljax.envs.riverswim()"
            )
        if np.ndim(env.model.initial) > 1:
            raise ValueError(f"{place} is a batch made by vmap; pass a list of instances")
    names = [name for _, name in places]
    coordinates: dict[str, Any] = {"instance": ("instance", np.arange(len(places)))}
    if isinstance(envs, Mapping):
        coordinates |= labels.coordinates(names, "instance", "problem", "env_")
        coordinates["environment"] = "instance", list(map(str, names))
        if all(isinstance(env, Env) for env in envs.values()):
            coordinates["instance"] = coordinates["environment"]
    return [lists[name][draw] for draw, name in places], coordinates


def _checked_agents(agents: Any) -> dict[str, Agent]:
    labelled = dict(agents) if isinstance(agents, Mapping) else {"agent": agents}
    if not labelled or isinstance(agents, list | tuple):
        raise ValueError("agents must be a dict from labels to agents, with at least one entry")
    for label in labelled:
        if not isinstance(label, str):
            raise ValueError(f"agents has the label {label!r}; use a string, such as '{label}'")
        labels.require_text("the label", label)
    labelled = {label: as_agent(f"agents[{label!r}]", x) for label, x in labelled.items()}
    for path, leaf in jax.tree.leaves_with_path(labelled):
        if not isinstance(leaf, int | float | np.generic | np.ndarray | Array):
            raise ValueError(
                f"agents{jax.tree_util.keystr(path)} is {leaf!r}, which is no number or array; "
                "declare that field with flax.struct.field(pytree_node=False)"
            )
    return labelled


def _require_compatible(envs: Sequence[Env], agents: Mapping[str, Agent]) -> None:
    for (label, agent), (position, env) in product(agents.items(), enumerate(envs)):
        try:
            agent.check(env.model)
        except ValueError as error:
            raise ValueError(f"agents[{label!r}] cannot run on envs[{position}]: {error}") from None


def _checked_seeds(seeds: Any) -> np.ndarray:
    if np.ndim(seeds) == 0:
        return np.arange(int(seeds), dtype=np.uint32)
    listed = validation.indices("seeds", seeds, 2**32)
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"seeds has shape {listed.shape}; pass a count or a list of seeds")
    first = np.isin(np.arange(listed.size), np.unique(listed, return_index=True)[1])
    validation.require("seeds", first, listed, "repeats {}; list each seed once")
    return listed.astype(np.uint32)
