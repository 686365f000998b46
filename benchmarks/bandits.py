"""Regret in bandits: python -m benchmarks.bandits PART ...

The parts are tune, leaderboard, proved, guarantee and ball.
"""

import sys
from itertools import product
from unittest import mock

import jax
import numpy as np
import pandas as pd

import mnljax as mj
from benchmarks.reporting import interval, print_setup, print_table
from mnljax.agents.presets.tuned import TUNED
from mnljax.experiments.catalogue import BANDIT_AGENTS, PLAIN_AGENTS

ROUNDS = 1000
FOR_SHELVES = "ofu_mnl_plus", "ucb_mnl", "ts_mnl"
KEEP_ROWS = "ofuglb", "ofuglb_e", "ucb_mnl", "ts_mnl"
RADII, PRIORS = 2.0 ** np.arange(-2, 3), 0.75 * 5.0 ** np.arange(-2, 3)

# Of the grid, so that the best setting lies inside it. Some radii are in nats, or in a Gram norm.
SCALES = {
    name: np.array(scales)
    for name, scales in {
        "ofuglb": (2, 1),
        "ofuglb_e": (1, 0.04),
        "ucb_mnl": (8, 5),
        "ts_mnl": (2, 5),
    }.items()
}


def disc() -> mj.envs.Env:
    """The experiment of Lee, Yun and Jun (2024)."""

    def arms(key: jax.Array) -> jax.Array:
        point = jax.random.normal(key, (10, 4))
        return point[:, :2] / jax.numpy.linalg.norm(point, axis=1, keepdims=True)

    return mj.envs.logistic_bandit(arms, np.array([3, -3]) / 2**0.5, bound=4)


def board() -> dict[str, mj.envs.Env]:
    key = jax.random.key(0)
    return {"disc": disc(), "100 items": mj.envs.random_items(key)} | mj.envs.bandit_suite(key)


def regrets(envs: dict, agents: dict, seeds: int, arms_only: bool) -> pd.DataFrame:
    envs = {name: x for name, x in envs.items() if x.model.prices is None or not arms_only}
    return mj.summary(mj.sweep(envs, agents, seeds, ROUNDS, digits=1, progress=False))


def tune(*names: str) -> None:
    """The least geometric mean of regret, on other draws and sizes than the leaderboard's."""
    key = jax.random.key(1)
    envs = mj.envs.bandit_suite(key, dim=5, arms=20) | {
        "arms": mj.envs.random_arms(key, arms=8, dim=3),
        "items": mj.envs.random_items(key, items=40, shelf=3, dim=4),
    }

    def row(name: str) -> list[object]:
        options, agents = list(TUNED[name]), {}
        for values in product(
            *(SCALES.get(name, np.ones(2))[:, None] * [RADII, PRIORS])[: len(options)]
        ):
            setting = dict(zip(options, map(float, values), strict=True))
            with mock.patch.dict(TUNED, {name: setting}):
                agents[str(setting)] = BANDIT_AGENTS[name]()
        table = regrets(envs, agents, 32, name not in FOR_SHELVES)
        means = np.exp(np.log(table["regret"]).groupby(level=1).mean())
        return [name, means.idxmin(), means.min(), means.nsmallest(2).index[1]]

    print_table(["agent", "best setting", "regret", "next best"], map(row, names or BANDIT_AGENTS))


def _compare(names: list[str], seeds: int, **options: str) -> None:
    envs = board()

    def row(name: str) -> list[object]:
        agent = PLAIN_AGENTS[name](**options if name in BANDIT_AGENTS else {})
        arms_only = name in BANDIT_AGENTS and name not in FOR_SHELVES
        own = seeds if name in KEEP_ROWS or options else 4 * seeds
        table = regrets(envs, {name: agent}, own, arms_only).xs(name, level=1)
        assert not table["failed"].any()
        cells = (
            interval(*table.loc[env, ["regret", "half_width"]]) if env in table.index else ""
            for env in envs
        )
        logs = np.log(table["regret"])
        on_arms = logs[[env for env in envs if envs[env].model.prices is None]]
        return [name, *cells, np.exp(on_arms.mean()), "" if arms_only else np.exp(logs.mean())]

    print_table(["agent", *envs, "logistic", "all"], map(row, names))


def leaderboard() -> None:
    _compare(["logit_ucb", *BANDIT_AGENTS, "greedy", "uniform"], 128)
    agents = {name: PLAIN_AGENTS[name]() for name in ("greedy", "logit_ucb")}
    late = mj.sweep(board()["rare success"], agents, 256, 20 * ROUNDS, digits=1, progress=False)
    means = late["cumulative_regret"][:, 0, :, -1].mean("seed").values
    print_table(["agent", "rare success, 20,000 rounds"], zip(agents, means, strict=True))


def proved() -> None:
    names = ["certified_ucb", *BANDIT_AGENTS]
    _compare(names, 16, constants="theory")


def guarantee() -> None:
    """Bounds are tight, and δ is 0.05."""
    key = jax.random.key(2)
    envs = {
        "fresh arms": mj.envs.random_arms(key, arms=4, norm=2, bound=2),
        "fixed arms": mj.envs.random_arms(key, arms=4, norm=6, bound=6, fresh=False),
        "ball": mj.envs.logistic_bandit("ball", [2.4, 1.8], 3),
        "shelves": mj.envs.random_items(key, items=8, shelf=2, dim=2),
    }
    asked = ["covered", "optimistic", "certificate"]
    found = mj.sweep(envs, mj.agents.certified_ucb(), 1000, 300, diagnostics=asked, progress=False)
    holds = {name: found[name] == 1 for name in asked[:2]}
    holds["certificate"] = found["certificate"] >= found["regret"]
    rows = [[name, *(~x[0].all("episode")).sum("seed").values] for name, x in holds.items()]
    rows.append(["last certificate", *found["certificate"][0, ..., -1].mean("seed").values])
    print_table(["runs of 1,000 in which it ever fails", *envs], rows)


def ball() -> None:
    """Corollary 1 of Li et al. (2024): regret over d·√(K·κ*), where κ* = μ′(‖θ‖)."""
    agent, rounds = mj.agents.logit_ucb(), 30_000

    def row(dim: int, norm: float) -> list[object]:
        env = mj.envs.logistic_bandit("ball", norm * np.ones(dim) / dim**0.5)
        curve = mj.sweep(env, agent, 32, rounds, digits=1, progress=False)["cumulative_regret"]
        early, late = (float(curve.sel(episode=n).mean()) for n in (rounds // 10, rounds))
        kappa = 1 / (2 + 2 * np.cosh(norm))
        return [dim, 1 / kappa, late, np.log10(late / early), late / dim / (rounds * kappa) ** 0.5]

    cases = [(2, 2), (4, 2), (8, 2), (4, 1), (4, 4), (4, 6)]
    header = "d", "1/κ*", "regret", "slope in K", "over d√(Kκ*)"
    print_table(header, (row(*case) for case in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tune, leaderboard, proved, guarantee, ball)}
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
