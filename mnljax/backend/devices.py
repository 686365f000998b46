"""The devices at hand, how many runs advance together on each, and how they are compiled."""

import math
import os
from collections.abc import Sequence
from typing import Any

import jax

from mnljax import memory

VECTOR = 16  # the runs that fill a CPU's widest register
_LARGE_STAGE = 2**16

_LEVEL = "xla_backend_optimization_level"


def _level(level: int) -> dict[str, Any]:
    return {} if _LEVEL in os.environ.get("XLA_FLAGS", "") else {_LEVEL: level}


SET_UP_OPTIONS = _level(1)  # for programs that run once
# LLVM's highest level takes a third longer to compile, and its code is no faster.
RUN_OPTIONS: dict[str, Any] = _level(2) | {
    "xla_cpu_prefer_vector_width": 512,
    # Or else each process would time a GPU's matrix products, and may choose other ones.
    "xla_gpu_exclude_nondeterministic_ops": True,
}
SWEEP_OPTIONS: dict[str, Any] = RUN_OPTIONS | {
    # Approximate square roots differ between vector widths, so results would depend on the tile.
    "xla_cpu_enable_platform_dependent_math": False,
    # Tiles already occupy every core.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}


def sweep_options(stage_size: int) -> dict[str, Any]:
    """For a tile whose runs touch this many numbers in a stage, between them."""
    if stage_size < _LARGE_STAGE:
        return SWEEP_OPTIONS
    # XLA makes one kernel of a whole loop. That saves a small tile a fifth, and slows a large one.
    passes = SWEEP_OPTIONS["xla_disable_hlo_passes"] + ",small-while-loop-hoisting"
    return SWEEP_OPTIONS | {"xla_disable_hlo_passes": passes}


def even_width(runs: int, widest: int) -> int:
    """The whole vectors that hold each of the fewest equal tiles of about `widest` runs or less."""
    # With too few runs to fill a vector, each runs alone and XLA vectorises over its states.
    if min(runs, widest) < VECTOR // 2:
        return 1
    return math.ceil(runs / math.ceil(runs / widest) / VECTOR) * VECTOR


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_devices() -> list[Any]:
    """All of this process's, unless the user has chosen a default device."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def workers(devices: Sequence[Any]) -> list[Any]:
    """The device of each thread. One thread per core keeps a CPU busy; one feeds an accelerator."""
    if devices[0].platform != "cpu":
        return list(devices)
    return [devices[i % len(devices)] for i in range(max(cores(), len(devices)))]


def device_bytes(device: Any) -> int | None:
    if device.platform == "cpu":
        return memory.available()
    return (device.memory_stats() or {}).get("bytes_limit") or None


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)
