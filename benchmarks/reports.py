"""Bands, times and reports: python -m benchmarks.reports [SECTION ...]"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
import xarray as xr

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.experiments import labels

TRIALS = 100_000


def bands() -> None:
    rng = np.random.default_rng(0)

    def stuck(seeds: int) -> np.ndarray:
        usual = rng.gamma(4, 2.5, (TRIALS, seeds))
        return np.where(rng.random(usual.shape) < 1 / 30, 1000, usual)

    cases = {
        **{
            f"1 in 30 stuck, {n} seeds": (stuck(n), (1000 + 29 * 10) / 30)
            for n in (10, 30, 100, 300)
        },
        "Exponential, 30 seeds": (rng.exponential(size=(TRIALS, 30)), 1),
        "Normal, 30 seeds": (rng.normal(10, size=(TRIALS, 30)), 10),
    }

    def rows() -> Iterator[list]:
        for name, (runs, truth) in cases.items():
            values = xr.DataArray(runs, dims=("trial", "seed"))
            mean, half_width = mj.analysis.mean_interval(values)
            _, *band = mj.analysis.mean_band(values)
            shares = [
                f"{float(share.mean()):.1%}"
                for low, high in (band, (mean - half_width, mean + half_width))
                for share in ((low <= truth) & (truth <= high), low < 0)
            ]
            yield [name, *shares]

    print_table(["Runs", "band covers", "is below 0", "Student's covers", "is below 0"], rows())


def times() -> None:
    """What a first sweep records, which also compiles, beside a clock on each agent alone."""
    env = mj.envs.decoy_chain(jax.random.key(0))
    agents = {name: getattr(mj.agents, name)() for name in ("logit_ucb", "ucrl_mnl_ol", "psrl")}
    for episodes in 20_000, 200:
        play = partial(mj.sweep, env, seeds=64, episodes=episodes, batch_size=32, progress=False)
        recorded = play(agents)["seconds"].values[:, 0]
        walls = best_seconds({name: partial(play, x) for name, x in agents.items()})
        clocked = [2 * wall / 64 / episodes for wall in walls.values()]  # two batches at once
        rows = zip(agents, 1e6 * recorded, 1e6 * np.array(clocked), strict=True)
        print_table([f"µs, {episodes:,} episodes", "recorded", "clocked"], rows)


def made_up(agents: int, settings: int, problems: int, seeds: int, episodes: int) -> xr.Dataset:
    radii = np.geomspace(0.1, 10, settings).tolist()
    names = [x for n in range(agents) for x in mj.grid(f"agent {n}", dict, radius=radii)]
    regret = np.random.default_rng(0).exponential(size=(len(names), problems, seeds, episodes))
    dims = "agent", "instance", "seed", "episode"
    return xr.Dataset(
        {
            "regret": (dims, regret),
            "cumulative_regret": (dims, regret.cumsum(-1)),
            "failed": (dims[:3], np.zeros(regret.shape[:3], bool)),
            "seconds": (dims[:2], regret[..., 0, 0]),
        },
        {
            "agent": list(map(str, names)),
            "episode": np.arange(1, episodes + 1),
            "environment": ("instance", [f"problem {n}" for n in range(problems)]),
            **labels.coordinates(names, "agent", "algorithm", "agent_"),
        },
    )


def reports() -> None:
    def rows() -> Iterator[list]:
        for sizes in (1, 2, 1, 16, 100), (4, 4, 1, 64, 1000), (12, 8, 6, 128, 1000):
            with tempfile.TemporaryDirectory() as folder:
                yield [*sizes, seconds(partial(mj.write_report, made_up(*sizes), folder))]

    print_table(["Agents", "settings", "environments", "seeds", "episodes", "seconds"], rows())


SECTIONS = {job.__name__: job for job in (bands, times, reports)}

if __name__ == "__main__":
    print_setup()
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
