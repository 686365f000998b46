"""Exp-UCRL's search against multi-start SLSQP, and its optimism rate at large d.

python -m benchmarks.optimism_gap
"""

from functools import partial
from itertools import product

import jax
import numpy as np

import mnljax as mj
from benchmarks.reporting import print_table
from tests.oracles import cases
from tests.oracles.family import Posterior

SMALL = {
    "MNL, d = 2": partial(cases.mnl, d=2, shared=True),
    "MNL, d = 4": partial(cases.mnl, d=4, shared=True, ragged=True, extras=True),
    "MNL by stage, d = 6": partial(cases.mnl, d=2, H=3),
    "family, d = 3": cases.family,
    "factored, d = 8": partial(
        cases.factored, sizes=(2, 2), parents=((1,), (0,)), local=((0, 1),) * 2
    ),
    "LQ, d = 2": partial(cases.linear, m=1),
    "LQ, d = 6": cases.linear,
}
INSTANCES, EPISODES, RADII, KEYS = range(100, 105), (2, 10, 50), (2.0, 10.0), 20


def shortfalls(case, seed: int, episodes: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """SLSQP's value less the agent's, and how far the agent's θ is outside the set, by key."""
    env, data, penalty = case(seed)
    agent = mj.agents.exp_ucrl(radius=radius, regularization=1)
    state = cases.explored(env, data, agent, episodes, seed)
    posterior = Posterior(data, penalty)
    keys = jax.random.split(jax.random.key(seed), KEYS)
    thetas = np.asarray(
        jax.vmap(agent.chosen_theta, (0, None, None))(keys, env.model, state), float
    )
    values = np.array([data.value(theta.ravel()) for theta in thetas])
    outside = np.array([posterior.excess(theta) / radius - 1 for theta in thetas])
    return posterior.most_optimistic(radius, starts=24) - values, outside


def gap_row(name: str) -> list[object]:
    found = [shortfalls(SMALL[name], *one) for one in product(INSTANCES, EPISODES, RADII)]
    gaps, outside = (np.concatenate(part) for part in zip(*found, strict=True))
    return [name, f"{(gaps <= 1e-3).mean():.1%}", np.median(gaps), gaps.max(), outside.max()]


def optimism_row(name: str, env) -> list[object]:
    agents = {
        "theory": mj.agents.exp_ucrl(constants="theory", warm_up=6),
        "tuned": mj.agents.exp_ucrl(),
    }
    results = mj.sweep(env, agents, 32, 300, diagnostics=["optimistic", "covered"])
    means = results[["covered", "optimistic"]].mean(["instance", "seed", "episode"])
    shares = (f"{means[what].sel(agent=label):.2%}" for label in agents for what in means)
    return [name, env.theta.size, *shares]


if __name__ == "__main__":
    header = "problem", "within 1e-3", "median shortfall", "largest", "most outside, relative"
    print_table(header, map(gap_row, SMALL))
    key = jax.random.key(0)
    large = {
        "blind river": mj.envs.blind_river(),
        "lock": mj.envs.lock(key),
        "SysAdmin, 6": mj.envs.sysadmin(),
        "random": mj.envs.random_mnl(key),
        "Laplacian, 4": mj.envs.laplacian(4),
    }
    header = "instance", "d", "theory: covered", "optimistic", "tuned: covered", "optimistic"
    print_table(header, (optimism_row(*item) for item in large.items()))
