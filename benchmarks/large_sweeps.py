"""Memory, scaling, precision and the cost of safety: python -m benchmarks.large_sweeps [TABLE ...]

Linux only. Commands run with 4 GB of address space, which is stricter than 4 GB of memory.
"""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import jax
import numpy as np
import xarray as xr

import mnljax as mj
from benchmarks.reporting import print_setup, print_table, seconds
from mnljax import storage
from mnljax.backend.devices import cores
from mnljax.experiments import workers
from mnljax.experiments.checkpoints import Checkpoints
from mnljax.experiments.folder import Folder

KEY, AGENT = jax.random.key(0), mj.agents.ucrl_mnl_ol()


def command(folder: Path, seeds: int, episodes: int, states: int = 20) -> subprocess.Popen:
    (folder / "e.toml").write_text(
        f"seeds = {seeds}\nepisodes = {episodes}\n"
        f"[env]\nname = 'random_mnl'\nstates = {states}\n[agents.ucrl_mnl_ol]"
    )
    limited = "prlimit", f"--as={4 * 10**9}", sys.executable, "-m", "mnljax", "run"
    arguments = *limited, folder / "e.toml", "--out", folder / "out"
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL)


def memory() -> None:
    """Whole commands, from start-up to the written figure."""

    def row(seeds: int, episodes: int, states: int) -> list[object]:
        with TemporaryDirectory() as name:
            started = time.perf_counter()
            _, status, usage = os.wait4(command(Path(name), seeds, episodes, states).pid, 0)
            took = time.perf_counter() - started
            size = Path(name, "out", "results.nc").stat().st_size if status == 0 else np.nan
        return [seeds, episodes, states, took, usage.ru_maxrss * 1024 / 1e9, size / 1e6]

    sizes = [(10**4, 100, 20), (10**5, 100, 20), (2, 10**5, 20), (2, 10**6, 20)]
    sizes += [(2, 100, 10**4), (2, 100, 10**5)]
    header = "seeds", "episodes", "states", "seconds", "peak GB", "results.nc, MB"
    print_table(header, (row(*size) for size in sizes))


def precision() -> None:
    """The precisions draw different random numbers. Actions are so alike that regret goes on."""
    angles, features = np.linspace(-0.6, 0.6, 12), np.zeros((2, 12, 2, 2))
    features[:, :, 1] = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    successors, rewards = np.broadcast_to([0, 1], (2, 12, 2)), np.outer([0, 1], np.ones(12))
    small = partial(mj.envs.from_arrays, features, successors, rewards, [0.5, 0.005], horizon=3)
    problems = {
        "ucrl_mnl_ol": (small, AGENT),
        "exp_psrl, Laplace": (small, mj.agents.exp_psrl(sampler="laplace")),
        "exp_psrl, Laplacian": (mj.envs.laplacian, mj.agents.exp_psrl()),
    }

    def cells(build, agent, x64: bool) -> list[str]:
        with jax.enable_x64(x64):
            curves = mj.sweep(build(), agent, 32, 10**6)["cumulative_regret"].squeeze("agent")
        late = curves.sel(episode=10**6) - curves.sel(episode=10**5)
        intervals = (mj.analysis.mean_interval(x) for x in (curves.sel(episode=10**6), late))
        return [f"{mean:,.1f} ± {half_width:.1f}" for mean, half_width in intervals]

    rows = ([name, *cells(*one, False), *cells(*one, True)] for name, one in problems.items())
    print_table(["agent", "float32", "its last 90%", "float64", "its last 90%"], rows)


def overhead() -> None:
    """Where a warm sweep of a minute in a folder spends its time.

    Each part is timed directly: two such sweeps differ by more than these parts take.
    """
    small, built_in = mj.envs.random_mnl(KEY), mj.load_experiment()
    many = [mj.envs.random_mnl(jax.random.key(i)) for i in range(500)]
    grid = mj.grid("online", mj.agents.ucrl_mnl_ol, radius=np.geomspace(0.01, 1, 64).tolist())
    sweeps = {
        "256 seeds": (small, AGENT, 256, 28_000),
        "35,000 seeds": (small, AGENT, 35_000, 200),
        "64 settings × 4 seeds": (small, grid, 4, 28_000),
        "500 instances × 16 seeds": (many, AGENT, 16, 600),
        "the 4 built-in agents": (built_in.envs, built_in.agents, 256, 60_000),
    }

    def row(name: str) -> list[object]:
        mj.sweep(*sweeps[name][:3], 1)
        with ExitStack() as stack:
            parts = (workers, "play_jobs"), (Checkpoints, "save"), (Folder, "_publish")
            playing, saving, writing = (_timed(stack, *part) for part in parts)
            out = stack.enter_context(TemporaryDirectory())
            whole = seconds(partial(mj.sweep, *sweeps[name], out=out, progress=False))
        identity, saved = whole - sum(playing) - sum(writing), sum(saving) / cores()
        share = f"{(identity + saved) / whole:.1%}"
        return [name, sweeps[name][3], whole, identity, saved, share, sum(writing)]

    header = (
        "runs",
        "episodes",
        "whole, s",
        "identity, s",
        "checkpoints, s",
        "both",
        "results.nc, s",
    )
    print_table(header, map(row, sweeps))


def _timed(stack: ExitStack, owner: object, name: str) -> list[float]:
    """A list that gains the duration of each call."""
    function, durations = getattr(owner, name), []

    def timing(*arguments: object) -> None:
        # A finished tile is saved while the next plays, so only the processor's time is lost.
        in_background = name == "save" and arguments[4].done == arguments[1].episodes
        clock = time.thread_time if in_background else time.perf_counter
        started = clock()
        function(*arguments)
        durations.append(clock() - started)

    stack.enter_context(mock.patch.object(owner, name, timing))
    return durations


def interruptions() -> None:
    """Signals at random moments. Lost work is at most the age of the oldest unfinished tile."""
    rng, size = random.Random(0), (256, 28_000)
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        whole, broken, rows = Path(first), Path(second), []
        command(whole, *size).wait()
        for sent in [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
            started, process = time.time(), command(broken, *size)
            time.sleep(rng.uniform(11, 20))
            process.send_signal(sent)
            now, exiting = time.time(), seconds(process.wait)
            files = [
                x
                for x in broken.glob("out/mnljax-checkpoints/v2/runs/*.npz")
                if x.stat().st_mtime > started
            ]
            ages = [
                now - x.stat().st_mtime
                for x in files
                if storage.read_arrays(x)[1]["ends"][-1] < size[1]
            ]
            rows.append(
                [sent.name, now - started, exiting, max([*ages, 0]) if files else "no save yet"]
            )
        command(broken, *size).wait()
        xr.testing.assert_identical(
            *(mj.load_results(x / "out").drop_vars("seconds") for x in (whole, broken))
        )
    print_table(["signal", "sent after, s", "exit took, s", "unsaved, s"], rows)
    print("The resumed results are identical to the uninterrupted ones.")


TABLES = {table.__name__: table for table in (memory, precision, overhead, interruptions)}

if __name__ == "__main__":
    print_setup()
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
