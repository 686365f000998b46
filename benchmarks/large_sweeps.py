"""Memory, scaling, precision and the cost of safety: python -m benchmarks.large_sweeps [TABLE ...]

Linux only. Commands run with 4 GB of address space, which is stricter than 4 GB of memory.
"""

import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import jax
import numpy as np
import xarray as xr

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.experiments import storage
from mnljax.experiments.recording import Sums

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
    """A sweep with a folder, against the compiled program alone on the same threads."""
    env = mj.envs.random_mnl(KEY)

    def bare(seeds: int, episodes: int) -> None:
        def skip(sums: Sums, record: dict) -> None:
            sums.done += len(record["regret"])

        with mock.patch.object(Sums, "add", skip), mock.patch("mnljax.experiments.results.Tables"):
            mj.sweep(env, AGENT, seeds, episodes)

    def saved(seeds: int, episodes: int) -> None:
        with TemporaryDirectory() as name:
            mj.sweep(env, AGENT, seeds, episodes, out=name)

    def row(seeds: int, episodes: int) -> list[object]:
        saved(seeds, 1)
        jobs = {job.__name__: partial(job, seeds, episodes) for job in (bare, saved)}
        times = best_seconds(jobs, rounds=2)
        return [seeds, episodes, *times.values(), f"{times['saved'] / times['bare'] - 1:+.1%}"]

    header = "seeds", "episodes", "nothing kept, s", "recorded and saved, s", "cost"
    print_table(header, (row(*size) for size in [(256, 36_000), (46_000, 200)]))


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
                for x in broken.glob("out/mnljax-checkpoints/runs/*/*.npz")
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
        xr.testing.assert_identical(*(mj.load_results(x / "out") for x in (whole, broken)))
    print_table(["signal", "sent after, s", "exit took, s", "unsaved, s"], rows)
    print("The resumed results are identical to the uninterrupted ones.")


TABLES = {table.__name__: table for table in (memory, precision, overhead, interruptions)}

if __name__ == "__main__":
    print_setup()
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
