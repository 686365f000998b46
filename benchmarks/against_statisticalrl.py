"""RiverSwim with no resets, on one core: python -m benchmarks.against_statisticalrl

It needs `pip install --no-deps statisticalrl-learners`, whose pinned versions are too old.
Neither side knows the rewards or the successors, rewards have no noise, and δ is 0.05.
"""

import os
from bisect import bisect
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import brentq

import mnljax as mj
from benchmarks.reporting import interval, print_setup, print_table, seconds

STATES, STEPS, SEEDS, THEIR_SEEDS = 6, 100_000, 128, 12


def tables() -> tuple[np.ndarray, np.ndarray]:
    moves, rewards = np.zeros((STATES, 2, STATES)), np.zeros((STATES, 2))
    for state in range(STATES):
        moves[state, 0, max(state - 1, 0)] = 1
    for state in range(1, STATES - 1):
        moves[state, 1, state - 1 : state + 2] = 0.05, 0.6, 0.35
    moves[0, 1, :2] = moves[-1, 1, -2:] = 0.4, 0.6
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return moves, rewards


@cache
def river() -> mj.envs.Env:
    told = mj.envs.from_tabular(*tables(), horizon=1, known_support=False)
    return mj.envs.continuing(mj.envs.unknown_rewards(told, noise=0))


def their_regret(learner: type, seed: int) -> float:
    """The environment is plain lists, so that nearly all of the time is the learner's."""
    (moves, rewards), bias = tables(), np.asarray(mj.state_values(river()), float)
    gaps = (float(mj.optimal_value(river())) + bias[:, None] - rewards - moves @ bias).tolist()
    ends, paid = moves.cumsum(axis=-1)[..., :-1].tolist(), rewards.tolist()
    np.random.seed(seed)  # noqa: NPY002 (the package draws from it)
    agent, state, regret = learner(STATES, 2, 0.05), 0, 0.0
    agent.reset(state)
    for draw in np.random.default_rng(seed).uniform(size=STEPS).tolist():
        action = agent.play(state)
        following = bisect(ends[state][action], draw)
        agent.update(state, action, paid[state][action], following)
        state, regret = following, regret + gaps[state][action]
    return regret


def with_exact_maximum(learner: type) -> type:
    """Their KL-UCRL, with its search for the best distribution solved to rounding."""

    def best(self: Any, frequencies: np.ndarray, values: np.ndarray, *pair: int) -> np.ndarray:
        p, under = frequencies[pair], values.max() - values
        if not p.any():
            return np.eye(STATES)[values.argmax()]

        def excess(log_x: float) -> float:
            gaps = np.exp(log_x) + under
            return p @ np.log(gaps) + np.log(p @ (1 / gaps)) - self.p_distances[pair]

        log_x = -27 if excess(-27) < 0 else brentq(excess, -27, 20)
        q = p / (np.exp(log_x) + under)
        q *= np.exp(min(excess(log_x), 0)) / q.sum()
        return q + (1 - q.sum()) * np.eye(STATES)[values.argmax()]

    return type("Exact", (learner,), {"MaxKL": best})


def row(name: str, agent: mj.agents.Agent, learner: type) -> list[object]:
    theirs: list[float] = []
    took = [
        seconds(lambda: theirs.append(their_regret(learner, len(theirs))))
        for _ in range(THEIR_SEEDS)
    ]
    play = partial(mj.sweep, river(), agent, SEEDS, digits=1, progress=False)
    own = play(STEPS)["cumulative_regret"].values[0, 0, :, -1]
    rates = SEEDS * STEPS / seconds(partial(play, STEPS)), STEPS / np.median(took)
    regrets = (interval(np.mean(x), np.std(x, ddof=1) / len(x) ** 0.5) for x in (own, theirs))
    return [name, *regrets, *rates, rates[0] / rates[1]]


if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    from statisticalrl_learners.MDPs_discrete import KLUCRL, PSRL, UCRL2

    print_setup()
    cases = [
        ("ucrl2", mj.agents.ucrl2(constants="theory"), UCRL2.UCRL2),
        ("kl_ucrl", mj.agents.kl_ucrl(constants="theory"), KLUCRL.KLUCRL),
        (
            "kl_ucrl, theirs made exact",
            mj.agents.kl_ucrl(constants="theory"),
            with_exact_maximum(KLUCRL.KLUCRL),
        ),
        ("psrl", mj.agents.psrl(concentration=1), PSRL.PSRL),
    ]
    header = "", "regret ± standard error", "theirs", "steps/s", "theirs", "ratio"
    print_table(header, (row(*case) for case in cases))
