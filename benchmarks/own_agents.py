"""`logit_ucb` and `certified_ucb`: python -m benchmarks.own_agents [PART ...]

The parts are stuck, losses, certified, guarantee and speed.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks import workload
from benchmarks.contestants import EPISODES, LEAST_REGRET, uniform_regret, with_defaults
from benchmarks.reporting import best_seconds, interval, print_setup, print_table

KEY, OTHER_KEY = jax.random.key(0), jax.random.key(2)
SUITE = mj.envs.suite(KEY)


def stuck() -> None:
    """A seed is stuck if its second half costs over a third of what uniform play's does."""
    curves = mj.sweep(SUITE, mj.agents.logit_ucb(), 1000, EPISODES, digits=1)["cumulative_regret"]
    uniform = EPISODES / 2 * np.array([[uniform_regret(env)] for env in SUITE.values()])
    late = curves.sel(episode=EPISODES) - curves.sel(episode=EPISODES // 2)
    share, final = late[0].values / uniform, curves[0, ..., -1].values
    rows = {
        "stuck seeds of 1,000": (share > 1 / 3).sum(axis=1),
        "seeds over a sixth": (share > 1 / 6).sum(axis=1),
        "mean regret": final.mean(axis=1),
        "largest regret": final.max(axis=1),
    }
    print_table(["", *SUITE], ([name, *row] for name, row in rows.items()))


def losses() -> None:
    """Kinds of instance that no agent was tuned on."""
    envs = {
        "random, gentle (‖θ‖ = 0.5)": mj.envs.random_mnl(OTHER_KEY, norm=0.5),
        "random, sharp (‖θ‖ = 20)": mj.envs.random_mnl(OTHER_KEY, norm=20),
        "random, shared θ, d = 16": mj.envs.random_mnl(OTHER_KEY, dim=16, shared=True),
        "RiverSwim, S = 12, H = 40": mj.envs.riverswim(12, 40),
        "lock, S = 20, H = 32": mj.envs.lock(OTHER_KEY, states=20, horizon=32),
        "needle, sharp (norm 8)": mj.envs.needle(OTHER_KEY, norm=8),
        "SysAdmin, 3 machines": mj.envs.flattened(mj.envs.sysadmin(3, 10)),
    }
    settings = json.loads(LEAST_REGRET.read_text())
    agents = {"logit_ucb": mj.agents.logit_ucb(), "greedy": mj.agents.greedy()}
    agents |= {name: with_defaults(name, settings[name]) for name in ("ucrl_mnl_ol", "rrl_mnl")}
    table = mj.summary(mj.sweep(envs, agents, 64, EPISODES, digits=1))[["regret", "half_width"]]
    rows = ([env, *(interval(*table.loc[env, name]) for name in agents)] for env in envs)
    print_table(["instance", *agents], rows)


def certified() -> None:
    """Beside the other agents whose constants are proved. Those left out play at random."""
    theory = {"constants": "theory"}
    agents = {
        "`certified_ucb`": (mj.agents.certified_ucb(), 128),
        "`exp_ucrl`, theory": (mj.agents.exp_ucrl(**theory), 4),
        "`ucbvi`, theory": (mj.agents.ucbvi(**theory), 4),
        "`ucrl_mnl_ll`, theory": (mj.agents.ucrl_mnl_ll(**theory), 1),
    }

    def rows() -> Iterator[list[object]]:
        for label, (agent, seeds) in agents.items():
            results = mj.sweep(SUITE, agent, seeds, EPISODES, progress=False)
            table = mj.summary(results)[["regret", "half_width"]].values
            yield [label, seeds, *(interval(*x) for x in table), np.exp(np.log(table[:, 0]).mean())]
            if agent.certifies:
                yield [
                    "its last certificate",
                    "",
                    *results["certificate"][0, ..., -1].mean("seed").values,
                    "",
                ]
        uniform = [EPISODES * uniform_regret(env) for env in SUITE.values()]
        yield ["`uniform`", "", *uniform, np.exp(np.log(uniform).mean())]

    print_table(["", "seeds", *SUITE, "geometric mean"], rows())


def guarantee() -> None:
    asked = "covered", "optimistic_share"
    results = mj.sweep(SUITE, mj.agents.certified_ucb(0.05), 1000, 500, diagnostics=asked)
    holds = {
        "coverage": results["covered"] == 1,
        "optimism": results["optimistic_share"] > 1 - 1e-6,
        "certificate": results["certificate"] >= results["regret"],
    }
    holds["any of them"] = holds["coverage"] & holds["optimism"] & holds["certificate"]
    rows = ([name, *(~x[0].all("episode")).sum("seed").values] for name, x in holds.items())
    print_table(["runs of 1,000 that ever fail", *SUITE], rows)


def speed() -> None:
    envs = {name: mj.envs.random_mnl(KEY, **size) for name, size in workload.SIZES.items()}
    envs |= {name: env for name, env in SUITE.items() if name != "random"}
    names = "ucrl_mnl_ol", "logit_ucb", "certified_ucb"

    def row(label: str) -> list[object]:
        seeds, episodes = (64, 160) if label == "medium" else (256, 480)
        sweep = partial(mj.sweep, envs[label], seeds=seeds, episodes=episodes, progress=False)
        paper, *ours = best_seconds(
            {x: partial(sweep, getattr(mj.agents, x)()) for x in names}, rounds=4
        ).values()
        return [label, seeds * episodes / paper, *(paper / seconds for seconds in ours)]

    print_table(["", "`ucrl_mnl_ol`, episodes/s", *names[1:]], map(row, envs))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (stuck, losses, certified, guarantee, speed)}
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
