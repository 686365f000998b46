"""MDPs with no resets: python -m benchmarks.continuing PART ...

The parts are tune, leaderboard, guarantee and speed.
"""

import sys
import warnings
from functools import partial
from itertools import product
from unittest import mock

import jax
import numpy as np
import xarray as xr

import mnljax as mj
from benchmarks.against_statisticalrl import river
from benchmarks.reporting import interval, print_setup, print_table, seconds
from mnljax.agents.presets.tuned import TUNED
from mnljax.experiments.catalogue import PLAIN_AGENTS

STEPS, SEEDS = 20_000, 32
GRIDS = {
    "psrl_continuing": {"concentration": [0.125, 0.25, 0.5, 1, 2, 4]},
    "ucrl2": {"radius": [0.25, 0.5, 1, 2, 4]},
    "kl_ucrl": {"radius": [0.25, 0.5, 1, 2, 4]},
    "ucmnlk": {"radius": [0.125, 0.25, 0.5, 1, 2], "regularization": [0.04, 0.2, 1]},
}
play = partial(mj.sweep, digits=1, progress=False)


def board() -> dict[str, mj.envs.Env]:
    suite = mj.envs.continuing_suite(jax.random.key(0))
    hidden = mj.envs.unknown_rewards(suite["blind river"])
    return suite | {"blind river, rewards unknown": hidden}


def tune() -> None:
    """The least geometric mean of regret, on other draws and sizes than the leaderboard's."""
    key, envs = jax.random.key(1), mj.envs
    problems = [
        envs.continuing(envs.blind_river(5)),
        envs.continuing(envs.decoy_chain(key)),
        envs.two_states(key, dim=6),
        envs.priced_queue(capacity=10, prices=[2, 4, 6, 8]),
    ]

    def row(name: str) -> list[object]:
        agents = {}
        for values in product(*GRIDS[name].values()):
            setting = dict(zip(GRIDS[name], map(float, values), strict=True))
            with mock.patch.dict(TUNED, {name: setting}):
                agents[str(setting)] = PLAIN_AGENTS[name.removesuffix("_continuing")]()
        found = play(problems, agents, 16, STEPS // 2)["cumulative_regret"][..., -1]
        means = np.exp(np.log(found.mean("seed")).mean("instance")).to_series()
        return [name, means.idxmin(), means.min(), means.nsmallest(2).index[1]]

    print_table(["agent", "best setting", "regret", "next best"], map(row, GRIDS))


def leaderboard() -> None:
    """A star marks an agent that does not learn, as docs/leaderboard.md defines it."""
    envs = board()
    uniform = play(envs, mj.agents.uniform(), SEEDS, STEPS)["cumulative_regret"][0]

    def cell(curves: xr.DataArray, even: xr.DataArray) -> str:
        half, last = (curves.sel(episode=n).values for n in (STEPS // 2, STEPS))
        learns = last.mean() < even[:, -1].mean() / 3 and last.mean() <= 1.7 * half.mean()
        return interval(last.mean(), 2 * last.std(ddof=1) / SEEDS**0.5) + "*" * (not learns)

    def row(name: str) -> list[object]:
        found = play(envs, PLAIN_AGENTS[name](), SEEDS, STEPS).isel(agent=0)
        short = int((found["converged"] < 1).any("episode").sum()) if "converged" in found else 0
        return [name, *map(cell, found["cumulative_regret"], uniform), short]

    names = "logit_ucb", "ucmnlk", "certified_ucb", "psrl", "kl_ucrl", "ucrl2", "greedy", "uniform"
    print_table(["agent", *envs, "runs with a plan that did not converge"], map(row, names))


def guarantee() -> None:
    """The runs of 1,000 in which a statement of `certified_ucb` ever fails, at δ = 0.05."""
    key, agent = jax.random.key(2), mj.agents.certified_ucb()

    def row(name: str, env: mj.envs.Env) -> list[object]:
        def played(key: jax.Array) -> tuple:
            run = mj.run(key, env, agent, 2000, diagnostics=["covered", "optimistic"])
            return run.diagnostics, run.state.plan

        found, plans = jax.vmap(played)(jax.random.split(key, 1000))
        lost = mj.optimal_value(env) - jax.vmap(partial(mj.policy_value, env))(plans.policy)
        fails = (int((found[x] < 1).any(axis=1).sum()) for x in ("covered", "optimistic"))
        return [
            name,
            *fails,
            int((plans.certificate < lost).sum()),
            float(plans.certificate.mean()),
        ]

    cases = {
        "blind river": mj.envs.continuing(mj.envs.blind_river()),
        "two states, discount 0.9": mj.envs.two_states(key, dim=3, discount=0.9),
    }
    header = "", "coverage", "optimism", "the last certificate", "its mean"
    print_table(header, (row(*case) for case in cases.items()))


def speed() -> None:
    def row(name: str, label: str, seeds: int, steps: int) -> list[object]:
        theory = {"constants": "theory"} if name == "ucrl2" else {}
        job = partial(play, problems[label](), PLAIN_AGENTS[name](**theory), seeds)
        first, took = seconds(partial(job, 1)), seconds(partial(job, steps))
        return [name, label, seeds, steps, first, took, seeds * steps / took]

    problems = {
        "RiverSwim, nothing known": river,
        "queue, 51 states": mj.envs.priced_queue,
        "RiverSwim, 1,000 states": lambda: mj.envs.continuing(mj.envs.riverswim(1000)),
        "queue, 1,000 states": partial(mj.envs.priced_queue, capacity=999),
    }
    names, (small, queue, long_river, long_queue) = ("ucrl2", "psrl", "logit_ucb"), problems
    cases = [(name, small, 256, 10**6) for name in names[:2]]
    cases += [("logit_ucb", queue, 64, 10**5), ("logit_ucb", long_queue, 2, 10**5)]
    cases += [(name, long_river, 2, 20_000) for name in names]
    header = "agent", "problem", "seeds", "steps", "first call, s", "seconds", "steps/s"
    print_table(header, (row(*case) for case in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tune, leaderboard, guarantee, speed)}
    warnings.filterwarnings("ignore", ".*had not converged")
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
