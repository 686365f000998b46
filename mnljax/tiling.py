"""How many runs advance together on a CPU, the memory that they need, and how they compile."""

import math
import os
from typing import Any

import jax

from mnljax.agents import Agent
from mnljax.kernels.runs import VECTOR
from mnljax.models import Model

MOST_CHUNK_EPISODES = 512  # a sweep plays at most this many in one call

# A tile is as wide as keeps one stage's tables, or the Hessians, in a core's own cache.
_CACHED_NUMBERS = 2**15
_WIDEST_CPU_TILE = 128
_CPU_TILE_BYTES = 2**29


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tile_bytes(model: Model, agent: Agent, width: int) -> int:
    """A generous estimate of what a tile needs on its device."""
    numbers = model.run_size + agent.working_size(model) + 2 * MOST_CHUNK_EPISODES
    return width * model.initial.dtype.itemsize * numbers


def cpu_width(model: Model, agent: Agent, runs: int) -> int:
    """For a core that has `runs` to play."""
    if agent.vectorises_alone(model):
        return 1
    hessians = model.parameter_shape[0] * math.prod(model.parameter_shape)
    cached = _CACHED_NUMBERS // max(model.stage_size, hessians // 4)
    cached = min(max(cached, VECTOR), _WIDEST_CPU_TILE)
    width = min(cached, _CPU_TILE_BYTES // tile_bytes(model, agent, 1), runs)
    # With too few runs to fill a vector, each runs alone and XLA vectorises over its states.
    if width < VECTOR // 2:
        return 1
    return max(2 ** int(math.log2(width)), VECTOR)


def widest_mapped(model: Model, agent: Agent) -> int | None:
    """For a user's `vmap`, which has one thread: wide enough for XLA to divide among the cores."""
    if jax.default_backend() != "cpu":
        return None
    if cpu_width(model, agent, _WIDEST_CPU_TILE) == 1:
        return 1
    return min(_WIDEST_CPU_TILE * cores(), _CPU_TILE_BYTES // tile_bytes(model, agent, 1))


def compiler_options(alone: bool) -> dict[str, Any]:
    """For one run or for a tile of several. They affect CPUs only."""
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if alone and jax.__version_info__ < (0, 11):  # its default does not vectorise over states
        options["xla_cpu_use_fusion_emitters"] = False
    return options
