"""Whether an agent does as well on a problem however that is written."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from mnljax import envs, validation
from mnljax.agents.base import Agent, Uniform
from mnljax.conformance.expectation import expect
from mnljax.conformance.rewriting import REWRITINGS, Written
from mnljax.experiments import sweep

MOST_RATIO = 1.5
_SEEDS, _EPISODES = 32, 300


def check_rewritings(agent: Agent, env: Any, names: bool | Iterable[str]) -> None:
    """Differences within three standard errors, or under 1% of uniform play's regret, pass."""
    if env is None:
        env = envs.random_mnl(jax.random.key(0), states=4, actions=3, outcomes=3, dim=3, horizon=4)
    listed: Any = REWRITINGS if names is True else [names] if isinstance(names, str) else names
    first, rng = Written.of(env), np.random.default_rng(0)
    problems = {"as it is": first} | {
        name: REWRITINGS[validation.choice("rewritten", name, REWRITINGS)](first, rng)
        for name in listed
    }
    built = {name: problem.env() for name, problem in problems.items()}
    for one in built.values():
        if not one.model.available.all():
            policy = agent.plan(jax.random.key(0), one.model, agent.init(one.model)).policy
            expect(one.model.available | (policy == 0), "it plays where model.available is false")

    def regrets(player: Agent, instances: Any) -> np.ndarray:
        results = sweep(instances, player, _SEEDS, _EPISODES, digits=1, progress=False)
        return results["cumulative_regret"].values[0, ..., -1]

    floor = regrets(Uniform(), built["as it is"]).mean() / 100
    found = regrets(agent, built) / np.array([[problem.unit] for problem in problems.values()])
    expect(np.isfinite(found[0]), "it fails on the problem as it is")
    for name, runs in zip(problems, found, strict=True):
        expect(np.isfinite(runs), f"it fails with {name}")
        less, more = sorted((found[0], runs), key=np.mean)
        noise = 3 * ((more.var() + MOST_RATIO**2 * less.var()) / _SEEDS) ** 0.5
        expect(
            more.mean() <= MOST_RATIO * less.mean() + noise + floor,
            f"with {name}, its mean regret goes from {found[0].mean():.3g} to {runs.mean():.3g}",
        )
