"""64 settings with 4 seeds against one setting with 256: python -m benchmarks.grids [AGENT ...]

The settings lie within a factor of two of the one. Times are of warm sweeps, the best of three.
"""

import sys
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.experiments.catalogue import AGENTS

SECONDS = 1.5
OPTIONS = {
    "certified_ucb": "delta",
    "exp_psrl": "regularization",
    "greedy": "step_size",
    "psrl": "concentration",
}


def row(name: str) -> list[object]:
    env, factory = mj.envs.random_mnl(jax.random.key(0)), AGENTS[name]
    option = OPTIONS.get(name, "radius")
    usual = float(factory().constants(env.model)[option])
    values = (usual * 2 ** (np.arange(-32, 32) / 32)).tolist()
    grid = mj.grid(name, factory, **{option: values})
    sweeps = {
        "seeds": partial(mj.sweep, env, factory(**{option: values[32]}), 256, progress=False),
        "grid": partial(mj.sweep, env, grid, 4, progress=False),
    }
    for sweep in sweeps.values():
        sweep(episodes=1)
    episodes = 4
    while (took := seconds(partial(sweeps["seeds"], episodes=episodes))) < SECONDS / 3:
        episodes *= 3
    episodes = max(round(episodes * SECONDS / took), 4)
    found = {}

    def play(kind: str) -> None:
        found[kind] = sweeps[kind](episodes=episodes)["regret"].values

    times = best_seconds({kind: partial(play, kind) for kind in sweeps})
    same = np.array_equal(found["grid"][32], found["seeds"][0, :, :4])
    ratio = times["grid"] / times["seeds"]
    return [f"`{name}`", option, episodes, *times.values(), ratio, "yes" if same else "no"]


if __name__ == "__main__":
    print_setup()
    names = sys.argv[1:] or [name for name in AGENTS if name != "uniform"]  # it has no setting
    header = "agent", "option", "episodes", "1 × 256, s", "64 × 4, s", "ratio", "same bits"
    print_table(header, map(row, names))
