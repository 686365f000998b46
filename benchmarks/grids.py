"""64 settings with 4 seeds against one setting with 256: python -m benchmarks.grids [AGENT ...]

The settings lie within a factor of two of the one. Times are of warm sweeps, the best of three.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain

import jax
import numpy as np

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.experiments.catalogue import AGENTS, parameters

SECONDS = 0.6
OPTIONS = "radius", "regularization", "step_size", "concentration", "delta"


def usual_values(name: str, model: object) -> dict[str, float]:
    """The default of each of the agent's options that takes a real number."""
    constants, accepted = AGENTS[name]().constants(model), parameters(AGENTS[name])
    return {x: float(constants[x]) for x in OPTIONS if x in accepted and x in constants}


def row(name: str, env: object, option: str, usual: float) -> list[object]:
    factory, values = AGENTS[name], (usual * 2 ** (np.arange(-32, 32) / 32)).tolist()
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
    episodes, found = max(round(episodes * SECONDS / took), 4), {}

    def play(kind: str) -> None:
        found[kind] = sweeps[kind](episodes=episodes)["regret"].values

    times = best_seconds({kind: partial(play, kind) for kind in sweeps})
    same = np.array_equal(found["grid"][32], found["seeds"][0, :, :4])
    ratio = times["grid"] / times["seeds"]
    return [f"`{name}`", option, episodes, *times.values(), ratio, "yes" if same else "no"]


def rows(name: str) -> Iterator[list[object]]:
    # UCRL-MNL-LL would take minutes for each sweep at the usual size.
    size = {"states": 4, "actions": 2, "dim": 4, "horizon": 4} if name == "ucrl_mnl_ll" else {}
    env = mj.envs.random_mnl(jax.random.key(0), **size)
    return (row(name, env, *one) for one in usual_values(name, env.model).items())


if __name__ == "__main__":
    print_setup()
    header = "agent", "option", "episodes", "1 × 256, s", "64 × 4, s", "ratio", "same bits"
    print_table(header, chain.from_iterable(map(rows, sys.argv[1:] or AGENTS)))
