"""Exp-UCRL and Exp-PSRL through `sweep`, beside NumPy loops.

python -m benchmarks.family_speed [MODEL ...]
"""

import sys
from functools import partial

import jax

import mnljax as mj
from benchmarks import family_baselines
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds

KEY, envs = jax.random.key(0), mj.envs
PROBLEMS = {
    "tabular": (envs.blind_river, partial(envs.blind_river, 100, 120)),
    "factored": (partial(envs.sysadmin, 4), partial(envs.sysadmin, 9)),
    "LQ": (envs.laplacian, partial(envs.laplacian, 12)),
    "grid": (partial(envs.sinusoidal, 21, limit=3), partial(envs.sinusoidal, 201)),
    "MNL": (
        partial(envs.random_mnl, KEY, states=6, actions=2, outcomes=3, dim=4),
        partial(envs.random_mnl, KEY, states=100, actions=5, outcomes=5, dim=16),
    ),
}
SEEDS, ROUGH_SECONDS = (256, 32), 3


def row(name: str, large: bool, factory) -> list[object]:
    """Episodes a second. Each side plays as many episodes as take it about as long."""
    env, agent, seeds = PROBLEMS[name][large](), factory(), SEEDS[large]
    sweep = partial(mj.sweep, env, agent, seeds, progress=False)
    loop = partial(family_baselines.run, 0, env, agent)
    first, _ = seconds(partial(sweep, 2)), loop(1)
    paces = [seconds(partial(job, 2)) / 2 for job in (sweep, loop)]
    ours, theirs = (min(max(int(ROUGH_SECONDS / pace), 3), 1000) for pace in paces)
    times = best_seconds({"sweep": partial(sweep, ours), "NumPy": partial(loop, theirs)}, rounds=2)
    rates = seeds * ours / times["sweep"], theirs / times["NumPy"]
    size, compiling = "large" if large else "small", f"{first - 2 * paces[0]:.0f}"
    return [name, size, factory.__name__, *rates, f"{rates[0] / rates[1]:.3g}×", compiling]


if __name__ == "__main__":
    print_setup()
    rows = (
        row(name, large, factory)
        for name in sys.argv[1:] or PROBLEMS
        for large in (False, True)
        for factory in (mj.agents.exp_psrl, mj.agents.exp_ucrl)
    )
    print_table(["model", "size", "agent", "sweep", "NumPy", "ratio", "compile, s"], rows)
