"""Every finite-state agent on the suite: python -m benchmarks.leaderboard [AGENT ...]

Each plays the setting that `python -m benchmarks.tune` chose on other instances, and
also its defaults.
"""

import json
import sys
from collections import ChainMap
from multiprocessing import get_context

import jax
import numpy as np
import xarray as xr

import mnljax as mj
from benchmarks.contestants import COSTLY, EPISODES, LEAST_REGRET, with_defaults
from benchmarks.reporting import cell, interval, print_setup, print_table
from mnljax.analysis import mean_interval
from mnljax.backend.devices import cores

BASELINE = "logit_ucb, default"
SEEDS, FEWER_SEEDS = 128, {COSTLY: 12, "exp_ucrl": 12, "exp_psrl": 16, "psrl": 32}


def contestants(name: str) -> dict[str, mj.agents.Agent]:
    settings = json.loads(LEAST_REGRET.read_text())
    if name not in settings:
        return {name: getattr(mj.agents, name)()}
    tuned, default = with_defaults(name, settings[name]), with_defaults(name, {})
    return {name: tuned} | ({} if tuned == default else {f"{name}, default": default})


def play(name: str) -> dict[str, xr.DataArray]:
    """Each setting's final regret, by instance and seed."""
    envs, seeds = mj.envs.suite(jax.random.key(0)), FEWER_SEEDS.get(name, SEEDS)
    alone = 1 if seeds < 16 else None  # so few would leave most of a tile idle
    results = mj.sweep(
        envs, contestants(name), seeds, EPISODES, batch_size=alone, digits=1, progress=False
    )
    return {one.agent.item(): one for one in results["cumulative_regret"].isel(episode=-1)}


def geometric_mean(regrets: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Of [instance, seed] regrets' means, and its values when each instance's seeds are redrawn."""
    draws = rng.integers(regrets.shape[1], size=(4000, *regrets.shape))
    redrawn = np.take_along_axis(regrets[None], draws, axis=-1)
    return tuple(np.exp(np.log(x.mean(-1)).mean(-1)) for x in (regrets, redrawn))


def spread(value: float, redrawn: np.ndarray) -> str:
    return "{} ({} to {})".format(*map(cell, (value, *np.quantile(redrawn, [0.025, 0.975]))))


if __name__ == "__main__":
    untuned = "certified_ucb", "greedy", "uniform"
    names = sys.argv[1:] or [*FEWER_SEEDS, *json.loads(LEAST_REGRET.read_text()), *untuned]
    print_setup()
    # Much of the time goes into compiling, which one process does on one core.
    with get_context("spawn").Pool(cores(), maxtasksperchild=1) as pool:
        played = pool.map(play, dict.fromkeys([*names, "logit_ucb"]), chunksize=1)
    finals, rng = dict(ChainMap(*played)), np.random.default_rng(0)
    means = {label: geometric_mean(final.values, rng) for label, final in finals.items()}
    rows = (
        [
            label,
            finals[label].sizes["seed"],
            *(interval(*map(float, mean_interval(one))) for one in finals[label]),
            means[label][0],
            "" if label == BASELINE else spread(*map(np.divide, means[label], means[BASELINE])),
        ]
        for label in sorted(finals, key=lambda label: means[label][0])
    )
    instances = finals[BASELINE].instance.values
    print_table(["agent", "seeds", *instances, "geometric mean", "over `logit_ucb`"], rows)
