"""Algorithm 2 of Li et al. (2024)."""

import numpy as np
from scipy.optimize import brentq


def hessian(p, phi):
    """How the mean feature moves with θ, by a complex step, which is exact to rounding."""
    moved = p * np.exp(1e-30j * phi.T)
    return (moved @ phi / moved.sum(-1, keepdims=True)).imag / 1e-30


def project(point, metric, bound):
    if np.linalg.norm(point) <= bound:
        return point

    def nearest(multiplier):
        return np.linalg.solve(metric + multiplier * np.eye(len(point)), metric @ point)

    most = 2 * np.linalg.norm(metric @ point) / bound
    return nearest(brentq(lambda mu: np.linalg.norm(nearest(mu)) - bound, 0, most, xtol=1e-14))


def norms(vectors, matrix):
    return np.sqrt(np.sum(vectors * np.linalg.solve(matrix, vectors.T).T, axis=-1))


def taylor_bonus(p, phi, matrix, radius, horizon, weight=2.5):
    """Lemma 3."""
    first = horizon * radius * p @ norms(phi - p @ phi, matrix)
    return first + weight * horizon * radius**2 * norms(phi, matrix).max() ** 2


class OnlineLearner:
    limits, clips_q = (0, None), True

    def __init__(self, problem, *, radius, step_size, regularization):
        self.problem, self.radius, self.step_size = problem, radius, step_size
        self.theta = np.zeros((problem.H, problem.d))
        self.matrix = np.tile(regularization * np.eye(problem.d), (problem.H, 1, 1))
        self.projections = 0

    def update(self, trajectory):
        for h, s, a, u in self.problem.steps(trajectory):
            self.step(self.problem.owner(h), h, s, a, u)

    def step(self, i, h, s, a, u):
        mdp, eta = self.problem, self.step_size
        phi, p = mdp.phi(h, s, a), mdp.p(h, s, a, self.theta[i])
        metric = self.matrix[i] + eta * hessian(p, phi)
        moved = self.theta[i] - eta * np.linalg.solve(metric, p @ phi - phi[u])
        self.projections += np.linalg.norm(moved) > mdp.B
        self.theta[i] = project(moved, metric, mdp.B)
        self.matrix[i] += hessian(mdp.p(h, s, a, self.theta[i]), phi)

    def bonus(self, h, s, a, p, matrix):
        return taylor_bonus(p, self.problem.phi(h, s, a), matrix, self.radius, self.problem.H)

    def q(self):
        def backup(h, s, a, values):
            i = self.problem.owner(h)
            p = self.problem.p(h, s, a, self.theta[i])
            return p @ values + self.bonus(h, s, a, p, self.matrix[i])

        return self.problem.backward(backup, self.limits, clips_q=self.clips_q)
