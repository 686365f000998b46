"""UCRL-MNL-LL's solver for Eq. 6 against brute force: python -m benchmarks.solver_gap

The agent plays its own policy, so its data are as lopsided as in a real run. Brute force is the
best of 20,000 random points, polished by SLSQP in float64.
"""

import itertools

import jax
import numpy as np

import mnljax as mj
from benchmarks.reporting import print_table
from tests.oracles.likelihood import LikelihoodLearner
from tests.oracles.problem import random_problem

SHAPES = {1: {"U": 4}, 2: {"U": 3, "shared": True}, 3: {"U": 4}}
CHECKED_EPISODES = 1, 3, 10, 77


def compare(seed: int, dim: int, slack: float, radius: float, ridge: float):
    """For each checked plan: brute force's Q less the solver's, and how far points are outside."""
    problem = random_problem(
        seed, S=3, A=2, H=3, d=dim, norm=3, slack=slack, extras=True, **SHAPES[dim]
    )
    env, constants = (
        mj.envs.from_arrays(**problem.arguments),
        {"radius": radius, "regularization": ridge},
    )
    agent, oracle = mj.agents.ucrl_mnl_ll(**constants), LikelihoodLearner(problem, **constants)
    state = agent.init(env.model)
    for episode, key in enumerate(jax.random.split(jax.random.key(seed), CHECKED_EPISODES[-1]), 1):
        plan = agent.plan(key, env.model, state)
        if episode in CHECKED_EPISODES:
            found, excess = state.solution.details, [-np.inf]
            for h, stored in enumerate(found.points):
                points = np.asarray(env.model.replace(shared=False).unpack(stored), float)
                points = points[np.asarray(found.found[h])]
                excess += [*oracle.distance(h, points) - radius]
                excess += [*np.linalg.norm(points, axis=1) - problem.B]
            yield oracle.brute_force_q() - np.asarray(plan.q), max(excess)
        trajectory = jax.device_get(mj.rollout(key, env, plan.policy))
        state = agent.update(env.model, state, trajectory)
        oracle.update(trajectory)


def row(dim: int) -> list[object]:
    cases = itertools.product((1.0, 2.0), (0.5, 2.0, 6.0), (0.1, 1.0))
    plans = [plan for seed, case in enumerate(cases) for plan in compare(seed, dim, *case)]
    gaps = np.array([gap for gap, _ in plans])
    outside = sum(excess > 0 for _, excess in plans)
    return [dim, np.isfinite(gaps).sum(), f"{np.nanmax(gaps):.1e}", (gaps > 1e-3).sum(), outside]


if __name__ == "__main__":
    header = (
        "d",
        "Q-values compared",
        "largest shortfall",
        "over 1e-3",
        "plans with a point outside",
    )
    print_table(header, map(row, SHAPES))
