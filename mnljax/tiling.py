"""How many runs advance together on a CPU, and the memory that they need."""

import math

from mnljax.agents import Agent
from mnljax.backend.devices import VECTOR, cores
from mnljax.models import Model
from mnljax.models.kinds import continues

MOST_CHUNK_EPISODES = 512  # a sweep plays at most this many in one call
MOST_DIAGNOSTICS = 10  # about as many as any agents have between them

# A tile is as wide as keeps one stage's tables, or the Hessians, in a core's own cache.
_CACHED_NUMBERS = 40 * 2**10
_WIDEST_CPU_TILE = 128
_CPU_TILE_BYTES = 768 * 2**20
_LARGE_PATH = 2**10  # numbers


def tile_bytes(model: Model, agent: Agent, width: int, diagnostics: bool = False) -> int:
    """An upper estimate of what a tile needs on its device, even with an instance for each run."""
    numbers = model.run_size * 5 // 4 + agent.working_size(model)
    records = 1 + agent.certifies
    if diagnostics:  # they may plan a second time, and keep every stage's tables
        numbers, records = 2 * numbers, records + MOST_DIAGNOSTICS
    return width * model.initial.dtype.itemsize * (numbers + 2 * records * MOST_CHUNK_EPISODES)


def widest_tile(model: Model, agent: Agent) -> int:
    """For one core of a CPU."""
    size = model.parameter_shape[0]
    numbers = max(model.stage_size, size * math.prod(model.parameter_shape) // 4)
    # One vector alone compiles to worse code, and only pays where the whitened features are huge.
    least = VECTOR if numbers * size > 2**16 else 2 * VECTOR
    cached = math.ceil(_CACHED_NUMBERS / numbers / VECTOR) * VECTOR
    return min(max(cached, least), _WIDEST_CPU_TILE, _most_runs(model, agent))


def widest_mapped(model: Model, agent: Agent) -> int:
    """For a user's `vmap`, which has one thread: wide enough for XLA to divide among the cores."""
    return min(_WIDEST_CPU_TILE * cores(), _most_runs(model, agent))


def _most_runs(model: Model, agent: Agent) -> int:
    # With no resets, a tile would wait for its slowest search, and copy its tables in every step.
    searches = continues(model) and agent.working_size(model) + model.stage_size > _LARGE_PATH
    if searches or agent.vectorises_alone(model):
        return 1
    return max(_CPU_TILE_BYTES // tile_bytes(model, agent, 1), 1)
