"""Every agent through `sweep`, warm: python -m benchmarks.agent_speed"""

from functools import partial

import jax

import mnljax as mj
from benchmarks import workload
from benchmarks.contestants import COSTLY, FACTORIES
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds


def timed(env, agent, seeds: int, episodes: int) -> tuple[float, float]:
    """Seconds for the sweep, and for compiling it."""
    sweep = partial(mj.sweep, env, agent, seeds, progress=False)
    compiling = seconds(partial(sweep, 1)) - seconds(partial(sweep, 1))
    return best_seconds({"sweep": partial(sweep, episodes)}, rounds=2)["sweep"], compiling


def row(name: str) -> list[object]:
    agent, rates, compiling = FACTORIES[name](), [], []
    budgets = [(2, 20), (2, 1)] if name == COSTLY else [(128, 100), (32, 40)]
    for size, (seeds, episodes) in zip(workload.SIZES.values(), budgets, strict=True):
        warm, cold = timed(mj.envs.random_mnl(jax.random.key(0), **size), agent, seeds, episodes)
        rates.append(seeds * episodes / warm)
        compiling.append(cold)
    return [
        name,
        *rates,
        timed(mj.envs.riverswim(4, 12), agent, 1, 1000)[0],
        f"{max(compiling):.1f}",
    ]


if __name__ == "__main__":
    print_setup()
    header = "agent", "small, episodes/s", "medium, episodes/s", "RiverSwim, s", "compile, s"
    print_table(header, map(row, FACTORIES))
