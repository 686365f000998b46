"""Chowdhury et al.'s estimator, confidence set and optimistic θ, with θ flat and dense."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import optimize
from scipy.special import log_softmax


@dataclass
class Discrete:
    """log P(u | h, s, a) ∝ features[h, s, a, u]·θ + offsets. Stages may repeat a table."""

    features: np.ndarray  # [H, S, A, U, D]
    offsets: np.ndarray  # [H, S, A, U]
    successors: np.ndarray
    payoffs: np.ndarray  # [H, S, A, U]
    initial: np.ndarray
    counts: np.ndarray = field(init=False)

    def __post_init__(self):
        self.counts = np.zeros(self.offsets.shape)
        self.dim = self.features.shape[-1]

    @classmethod
    def of(cls, problem):
        features = np.where(problem.mask[..., None], problem.features, 0)
        if not problem.shared:
            features = np.einsum("hsaud,hk->hsaukd", features, np.eye(problem.H))
        start = problem.arguments.get("initial_state", 0)
        return cls(
            features.reshape(*problem.mask.shape, -1),
            np.where(problem.mask, problem.offsets, -np.inf),
            problem.successors,
            problem.rewards[..., None] + problem.outcome_rewards,
            np.eye(problem.S)[start] if np.ndim(start) == 0 else start,
        )

    @classmethod
    def over_states(cls, features, offsets, rewards, horizon, initial):
        """Outcome u is state u."""
        shape = horizon, *offsets.shape
        tables = offsets, np.arange(len(offsets)), rewards[..., None]
        features = np.broadcast_to(features, (*shape, features.shape[-1]))
        return cls(features, *(np.broadcast_to(x, shape) for x in tables), initial)

    def observe(self, trajectory):
        steps = trajectory.states[:-1], trajectory.actions, trajectory.outcomes
        self.counts[np.arange(len(self.counts)), *map(np.asarray, steps)] += 1

    def log_p(self, theta):
        return log_softmax(self.features @ theta + self.offsets, axis=-1)

    def loss(self, theta):
        return -self.counts[self.counts > 0] @ self.log_p(theta)[self.counts > 0]

    def value(self, theta):
        p, values = np.exp(self.log_p(theta)), np.zeros(len(self.initial))
        for h in reversed(range(len(p))):
            values = (p[h] * (self.payoffs[h] + values[self.successors[h]])).sum(-1).max(-1)
        return self.initial @ values


@dataclass
class Gaussian:
    Q: np.ndarray
    R: np.ndarray
    covariance: np.ndarray
    horizon: int
    start: np.ndarray

    def __post_init__(self):
        self.m, self.n = len(self.Q), len(self.Q) + len(self.R)
        self.dim = self.m * self.n
        self.inputs, self.outputs = np.zeros((0, self.n)), np.zeros((0, self.m))

    def observe(self, trajectory):
        inputs = np.hstack([trajectory.states[:-1], trajectory.actions])
        self.inputs = np.vstack([self.inputs, inputs])
        self.outputs = np.vstack([self.outputs, trajectory.states[1:]])

    def loss(self, theta):
        residuals = self.outputs - self.inputs @ theta.reshape(self.m, self.n).T
        return np.sum(residuals @ np.linalg.inv(self.covariance) * residuals) / 2

    def value(self, theta, gains=None, noise=0.0):
        """The optimal return, or that of a = gains[h]·s + noise·ξ."""
        A, B = np.hsplit(theta.reshape(self.m, self.n), [self.m])
        P, constant = np.zeros((self.m, self.m)), 0.0
        for h in reversed(range(self.horizon)):
            S = self.R + B.T @ P @ B
            K = -np.linalg.solve(S, B.T @ P @ A) if gains is None else gains[h]
            constant += np.trace(P @ self.covariance) + noise**2 * np.trace(S)
            P = self.Q + K.T @ self.R @ K + (A + B @ K).T @ P @ (A + B @ K)
        return -(self.start @ P @ self.start + constant)


class Posterior:
    """L(θ) = loss + ½·θᵀ·precision·θ, and what follows from it."""

    def __init__(self, data, precision):
        self.data, self.precision = data, precision
        start = np.zeros(data.dim)
        self.mode = optimize.minimize(self.energy, start, jac="3-point", options={"gtol": 1e-9}).x
        self.least = self.energy(self.mode)

    def energy(self, theta):
        return self.data.loss(theta) + theta @ self.precision @ theta / 2

    def excess(self, theta):
        return self.energy(np.ravel(theta).astype(float)) - self.least

    def hessian(self, step=1e-3):
        axes = step * np.eye(self.data.dim)
        entries = [
            sum(i * j * self.excess(self.mode + i * x + j * y) for i in (1, -1) for j in (1, -1))
            for x, y in product(axes, axes)
        ]
        return np.reshape(entries, axes.shape) / (4 * step**2)

    def most_optimistic(self, radius, starts=16):
        """The highest optimal value in the set, by SLSQP from the mode and from its boundary."""
        rng, dim = np.random.default_rng(0), self.data.dim
        scale = np.sqrt(2 * radius) * np.linalg.cholesky(np.linalg.inv(self.hessian()))
        room = {"type": "ineq", "fun": lambda u: radius - self.excess(self.mode + scale @ u)}
        best = -np.inf
        for start in range(starts):
            u = rng.normal(size=dim)
            found = optimize.minimize(
                lambda u: -self.data.value(self.mode + scale @ u),
                u / np.linalg.norm(u) * (start > 0),
                method="SLSQP",
                constraints=room,
                options={"ftol": 1e-9, "maxiter": 200},
            )
            if room["fun"](found.x) > -1e-6:
                best = max(best, -found.fun)
        return best

    def on_grid(self, limit, points=401):
        """For d = 2: the grid's axis, and the posterior's weight at each of its points."""
        axis = np.linspace(-limit, limit, points)
        excess = np.array([[self.excess([x, y]) for y in axis] for x in axis])
        return axis, np.exp(-excess)


def joint_transitions(transitions, parents, local_actions):
    """[S, A, S] of a factored MDP, one entry at a time."""
    states = list(product(*(range(table.shape[-1]) for table in transitions)))
    return np.array(
        [
            [
                [
                    np.prod(
                        [
                            table[*(state[j] for j in own), local[action], value]
                            for table, own, local, value in zip(
                                transitions, parents, local_actions, following, strict=True
                            )
                        ]
                    )
                    for following in states
                ]
                for action in range(len(local_actions[0]))
            ]
            for state in states
        ]
    )
