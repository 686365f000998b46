"""Small problems of every kind, each as an environment, its oracle, and the oracle's 𝔸."""

from itertools import product

import jax
import numpy as np
from scipy.linalg import helmert

import mnljax as mj
from tests.oracles.family import Discrete, Gaussian
from tests.oracles.problem import random_problem


def mnl(seed=0, **shape):
    problem = random_problem(seed, **shape)
    data = Discrete.of(problem)
    return mj.envs.from_arrays(**problem.arguments), data, np.eye(data.dim)


def family_arguments(seed=0, S=5, A=2, p=3, q=2, d=3, H=4, blocks=False):
    """With `blocks`, each action has its own coordinates of φ and its own matrices."""
    rng = np.random.default_rng(seed)
    phi, matrices = rng.normal(size=(S, A, q)), rng.normal(size=(d, p, q)) * 0.7
    if blocks:
        phi *= np.arange(q) % A == np.arange(A)[:, None]
        matrices *= np.arange(q) % A == np.arange(d)[:, None, None] % A
    exists = (rng.random((S, A, S)) < 0.7) | np.eye(S, dtype=bool)[:, None]
    return {
        "psi": rng.normal(size=(S, p)),
        "phi": phi,
        "matrices": matrices,
        "rewards": rng.uniform(-1, 2, (S, A)),
        "theta": rng.normal(size=d) * 0.4,
        "horizon": H,
        "base": rng.uniform(0.5, 3, (S, A, S)) * (exists if blocks else 1),
    }


class OverStates(Discrete):
    def observe(self, trajectory):
        super().observe(trajectory.replace(outcomes=trajectory.states[1:]))


def family(seed=0, **shape):
    given = family_arguments(seed, **shape)
    matrices = given["matrices"]
    features = np.einsum("tp,ipq,saq->sati", given["psi"], matrices, given["phi"])
    with np.errstate(divide="ignore"):
        offsets = np.log(given["base"])
    start = np.eye(len(offsets))[0]
    data = OverStates.over_states(features, offsets, given["rewards"], given["horizon"], start)
    penalty = np.array([[np.trace(x @ y.T) for y in matrices] for x in matrices])
    return mj.envs.from_exponential_family(**given), data, penalty


def factored_arguments(seed=0, sizes=(2, 3), parents=((1,), (1, 0)), local=((0, 1), (0, 0)), H=3):
    rng = np.random.default_rng(seed)
    transitions = [
        rng.dirichlet(np.ones(size), (*(sizes[j] for j in own), max(actions) + 1))
        for size, own, actions in zip(sizes, parents, local, strict=True)
    ]
    return {
        "transitions": transitions,
        "parents": parents,
        "rewards": rng.uniform(0, 2, (np.prod(sizes), len(local[0]))),
        "horizon": H,
        "local_actions": local,
    }


def factored(seed=0, **shape):
    """Its oracle is one MNL choice among the joint states, with the factors' features joined."""
    given = factored_arguments(seed, **shape)
    tables, actions = given["transitions"], given["rewards"].shape[1]
    states = list(product(*(range(table.shape[-1]) for table in tables)))

    def feature(state, action, following):
        parts = [np.zeros((*table.shape[:-1], table.shape[-1] - 1)) for table in tables]
        for i, part in enumerate(parts):
            context = *(state[j] for j in given["parents"][i]), given["local_actions"][i][action]
            part[context] = helmert(tables[i].shape[-1])[:, following[i]]
        return np.concatenate([part.ravel() for part in parts])

    features = np.array(
        [[[feature(s, a, t) for t in states] for a in range(actions)] for s in states]
    )
    offsets, start = np.zeros(features.shape[:3]), np.eye(len(states))[0]
    data = OverStates.over_states(features, offsets, given["rewards"], given["horizon"], start)
    return mj.envs.from_factored(**given), data, np.eye(data.dim)


def definite(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + 0.3 * np.eye(size)


def linear(seed=0, m=2, k=1, H=5, isotropic=False):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(m, m)) * 0.8 / m**0.5, rng.normal(size=(m, k)) / k**0.5
    Q, R, start = definite(rng, m), definite(rng, k), rng.normal(size=m)
    noise = 0.49 * np.eye(m) if isotropic else definite(rng, m)
    how = {"noise_std": 0.7} if isotropic else {"noise_covariance": noise}
    env = mj.envs.linear_quadratic(A, B, Q, R, horizon=H, initial_state=start, **how)
    penalty = np.kron(np.trace(noise) / m * np.linalg.inv(noise), np.eye(m + k))
    return env, Gaussian(Q, R, noise, H, start), penalty


def explored(env, data, agent, episodes, seed=0):
    """The agent's state after episodes of random play, which the oracle sees too."""
    model, state = env.model, agent.init(env.model)
    if isinstance(data, Gaussian):
        policy = mj.LinearPolicy(np.zeros((model.action_dim, model.state_dim)), 1.0)
    else:
        shape = model.horizon, model.states
        policy = np.random.default_rng(seed).dirichlet(np.ones(model.actions), shape)
    for key in jax.random.split(jax.random.key(seed), episodes):
        trajectory = mj.rollout(key, env, policy)
        state = agent.update(model, state, trajectory)
        data.observe(trajectory)
    return state
