"""The published bandit agents, with their theory constants. Features have norm at most 1."""

from itertools import combinations

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from tests.oracles.online import hessian, norms, project

DELTA = 0.05


def revenue(utilities, prices):
    return softmax(np.append(0, utilities))[1:] @ prices


def best_revenue(utilities, prices, size):
    shelves = (x for n in range(1, size + 1) for x in combinations(range(len(prices)), n))
    return max(revenue(utilities[list(x)], prices[list(x)]) for x in shelves)


class Learner:
    """`learn` takes the [K, d] features shown, and 0 for no purchase or else 1 + the place."""

    def __init__(self, dim, bound, shelf=1):
        self.dim, self.bound, self.shelf = dim, bound, shelf
        self.theta, self.round = np.zeros(dim), 1
        self.features, self.offsets = np.zeros((0, shelf + 1, dim)), np.zeros((0, shelf + 1))
        self.outcomes = np.zeros(0, int)
        self.ball = {"type": "ineq", "fun": lambda x: bound**2 - x @ x, "jac": lambda x: -2 * x}

    def learn(self, shown, outcome):
        phi = np.pad(shown, ((1, self.shelf - len(shown)), (0, 0)))
        offsets = np.where(np.arange(self.shelf + 1) <= len(shown), 0, -np.inf)
        self.features = np.concatenate([self.features, phi[None]])
        self.offsets = np.concatenate([self.offsets, offsets[None]])
        self.outcomes, self.round = np.append(self.outcomes, outcome), self.round + 1
        self.step(phi[: len(shown) + 1], outcome)

    def loss(self, theta):
        """And its gradient."""
        logits, chosen = (
            self.features @ theta + self.offsets,
            (np.arange(self.round - 1), self.outcomes),
        )
        errors = softmax(logits, axis=1)
        errors[chosen] -= 1
        loss = (logsumexp(logits, axis=1) - logits[chosen]).sum()
        return loss, np.tensordot(errors, self.features, 2)

    def least(self, objective, start, *limits):
        options = {"ftol": self.tolerance, "maxiter": 300}
        return minimize(
            objective, start, jac=True, method="SLSQP", constraints=limits, options=options
        ).x

    tolerance = 1e-12


class Ofuglb(Learner):
    def step(self, phi, outcome):
        self.theta = self.least(self.loss, self.theta, self.ball)

    @property
    def level(self):
        lipschitz = (1 + self.bound / 2) * (self.round - 2)
        return -np.log(DELTA) + self.dim * np.log(
            max(np.e, 2 * np.e * self.bound * lipschitz / self.dim)
        )

    def utilities(self, items):
        if self.round == 1:
            return self.bound * np.linalg.norm(items, axis=1)
        most = self.loss(self.theta)[0] + self.level
        within = {
            "type": "ineq",
            "fun": lambda x: most - self.loss(x)[0],
            "jac": lambda x: -self.loss(x)[1],
        }
        return np.array(
            [
                x @ self.least(lambda t, x=x: (-x @ t, -x), self.theta, self.ball, within)
                for x in items
            ]
        )


class OfuglbE(Ofuglb):
    def utilities(self, items):
        S, rows = self.bound, self.features[:, 1]
        slopes = expit(rows @ self.theta) * expit(-rows @ self.theta)
        matrix = (rows.T * slopes) @ rows + np.eye(self.dim) / (8 * S**2 * (1 + S))
        return items @ self.theta + np.sqrt(2 * (1 + S) * (1 + self.level)) * norms(items, matrix)


class UcbMnl(Learner):
    def step(self, phi, outcome):
        def penalised(theta):
            loss, gradient = self.loss(theta)
            return loss + theta @ theta / 2, gradient + theta

        self.theta = self.least(penalised, self.theta)

    @property
    def matrix(self):
        return np.eye(self.dim) + np.einsum("nui,nuj->ij", self.features, self.features)

    @property
    def radius(self):
        kappa = np.exp(-self.bound) / (1 + self.shelf * np.exp(self.bound)) ** 2
        t, d = self.round, self.dim
        return np.sqrt(2 * d * np.log(1 + t / d) + 2 * np.log(t)) / (2 * kappa)

    def utilities(self, items):
        return items @ self.theta + self.radius * norms(items, self.matrix)


class MirrorDescent(Learner):
    """GLB-OMD and OFU-MNL+, for given constants."""

    def __init__(self, *sizes, radius, step_size, regularization):
        super().__init__(*sizes)
        self.radius, self.step_size = radius, step_size
        self.matrix = regularization * np.eye(self.dim)

    def step(self, phi, outcome):
        p = softmax(phi @ self.theta)
        metric = self.matrix + self.step_size * hessian(p, phi)
        free = self.theta - self.step_size * np.linalg.solve(metric, p @ phi - phi[outcome])
        self.theta = project(free, metric, self.bound)
        self.matrix = self.matrix + hessian(softmax(phi @ self.theta), phi)

    utilities = UcbMnl.utilities


class GlbOmd(MirrorDescent):
    def __init__(self, dim, bound, shelf):
        eta = 1 + bound
        self.ridge = max(14 * dim * eta, 1.5 * eta * bound)
        super().__init__(dim, bound, shelf, radius=None, step_size=eta, regularization=self.ridge)

    def utilities(self, items):
        eta, ridge = self.step_size, self.ridge
        squared = 4 * ridge * self.bound**2 + 2 * eta * np.log(1 / DELTA)
        squared += self.dim * (6 * eta**2 + eta) * np.log(1 + self.round / (4 * ridge))
        self.radius = np.sqrt(squared)
        return super().utilities(items)


class Ecolog(Learner):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.matrix, self.excess = np.eye(self.dim), 0

    def step(self, phi, outcome):
        x = phi[1]

        def loss(theta, label):
            return np.logaddexp(0, x @ theta) - label * (x @ theta)

        def proximal(start, labels):
            def objective(theta):
                pull, slope = (
                    self.matrix @ (theta - start),
                    sum(expit(x @ theta) - y for y in labels),
                )
                return sum(loss(theta, y) for y in labels) + (
                    theta - start
                ) @ pull / 2, slope * x + pull

            return self.least(objective, start, self.ball)

        self.theta = proximal(self.theta, [outcome])
        neutral = proximal(self.theta, [0, 1])
        apart = np.sqrt((neutral - self.theta) @ self.matrix @ (neutral - self.theta))
        gap = loss(neutral, outcome) - loss(self.theta, outcome)
        self.excess += 2 * (1 + self.bound) * gap - apart / 2
        self.matrix = self.matrix + hessian(softmax(phi @ self.theta), phi)

    @property
    def radius(self):
        S, ridge = self.bound, 1
        log_term = np.log(2 * np.sqrt(1 + self.round / (4 * ridge)) / DELTA)
        noise = (1 + S) ** 2 * (np.sqrt(ridge) / 2 + 2 * log_term / np.sqrt(ridge))
        return np.sqrt(2 * ridge * S**2 + noise + self.excess)

    utilities = UcbMnl.utilities
