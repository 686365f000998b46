"""Many runs: agents × instances × seeds."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.agents import Agent
from mnljax.envs import FiniteEnv
from mnljax.experiments import layout, tiles
from mnljax.simulation import check_agent

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    envs: FiniteEnv | Sequence[FiniteEnv],
    agents: Agent | Mapping[str, Agent],
    seeds: int | Sequence[int],
    episodes: int,
    *,
    key: Array | None = None,
    batch_size: int | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Run every agent on every instance with every seed, on all cores or on the GPU.

    Args:
        envs: an environment, or a list of them, which may differ in shape.
        agents: agents by label, or one agent.
        seeds: how many seeds, counted from 0, or the seeds themselves.
        episodes: the length of each run.
        key: the root of all randomness; `jax.random.key(0)` by default.
        batch_size: how many runs advance together; by default it suits the device.
        progress: whether to show a progress bar when standard error is a terminal.

    Returns:
        `regret` and `cumulative_regret` by agent, instance, seed and episode, with the constants
        that each agent used (docs/sweeps.md).
    """
    from mnljax.experiments import results

    envs, agents, numbers = _checked_envs(envs), _checked_agents(agents), _checked_seeds(seeds)
    episodes = validation.count("episodes", episodes)
    key = jax.random.key(0) if key is None else validation.random_key(key)
    width = None if batch_size is None else validation.count("batch_size", batch_size)
    device = jnp.zeros(()).device

    regret = np.empty((len(agents), len(envs), len(numbers), episodes), jnp.result_type(float))
    plan = list(layout.tiles(envs, len(numbers), device, width))
    with _progress_bar(regret.size, progress) as report:
        for agent, out in zip(agents.values(), regret, strict=True):
            _play_tiles(key, envs, agent, numbers, plan, device, out, report)
    return results.dataset(envs, agents, numbers, regret, key, device)


def _play_tiles(
    key: Array,
    envs: list[FiniteEnv],
    agent: Agent,
    seeds: np.ndarray,
    plan: list[layout.Tile],
    device: Any,
    out: np.ndarray,
    report: Callable[[int], None],
) -> None:
    """Fill `out` [instance, seed, episode] with one agent's regret."""
    agent = tiles.side_by_side([agent])
    stop, starting, x64 = threading.Event(), threading.Lock(), jax.enable_x64.value

    @lru_cache(maxsize=1)
    def dynamics_of(sources: tuple[int, ...]) -> Any:
        return tiles.prepare(tiles.side_by_side([envs[position] for position in sources]))

    def play(tile: layout.Tile) -> None:
        # JAX's settings belong to a thread, so the caller's are set again here.
        with jax.enable_x64(x64), jax.default_device(device):
            with starting:  # threads that met a new shape together would each compile it
                if stop.is_set():
                    return
                dynamics = dynamics_of(tile.sources)
                keys, state = tiles.begin(key, tile.instances, seeds[tile.seeds], dynamics, agent)
                tiles.advance(keys, dynamics, agent, state, 0, 0)
            runs = tile.instances[: tile.used], tile.seeds[: tile.used]
            for played, regret in tiles.chunks(keys, dynamics, agent, state, out.shape[-1]):
                out[*runs, played] = regret[: tile.used]
                report(regret[: tile.used].size)
                if stop.is_set():
                    return

    with ThreadPoolExecutor(layout.workers(device)) as pool:
        try:
            for finished in as_completed([pool.submit(play, tile) for tile in plan]):
                finished.result()
        finally:
            stop.set()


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


def _checked_envs(envs: Any) -> list[FiniteEnv]:
    listed = list(envs) if isinstance(envs, Sequence | Iterator) else [envs]
    if not listed:
        raise ValueError("envs is empty; pass an environment or a list of them")
    for position, env in enumerate(listed):
        if not isinstance(env, FiniteEnv):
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
    for label, agent in labelled.items():
        if not isinstance(label, str):
            raise ValueError(f"agents has the label {label!r}; use a string, such as '{label}'")
        check_agent(f"agents[{label!r}]", agent)
    return labelled


def _checked_seeds(seeds: Any) -> np.ndarray:
    if np.ndim(seeds) == 0:
        return np.arange(validation.count("seeds", seeds), dtype=np.uint32)
    listed = validation.real_array("seeds", seeds)
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"seeds has shape {listed.shape}; pass a count or a list of seeds")
    whole = (listed >= 0) & (listed < 2**32) & (listed == np.floor(listed))
    validation.require("seeds", whole, listed, "is {:g}; use a whole number from 0 to 2**32 - 1")
    first = np.isin(np.arange(listed.size), np.unique(listed, return_index=True)[1])
    validation.require("seeds", first, listed, "repeats {:.0f}; list each seed once")
    return listed.astype(np.uint32)
