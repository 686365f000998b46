"""UCBVI and PSRL on RiverSwim (6, 20) beside rlberry's, on one core.

    taskset -c 0 python -m benchmarks.against_rlberry UCBVI_PYTHON PSRL_PYTHON

The arguments are the interpreters of two environments: one with rlberry and rlberry-scool 0.7.3,
and one with rlberry 0.5.0, a release that still has PSRL. Install those with --no-deps, and then
what they import.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table

SEEDS, EPISODES = 256, 1000


def row(name: str, python: str) -> list[object]:
    env = mj.envs.riverswim(6, 20)
    arrivals = np.eye(6)[np.asarray(env.model.successors[:, 0])]
    table = np.einsum("un,uns->ns", np.asarray(env.dynamics().probabilities[:, 0]), arrivals)
    transitions = (table / table.sum(-1, keepdims=True)).reshape(6, 2, 6)
    problem = json.dumps([name, transitions.tolist(), env.model.rewards.reshape(6, 2).tolist(), 20])
    script = Path(__file__).with_name("rlberry_speed.py")
    printed = subprocess.check_output([python, script], input=problem, text=True)
    theirs = float(printed.splitlines()[-1])
    sweep = partial(mj.sweep, env, getattr(mj.agents, name)(), SEEDS, EPISODES, progress=False)
    ours = SEEDS * EPISODES / best_seconds({name: sweep})[name]
    return [name, theirs, ours, ours / theirs]


if __name__ == "__main__":
    print_setup()
    header = "agent", "rlberry, episodes/s", "mnljax, episodes/s", "ratio"
    print_table(header, map(row, ("ucbvi", "psrl"), sys.argv[1:]))
