"""The whole measurement on a GPU: python -m benchmarks.gpu

It compares results with the CPU's, times every agent by the number of seeds, and runs the tests.
"""

import argparse
import subprocess
import sys
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks import baselines, floor, workload
from benchmarks.against_baselines import SMALL, environment, through_sweep, through_vmap
from benchmarks.agent_speed import rate
from benchmarks.contestants import COSTLY
from benchmarks.isolation import peak_megabytes
from benchmarks.reporting import best_seconds, print_setup, print_table
from mnljax.experiments.catalogue import AGENTS

KEY = jax.random.key(0)
_AGREEMENT = 1e-4  # of Q-values, as a share of H; TF32 would be about ten times worse
_FEWER_SEEDS = {COSTLY: 256, "exp_ucrl": 16}  # by these factors


def agreement() -> bool:
    """The plan after the same 50 episodes, here and on the CPU. At d = 40 TF32 would show."""

    def planned(device, dim: int, name: str) -> np.ndarray:
        with jax.default_device(device):
            env = environment(workload.random_instance(0, 20, 4, 4, dim, 10))
            play = partial(mj.rollout, env=env, policy=np.full((10, 20, 4), 0.25))
            agent, log = AGENTS[name](), jax.vmap(play)(jax.random.split(jax.random.key(0), 50))
            state = mj.replay(agent, env.model, log).state
            return np.asarray(agent.plan(jax.random.key(1), env.model, state).q) / 10

    names, devices = (
        ("ucrl_mnl_ol", "ucrl_mnl", "logit_ucb"),
        (jax.devices()[0], jax.devices("cpu")[0]),
    )
    gaps = {
        dim: [np.ptp([planned(x, dim, name) for x in devices], axis=0).max() for name in names]
        for dim in (8, 40)
    }
    print_table(
        ["largest gap in Q / H", *names], ([f"d = {dim}", *row] for dim, row in gaps.items())
    )
    return np.max(list(gaps.values())) < _AGREEMENT


def against_plain(counts: list[int], episodes: int) -> None:
    multiply_adds, bandwidth = floor.peak_rates()
    most = min(multiply_adds / floor.operations(*SMALL), bandwidth / floor.own_bytes(*SMALL))
    print(f"The floor allows {most:,.0f} episodes/s\n")
    mdp = workload.random_instance(0, *SMALL)

    def row(seeds: int) -> list[object]:
        builders = baselines.plain_vmap, through_sweep, through_vmap
        jobs = {build.__name__: build(mdp, seeds, episodes) for build in builders}
        rates = [seeds * episodes / took for took in best_seconds(jobs).values()]
        return [seeds, *rates, rates[1] / rates[0], peak_megabytes()]

    header = (
        "seeds",
        "plain `jit(vmap)`",
        "`sweep`",
        "`jit(vmap(run))`",
        "`sweep` over plain",
        "peak MB so far",
    )
    print_table(header, map(row, counts))


def every_agent(counts: list[int], names: list[str]) -> None:
    env = environment(workload.random_instance(0, *SMALL))

    def cell(name: str, seeds: int) -> object:
        if seeds * _FEWER_SEEDS.get(name, 1) > counts[-1]:
            return ""
        sweep = partial(mj.sweep, env, AGENTS[name](), seeds, digits=1, progress=False)
        sweep(1)
        return rate(sweep, seeds)

    rows = ([name, *(cell(name, seeds) for seeds in counts)] for name in names)
    print_table(["episodes/s with seeds:", *map("{:,}".format, counts)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[256, 4096, 65_536, 262_144])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    print_setup()
    if jax.default_backend() == "cpu":
        print("JAX has no GPU here, so these are the CPU's figures.\n")
    agrees = agreement()
    against_plain(sorted(options.seeds), options.episodes)
    every_agent(sorted(options.seeds), options.agents)
    failed = not options.no_tests and subprocess.call([sys.executable, "-m", "pytest", "-q"])
    sys.exit(failed or not agrees)
