"""The same problems, written in other ways: python -m benchmarks.rewriting [PART | AGENT ...]

The parts are values, stuck and certificate. An agent's name gives its row of regrets.
"""

import sys

import jax
import numpy as np

import mnljax as mj
from benchmarks.contestants import EPISODES, EXPONENTIAL, FACTORIES, uniform_regret
from benchmarks.reporting import cell, print_setup, print_table
from mnljax.conformance import REWRITINGS, Written
from tests.oracles import written

KEY = jax.random.key(0)
# These two take too long on the suite once a map has made its features dense.
SMALL = "ucrl_mnl_ll", "exp_ucrl"
# Seeds and episodes, where not 64 and 1,000. Regret with heavy tails needs more seeds.
SIZES = {
    "ucrl_mnl_ll": (16, 200),
    "exp_ucrl": (256, 100),
    "exp_psrl": (128, 200),
    "greedy": (512, 200),
}


def values(count: int = 400) -> None:
    """Each problem gets each rewriting with a chance of a half."""
    rng, found = np.random.default_rng(0), []
    kinds = [{}, {"shared": False, "staged": True}, {"S": 12, "U": 5, "d": 8, "H": 200}]
    for seed in range(count):
        reshaped = rng.random() < 0.5
        names = [x for i, x in enumerate(REWRITINGS) if (reshaped if i < 4 else rng.random() < 0.5)]
        problem = written.rewritten(written.random_written(seed, **kinds[seed % 3]), names, seed)
        found.append(written.errors(problem.env(), problem))
    worst = {name: f"{max(one[name] for one in found):.1e}" for name in found[0]}
    print_table(["problems", *worst], [[count, *worst.values()]])


def problems(small: bool) -> dict[str, Written]:
    if not small:
        suite = {name: Written.of(env) for name, env in mj.envs.suite(KEY).items()}
        return suite | {kind: written.awkward(0, kind) for kind in written.AWKWARD}
    decoy = Written.of(mj.envs.decoy_chain(KEY, states=4, actions=3, horizon=6))
    sizes = {"S": 3, "A": 2, "d": 3, "H": 3}
    return {"decoy 4": decoy} | {x: written.awkward(2, x, **sizes) for x in written.AWKWARD}


def regrets(name: str) -> list[object]:
    """Mean regret as the problem is, and after all rewritings at once."""
    first, (seeds, episodes) = problems(name in SMALL), SIZES.get(name, (64, 1000))
    second = [written.rewritten(x, REWRITINGS, seed) for seed, x in enumerate(first.values())]
    envs = [problem.env() for problem in (*first.values(), *second)]
    agent = (FACTORIES | EXPONENTIAL)[name]()
    results = mj.sweep(
        envs, agent, seeds, episodes, digits=1, batch_size=min(seeds, 64), progress=False
    )
    before, after = results["cumulative_regret"][0, ..., -1].mean("seed").values.reshape(2, -1)
    after = after / [problem.unit for problem in second]
    ratios = np.maximum(after / before, before / after)
    return [
        name,
        *(f"{cell(x)} → {cell(y)}" for x, y in zip(before, after, strict=True)),
        ratios.max(),
    ]


def stuck(instances: int = 24, seeds: int = 16) -> None:
    """A run is stuck if its second half costs over a third of what uniform play's does."""

    def row(kind: str) -> list[object]:
        first = [written.awkward(seed, kind) for seed in range(100, 100 + instances)]
        second = [written.rewritten(x, REWRITINGS, seed) for seed, x in enumerate(first)]
        envs = [problem.env() for problem in (*first, *second)]
        results = mj.sweep(envs, mj.agents.logit_ucb(), seeds, EPISODES, digits=1, progress=False)
        curves = results["cumulative_regret"][0] / np.array([[[x.unit]] for x in first + second])
        late = (curves.sel(episode=EPISODES) - curves.sel(episode=EPISODES // 2)).values
        uniform = EPISODES / 2 * np.array([[uniform_regret(env)] for env in envs[:instances]])
        counts = (late.reshape(2, instances, seeds) > uniform / 3).sum(axis=(1, 2))
        return [kind, instances * seeds, *counts, *curves[..., -1].values.reshape(2, -1).mean(1)]

    header = "features", "runs", "stuck", "stuck, rewritten", "regret", "regret, rewritten"
    print_table(header, map(row, written.AWKWARD))


def rare_ruin(shift: float, dim: int) -> mj.envs.FiniteEnv:
    """Three arms lose 10⁴ with chances near 10⁻⁴, and a fourth loses 1 for certain."""
    rng = np.random.default_rng(dim)
    features, theta = rng.normal(size=(1, 4, 2, dim)), rng.normal(size=dim) / dim**0.5
    offsets = [[[0, np.log(1e-4)]] * 3 + [[0, -np.inf]]]
    return mj.envs.from_arrays(
        features + shift * rng.uniform(0.5, 1, dim), np.zeros((1, 4, 2)), [[0, 0, 0, -1]], theta, 1,
        offsets=offsets, outcome_rewards=np.broadcast_to([0, -1e4], (1, 4, 2)),
    )  # fmt: skip


def certificate(seeds: int = 1000, episodes: int = 10_000) -> None:
    def row(dim: int, shift: float) -> list[object]:
        results = mj.sweep(
            rare_ruin(shift, dim), mj.agents.certified_ucb(0.05), seeds, episodes,
            diagnostics=["covered", "refuted"], progress=False,
        ).squeeze()  # fmt: skip
        fails = (
            results["certificate"] < results["regret"],
            results["covered"] < 1,
            results["refuted"],
        )
        last = (results[name][:, -1].mean().item() for name in ("certificate", "regret"))
        return [dim, shift, *(x.any("episode").sum().item() for x in fails), *last]

    header = (
        "d",
        "shift",
        "certificate fails",
        "coverage fails",
        "refuted",
        "last certificate",
        "regret",
    )
    print_table(header, (row(dim, shift) for dim in (1, 3) for shift in (0, 100, 1e4)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (values, stuck, certificate)}
    names = sys.argv[1:] or [*parts, *FACTORIES, *EXPONENTIAL]
    print_setup()
    for name in filter(parts.__contains__, names):
        parts[name]()
    for small in False, True:
        if agents := [x for x in names if x not in parts and (x in SMALL) == small]:
            print_table(["agent", *problems(small), "largest ratio"], map(regrets, agents))
