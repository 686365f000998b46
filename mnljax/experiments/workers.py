"""Playing tiles on a pool of threads. XLA releases the GIL, so each thread uses a core."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax.agents import Agent
from mnljax.diagnostics import Wanted
from mnljax.envs import Env
from mnljax.experiments import layout, tiles


def play_tiles(
    key: Array,
    envs: Sequence[Env],
    agent: Agent,
    seeds: np.ndarray,
    episodes: int,
    asked: Wanted,
    plan: Iterable[layout.Tile],
    store: Callable[[layout.Tile, slice, dict[str, np.ndarray]], None],
) -> None:
    """Play one agent's tiles, handing each chunk to `store`, one call at a time.

    An error or Ctrl-C stops every thread at the end of its chunk.
    """
    agent, device, x64 = tiles.side_by_side([agent]), jnp.zeros(()).device, jax.enable_x64.value
    stop, starting, storing = threading.Event(), threading.Lock(), threading.Lock()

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
                play_more = partial(tiles.advance, keys, dynamics, agent, asked)
                play_more(state, 0, 0)
            for played, record in tiles.chunks(play_more, state, episodes):
                with storing:
                    store(tile, played, record)
                if stop.is_set():
                    return

    with ThreadPoolExecutor(layout.workers(device)) as pool:
        try:
            for finished in as_completed([pool.submit(play, tile) for tile in plan]):
                finished.result()
        finally:
            stop.set()
