"""Jobs that each live in a fresh process, so that compiling and peak memory are their own."""

import os
import resource
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

import jax

from benchmarks.reporting import seconds

# Several processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# So that glibc keeps freed buffers. Mapping them anew would slow a short job, plain `vmap` most.
_KEEP_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "9" * 11,
}
_built: list[Callable[[], Any]] = []


class Timing(NamedTuple):
    warm: float  # seconds, the best of three
    compiling: float  # what the first call took beyond that
    megabytes: float
    answer: Any


def peak_megabytes() -> float:
    """The most that this process has held: on its GPU if it has one, or else in all."""
    if on_device := jax.local_devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"] / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def side_by_side(builders: Mapping[str, Callable[[], Callable[[], Any]]]) -> dict[str, Timing]:
    """Time the job that each builder returns. The processes take turns."""
    with ExitStack() as stack, mock.patch.dict(os.environ, _KEEP_MEMORY):
        pools = {name: stack.enter_context(fresh_process()) for name in builders}
        first = {name: pools[name].submit(_first, x).result() for name, x in builders.items()}
        rounds = [{name: x.submit(_again).result() for name, x in pools.items()} for _ in range(3)]
    warm = {name: min(one[name][0] for one in rounds) for name in builders}
    return {
        name: Timing(warm[name], max(first[name] - warm[name], 0), *rounds[-1][name][1:])
        for name in builders
    }


def _first(build: Callable[[], Callable[[], Any]]) -> float:
    _built.append(build())
    return seconds(_built[0])


def _again() -> tuple[float, float, Any]:
    started, answer = time.perf_counter(), _built[0]()
    return time.perf_counter() - started, peak_megabytes(), answer
