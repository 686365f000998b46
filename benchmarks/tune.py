"""Choose the default constants: python -m benchmarks.tune [AGENT ...]

Every agent gets three rounds of six settings. The first spans a hundredfold range of its main
constant; the others look around the best so far, also along a second constant if it has one. The
best setting learns on the most instances; then learns on the most with a margin, where the second
half adds under half of the first half's regret; then has the lowest geometric mean of regret.

The instances differ from the suite's in size and key. UCRL-MNL-LL and Exp-UCRL run only when named,
on smaller ones: the former with fewer seeds, and the latter with a search of 16 evaluations.
"""

import sys
from unittest import mock

import jax
import numpy as np
import pandas as pd

import mnljax as mj
from benchmarks.contestants import COSTLY, EXPONENTIAL, FACTORIES, scores
from benchmarks.reporting import print_table
from mnljax.agents.tuned import TUNED

CRITERIA = ["fails", "narrow", "cost"]
SMALLER = COSTLY, "exp_ucrl"

# The middle of the first round: the main constant, then the second.
STARTS = {
    "ucrl_mnl_ol": {"radius": 0.05, "regularization": 1.0},
    "ucrl_mnl_plus": {"radius": 0.05, "regularization": 1.0},
    "orrl_mnl": {"radius": 0.03, "regularization": 1.0},
    "rrl_mnl": {"radius": 0.3, "kappa": 0.1},
    "ucrl_mnl": {"radius": 0.05, "regularization": 1.0},
    "ucrl_mnl_ll": {"radius": 1.0, "regularization": 0.5},
    "exp_ucrl": {"radius": 2.0, "regularization": 0.3},
    "exp_psrl": {"regularization": 0.3},
    "ucrl_vtr": {"radius": 0.2, "regularization": 0.3},
    "psrl": {"concentration": 0.5},
    "ucbvi_bernstein": {"radius": 0.2},
    "ucbvi_hoeffding": {"radius": 0.03},
}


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


def with_defaults(name: str, setting: dict[str, float]) -> mj.agents.Agent:
    """The agent as it would be with these defaults, which follow the scale of each instance."""
    with mock.patch.dict(TUNED[name], setting):
        return (FACTORIES | EXPONENTIAL)[name](
            **({"evaluations": 16} if name == "exp_ucrl" else {})
        )


def tune(name: str) -> list[object]:
    envs, seeds = instances(small=name in SMALLER), 2 if name == COSTLY else 16
    best, tried, rankings = STARTS[name], {}, []
    for round_ in range(3):
        settings = {str(setting): setting for setting in candidates(best, round_)}
        agents = {label: with_defaults(name, setting) for label, setting in settings.items()}
        table = scores(envs, agents, seeds).drop("uniform", level=1)
        # One unit of regret is added so that an instance solved at once cannot decide alone.
        table["cost"] = np.log1p(table["regret"])
        table["fails"] = ~table["learns"]
        table["narrow"] = table["fails"] | (table["growth"] >= 0.5)
        rankings.append(table.groupby(level=1)[CRITERIA].mean())
        tried |= settings
        top = pd.concat(rankings).sort_values(CRITERIA).iloc[0]
        best = tried[top.name]
    return [name, top.name, f"{1 - top['fails']:.0%}", np.expm1(top["cost"])]


if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in STARTS if name not in SMALLER]
    print_table(["agent", "setting", "instances learned", "regret"], map(tune, names))
