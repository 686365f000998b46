"""Every agent on every family of model, through the command line, `sweep` and `run`.

Each cell is a fresh process with one core of a CPU to itself, so that all cores measure at once.
"""

import io
import os
import queue
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import mnljax as mj
from benchmarks import family_baselines
from benchmarks.contestants import COSTLY
from benchmarks.isolation import fresh_process, peak_megabytes
from benchmarks.reporting import print_table, seconds
from mnljax import cli
from mnljax.experiments.catalogue import AGENTS

# The [env] table of an experiment file, small and large.
FAMILIES = {
    "dense": (
        "name = 'random_mnl'",
        "name = 'random_mnl'\nstates = 100\nactions = 5\noutcomes = 5\ndim = 16",
    ),
    "tabular": ("name = 'blind_river'", "name = 'blind_river'\nstates = 100\nhorizon = 120"),
    "grid": ("name = 'sinusoidal'\npoints = 21\nlimit = 3", "name = 'sinusoidal'\npoints = 101"),
    "factored": ("name = 'sysadmin'\nmachines = 4", "name = 'sysadmin'\nmachines = 9"),
    "linear": ("name = 'laplacian'", "name = 'laplacian'\nsize = 12"),
}
_ONLY = {
    "factored": ("exp_ucrl", "exp_psrl", "psrl", "uniform"),
    "linear": ("exp_ucrl", "exp_psrl"),
}
_SEEDS, _SECONDS, _MOST_SECONDS = (64, 16), 0.3, 70


def rate(play: Callable[[int], object], runs: int = 1) -> float:
    """Episodes a second, of a warm job that plays as many as it is told, for about `_SECONDS`."""
    episodes = 1
    while (took := seconds(partial(play, episodes))) < _SECONDS:
        episodes = int(episodes * min(max(1.5 * _SECONDS / took, 2), 30))
    return runs * episodes / took


def _cell(name: str, family: str, large: bool, core: int | None) -> list[object]:
    signal.alarm(_MOST_SECONDS)
    if core is not None:
        os.sched_setaffinity(0, [core])
    seeds, compiling = 1 if name == COSTLY else _SEEDS[large], [0.0]

    def listen(event: str, duration: float, **details: object) -> None:
        if event.endswith(("backend_compile_duration", "mlir_module_duration", "trace_duration")):
            compiling[0] += duration * ("advance" in str(details.get("fun_name")))

    jax.monitoring.register_event_duration_secs_listener(listen)
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        file = Path(folder, "e.toml")
        file.write_text(
            f"seeds = {seeds}\nepisodes = 2\n[env]\n{FAMILIES[family][large]}\n[agents.{name}]"
        )
        cli.run(Path(folder), file)
        command, env = (
            time.time() - psutil.Process().create_time(),
            mj.load_experiment(file).envs[0],
        )
    agent, key = AGENTS[name](), jax.random.key(0)
    swept = rate(partial(mj.sweep, env, agent, seeds, progress=False), seeds)

    episodes = int(np.clip(swept * _SECONDS / 4, 1, 5000))
    alone = [
        seconds(lambda: mj.run(key, env, agent, episodes).regret.block_until_ready())
        for _ in range(2)
    ]
    numpy: object = ""
    if name.startswith("exp_"):
        loop = partial(family_baselines.run, 0, env, agent)
        loop(1)
        with threadpool_limits(1 if core is not None else None):
            numpy = rate(loop)
    rates = swept, episodes / alone[1], numpy
    return [
        *rates,
        f"{compiling[0]:.1f}",
        f"{alone[0] - alone[1]:.1f}",
        f"{command:.0f}",
        peak_megabytes(),
    ]


def agents(names: Sequence[str] = tuple(AGENTS), families: Sequence[str] = tuple(FAMILIES)) -> None:
    pinned = jax.default_backend() == "cpu" and hasattr(os, "sched_getaffinity")
    cores = queue.Queue()
    for core in os.sched_getaffinity(0) if pinned else [None]:
        cores.put(core)

    def row(case: tuple[str, str, bool]) -> list[object]:
        core, (name, family, large) = cores.get(), case
        with fresh_process() as process:
            try:
                cell = process.submit(_cell, *case, core).result()
            except BrokenProcessPool:
                cell = [f"no result in {_MOST_SECONDS} s"]
            finally:
                cores.put(core)
        return [name, family, "large" if large else "small", *cell]

    cases = [
        (name, family, large)
        for family in families
        for large in (False, True)
        for name in names
        if name in _ONLY.get(family, AGENTS)
    ]
    header = (
        "`sweep`",
        "`run`",
        "NumPy",
        "compile `sweep`, s",
        "compile `run`, s",
        "command, s",
        "peak MB",
    )
    with ThreadPoolExecutor(cores.qsize()) as threads:
        print_table(["agent", "model", "size", *header], threads.map(row, cases))
