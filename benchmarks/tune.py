"""Choose constants: python -m benchmarks.tune [AGENT ...]

Every agent gets three rounds of six settings. The first spans a hundredfold range of its main
constant; the others look around the best so far, also along a second constant if it has one.

A default learns on the most instances; then learns on the most with a margin, where the second
half adds under half of the first half's regret; then has the lowest geometric mean of regret. In a
second search only that mean counts, the needles count as one instance, as in the suite, and the
setting is saved for the leaderboard.

The instances differ from the suite's in size and key. Three slow agents run only when named.
Two of them get smaller instances: UCRL-MNL-LL, with fewer seeds, and Exp-UCRL, with a search of 16
evaluations.
"""

import argparse
import json
from functools import cache

import jax
import numpy as np
import pandas as pd

import mnljax as mj
from benchmarks.contestants import COSTLY, LEAST_REGRET, scores, with_defaults
from benchmarks.reporting import print_table

DEFAULT = ["fails", "narrow", "cost"]
SMALLER = COSTLY, "exp_ucrl"
NAMED_ONLY = *SMALLER, "exp_psrl"

# The middle of the first round: the main constant, then the second.
STARTS = {
    "logit_ucb": {"radius": 0.5, "logit_scale": 1.0},
    "ucrl_mnl_ol": {"radius": 0.04, "regularization": 2.0},
    "ucrl_mnl_plus": {"radius": 0.04, "regularization": 2.0},
    "orrl_mnl": {"radius": 0.02, "regularization": 2.0},
    "rrl_mnl": {"radius": 0.3, "kappa": 0.1},
    "ucrl_mnl": {"radius": 0.04, "regularization": 2.0},
    "ucrl_mnl_ll": {"radius": 1.0, "regularization": 1.0},
    "exp_ucrl": {"radius": 2.0, "regularization": 0.6},
    "exp_psrl": {"regularization": 0.6},
    "ucrl_vtr": {"radius": 0.2, "regularization": 0.3},
    "psrl": {"concentration": 0.5},
    "ucbvi_bernstein": {"radius": 0.2},
    "ucbvi_hoeffding": {"radius": 0.03},
}


@cache
def instances(small: bool) -> dict[str, mj.envs.FiniteEnv]:
    key, envs = jax.random.key(1), mj.envs
    # Needles differ most from one draw to the next, so there are four.
    sizes = {"actions": 32, "dim": 6} if small else {"actions": 56, "dim": 7}
    needles = {f"needle {i}": envs.needle(jax.random.fold_in(key, i), **sizes) for i in range(4)}
    if small:
        return {
            "random": envs.random_mnl(key, states=4, actions=2, outcomes=3, dim=3, horizon=5),
            "blind river": envs.blind_river(3, 7),
            "decoy": envs.decoy_chain(key, states=5, actions=3, horizon=7),
            "lock": envs.lock(key, states=4, actions=2, horizon=6),
        } | needles
    return {
        "random": envs.random_mnl(key, states=14, actions=3, outcomes=3, dim=6, horizon=8, bound=3),
        "blind river": envs.blind_river(7, 22),
        "short decoy": envs.decoy_chain(key, states=6, actions=4, horizon=10),
        "long decoy": envs.decoy_chain(key, states=11, actions=8, horizon=18),
        "lock": envs.lock(key, states=9, actions=3, horizon=15),
    } | needles


def candidates(centre: dict[str, float], round_: int) -> list[dict[str, float]]:
    if round_ == 0:
        factors = [(main, 1) for main in np.geomspace(0.1, 10, 6)]
    elif len(centre) == 1:
        factors = [(1.3 ** (step / round_**2), 1) for step in (-3, -2, -1, 1, 2, 3)]
    else:
        main, second = (1.6, 3) if round_ == 1 else (1.25, 1.7)
        factors = [(main**i, second**j) for i in (-1, 1) for j in (-1, 0, 1)]
    return [
        {
            name: float(f"{value * f:.2g}")
            for (name, value), f in zip(centre.items(), pair, strict=False)
        }
        for pair in factors
    ]


@cache
def score(name: str, setting: tuple[tuple[str, float], ...]) -> pd.Series:
    envs, seeds = instances(small=name in SMALLER), 2 if name == COSTLY else 16
    options = {"evaluations": 16} if name == "exp_ucrl" else {}
    table = scores(envs, {name: with_defaults(name, dict(setting), **options)}, seeds)
    table = table.xs(name, level=1)
    # One unit of regret is added so that an instance solved at once cannot decide alone.
    table["cost"] = np.log1p(table["regret"])
    table["fails"] = ~table["learns"]
    table["narrow"] = table["fails"] | (table["growth"] >= 0.5)
    by_kind = table["regret"].groupby(lambda env: env.rstrip(" 0123")).mean()
    return pd.Series({**table[DEFAULT].mean(), "regret": np.exp(np.log(by_kind).mean())})


def tune(name: str, criteria: list[str]) -> tuple[dict[str, float], pd.Series]:
    best, tried = STARTS[name], []
    for round_ in range(3):
        tried += [tuple(setting.items()) for setting in candidates(best, round_)]
        best = dict(min(tried, key=lambda setting: tuple(score(name, setting)[criteria])))
    return best, score(name, tuple(best.items()))


def row(name: str) -> list[object]:
    (default, own), (least, its) = tune(name, DEFAULT), tune(name, ["regret"])
    saved = json.loads(LEAST_REGRET.read_text()) | {name: least}
    LEAST_REGRET.write_text(json.dumps(saved, indent=2, sort_keys=True) + "\n")
    return [name, str(default), f"{1 - own['fails']:.0%}", own["regret"], str(least), its["regret"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=[x for x in STARTS if x not in NAMED_ONLY])
    header = "agent", "default", "instances learned", "regret", "least regret at", "regret"
    print_table(header, map(row, parser.parse_args().agents))
