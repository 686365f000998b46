"""Exact values of a `Written` problem, in float64."""

import jax
import numpy as np
from scipy.special import softmax

import mnljax as mj
from mnljax.conformance import REWRITINGS, Written
from mnljax.envs import dynamics_of


def random_written(seed, S=4, A=3, U=3, d=3, H=5, shared=True, staged=False):
    """Its rewards lie in [0, 1]."""
    rng, shape = np.random.default_rng(seed), (H if staged else 1, S, A, U)
    offsets = np.where(rng.random(shape) < 0.15, -np.inf, rng.normal(size=shape) / 2)
    offsets[..., 0] = 0
    return Written(
        features=rng.normal(size=(*shape, d)),
        successors=rng.integers(S, size=shape),
        offsets=offsets,
        rewards=0.8 * rng.random(shape[:3]),
        outcome_rewards=0.2 * rng.random(shape),
        theta=rng.normal(size=(d,) if shared else (H, d)),
        initial=rng.dirichlet(np.ones(S)),
        horizon=H,
    )


def rewritten(problem, names, seed):
    rng = np.random.default_rng(seed)
    for name in filter(names.__contains__, REWRITINGS):
        problem = REWRITINGS[name](problem, rng)
    return problem


def probabilities(problem):
    """[H, S, A, U]"""
    theta = np.broadcast_to(problem.theta, (problem.horizon, problem.theta.shape[-1]))
    logits = (problem.features @ theta[:, None, None, :, None])[..., 0]
    return softmax(logits + (problem.offsets - problem.offsets.max(-1, keepdims=True)), axis=-1)


def value(problem, policy=None):
    """V* or V^π, less H times the problem's `shift`."""
    values, chances = np.zeros(len(problem.initial)), probabilities(problem)
    for h in reversed(range(problem.horizon)):
        t = h % len(problem.rewards)
        following = problem.outcome_rewards[t] + values[problem.successors[t]]
        q = problem.rewards[t] - problem.shift + (chances[h] * following).sum(-1)
        if policy is None:
            values = q.max(-1)
        else:
            values = np.average(np.where(policy[h] > 0, q, 0), -1, np.asarray(policy[h], float))
    return problem.initial @ values


def sensible_policy(problem, seed=0):
    """A random policy that keeps clear of what is forbidden or ruinous."""
    shape = problem.horizon, *problem.rewards.shape[1:]
    near_best = problem.rewards >= problem.rewards.max(-1, keepdims=True) - 10 * problem.unit
    weights = np.random.default_rng(seed).random(shape) * near_best
    return weights / weights.sum(-1, keepdims=True)


_regret = jax.jit(lambda dynamics, policy: dynamics.regret(policy))


def errors(env, problem):
    """Values over their size, and the rest over H times the range of the sensible rewards."""
    best, policy = value(problem), sensible_policy(problem)
    own, span = value(problem, policy), problem.horizon * problem.unit
    shift = problem.horizon * problem.shift
    regret = _regret(dynamics_of(env), policy.astype(np.float32))
    return {
        "V*": abs(float(mj.optimal_value(env)) / (best + shift) - 1),
        "optimal_policy": (best - value(problem, np.asarray(mj.optimal_policy(env)))) / span,
        "regret": abs(float(regret) - (best - own)) / span,
        "policy_value": abs(float(mj.policy_value(env, policy)) / (own + shift) - 1),
    }


AWKWARD = "correlated", "heavy-tailed outcomes", "heavy-tailed pairs"


def awkward(seed, kind, S=10, A=4, U=3, d=6, H=6):
    """A random problem whose features are nearly collinear, or have norms with heavy tails."""
    rng, shape = np.random.default_rng(seed), (1, S, A, U)
    features, theta = rng.normal(size=(*shape, d)), rng.normal(size=(H, d))
    theta *= 3 / d**0.5 / np.linalg.norm(theta, axis=-1, keepdims=True)
    if kind == "correlated":
        features = 0.1 * features + rng.normal(size=(*shape, 1))
        theta = 10 * theta - 9 * theta.mean(-1, keepdims=True)
    elif kind == "heavy-tailed outcomes":
        features *= rng.lognormal(0, 1.5, (*shape, 1))
    else:
        features *= 1 + rng.pareto(1, (1, S, A, 1, 1))
    rewards, zeros = np.repeat(rng.random((1, S, 1)) ** 4, A, axis=2), np.zeros(shape)
    return Written(
        features, rng.integers(S, size=shape), zeros, rewards, zeros, theta, np.eye(S)[0], H
    )
