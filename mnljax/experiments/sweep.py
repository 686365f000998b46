"""Many runs: agents × instances × seeds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.agents.base import Agent, as_agent
from mnljax.diagnostics import wanted
from mnljax.envs import Env
from mnljax.experiments import layout
from mnljax.experiments.workers import play_tiles

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    envs: Env | Sequence[Env] | Mapping[str, Env],
    agents: Agent | Mapping[str, Agent],
    seeds: int | Sequence[int],
    episodes: int,
    *,
    diagnostics: bool | Iterable[str] = False,
    key: Array | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Run every agent on every instance with every seed, on all cores or on the GPU.

    Args:
        envs: an environment, or a list or dict of them, which may differ in shape.
        agents: agents by label, or one agent.
        seeds: how many seeds, counted from 0, or the seeds themselves.
        episodes: the length of each run.
        diagnostics: True to record all (docs/diagnostics.md), or the names of some.
        key: the root of all randomness; `jax.random.key(0)` by default.
        batch_size: how many runs advance together; by default it suits the device.
        progress: whether to show a progress bar when standard error is a terminal.

    Returns:
        `regret` and `cumulative_regret` by agent, instance, seed and episode, with the constants
        that each agent used (docs/sweeps.md).
    """
    from mnljax.experiments import results

    names = list(envs) if isinstance(envs, Mapping) else None
    envs, agents, numbers = _checked_envs(envs), _checked_agents(agents), _checked_seeds(seeds)
    episodes = validation.count("episodes", episodes)
    key = jax.random.key(0) if key is None else validation.random_key(key)
    width = None if batch_size is None else validation.count("batch_size", batch_size)
    device = jnp.zeros(()).device
    _require_fits(envs, agents)
    asked = wanted(diagnostics, envs, agents.values())
    shape = len(agents), len(envs), len(numbers), episodes

    # A diagnostic stays NaN for an agent that does not have it.
    tables: dict[str, np.ndarray] = defaultdict(
        partial(np.full, shape, np.nan, jnp.result_type(float))
    )
    with _progress_bar(math.prod(shape), progress) as report:

        def store(
            row: int, tile: layout.Tile, played: slice, record: dict[str, np.ndarray]
        ) -> None:
            runs = tile.instances[: tile.used], tile.seeds[: tile.used]
            for name, values in record.items():
                tables[name][row, *runs, played] = values[: tile.used]
            report(tile.used * (played.stop - played.start))

        for row, agent in enumerate(agents.values()):
            plan = layout.tiles(envs, agent, len(numbers), device, width)
            play_tiles(key, envs, agent, numbers, episodes, asked, plan, partial(store, row))
    labelled = results.dataset(envs, agents, numbers, tables, key, device)
    return labelled if names is None else labelled.assign_coords(instance=names)


@contextmanager
def _progress_bar(episodes: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (wanted and console.is_terminal)
    ) as bar:
        task = bar.add_task("Sweeping", total=episodes)
        yield lambda played: bar.advance(task, played)


def _checked_envs(envs: Any) -> list[Env]:
    envs = envs.values() if isinstance(envs, Mapping) else envs
    listed = list(envs) if isinstance(envs, Iterable) else [envs]
    if not listed:
        raise ValueError("envs is empty; pass an environment or a list of them")
    for position, env in enumerate(listed):
        if not isinstance(env, Env):
            raise ValueError(
                f"envs[{position}] is a {type(env).__name__}; "
                "pass an environment, such as mnljax.envs.riverswim()"
            )
        if env.model.batch_rank:
            raise ValueError(f"envs[{position}] is a batch made by vmap; pass a list of instances")
    return listed


def _checked_agents(agents: Any) -> dict[str, Agent]:
    labelled = dict(agents) if isinstance(agents, Mapping) else {"agent": agents}
    if not labelled or isinstance(agents, list | tuple):
        raise ValueError("agents must be a dict from labels to agents, with at least one entry")
    for label in labelled:
        if not isinstance(label, str):
            raise ValueError(f"agents has the label {label!r}; use a string, such as '{label}'")
    return {label: as_agent(f"agents[{label!r}]", agent) for label, agent in labelled.items()}


def _require_fits(envs: Sequence[Env], agents: Mapping[str, Agent]) -> None:
    for (label, agent), (position, env) in product(agents.items(), enumerate(envs)):
        try:
            agent.check(env.model)
        except ValueError as error:
            raise ValueError(f"agents[{label!r}] cannot run on envs[{position}]: {error}") from None


def _checked_seeds(seeds: Any) -> np.ndarray:
    if np.ndim(seeds) == 0:
        return np.arange(validation.count("seeds", seeds), dtype=np.uint32)
    listed = validation.real_array("seeds", seeds)
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"seeds has shape {listed.shape}; pass a count or a list of seeds")
    validation.indices("seeds", listed, 2**32)
    first = np.isin(np.arange(listed.size), np.unique(listed, return_index=True)[1])
    validation.require("seeds", first, listed, "repeats {:.0f}; list each seed once")
    return listed.astype(np.uint32)
