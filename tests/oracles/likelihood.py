"""Eqs. 1 to 6 and 8 of Li et al. (2024), from the whole history."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from tests.oracles.online import OnlineLearner, hessian, norms


class LikelihoodLearner:
    """UCRL-MNL's plan, and the pieces of UCRL-MNL-LL's."""

    def __init__(self, problem, *, radius, regularization, kappa=1.0):
        self.problem, self.radius, self.ridge, self.kappa = problem, radius, regularization, kappa
        self.history = [[] for _ in range(problem.H)]

    def update(self, trajectory):
        for h, s, a, u in self.problem.steps(trajectory):
            offsets = self.problem.offsets[h, s, a][self.problem.mask[h, s, a]]
            self.history[self.problem.owner(h)].append((self.problem.phi(h, s, a), offsets, u))

    def derivatives(self, h, thetas):
        """G and 𝓗 at each of [n, d] points."""
        gradient = self.ridge * thetas
        curvature = np.tile(self.ridge * np.eye(self.problem.d), (len(thetas), 1, 1))
        for phi, offsets, u in self.history[self.problem.owner(h)]:
            p = softmax(thetas @ phi.T + offsets, axis=-1)
            mean = p @ phi
            gradient = gradient + mean - phi[u]
            curvature += (phi.T * p[:, None]) @ phi - mean[:, :, None] * mean[:, None]
        return gradient, curvature

    def mle(self, h):
        def loss(theta):
            data = self.history[self.problem.owner(h)]
            fit = sum(-np.log(softmax(phi @ theta + offsets)[u]) for phi, offsets, u in data)
            return fit + self.ridge / 2 * theta @ theta, self.derivatives(h, theta[None])[0][0]

        return minimize(loss, np.zeros(self.problem.d), jac=True, tol=1e-10).x

    def distance(self, h, thetas):
        """The left side of Eq. 3; the gradient at the MLE is 0."""
        gradient, curvature = self.derivatives(h, thetas)
        return np.sqrt((gradient * np.linalg.solve(curvature, gradient[..., None])[..., 0]).sum(-1))

    def q(self):
        """Eq. 5."""
        mdp = self.problem
        estimates = [self.mle(h) for h in range(mdp.H)]

        def backup(h, s, a, values):
            gram = self.ridge / self.kappa * np.eye(mdp.d)
            for phi, _, _ in self.history[mdp.owner(h)]:
                gram += phi.T @ phi
            widest = norms(mdp.phi(h, s, a), gram).max()
            return mdp.p(h, s, a, estimates[h]) @ values + 2 * mdp.H * self.radius * widest

        return mdp.backward(backup)

    def brute_force_q(self, samples=20_000):
        """Eq. 6: the best of many random points of the set, polished by SLSQP. NaN if none."""
        mdp, rng, inside = self.problem, np.random.default_rng(0), {}
        for i in {mdp.owner(h) for h in range(mdp.H)}:
            spreads = np.geomspace(0.03, 2 * mdp.B, samples)[:, None]
            points = self.mle(i) + spreads * rng.normal(size=(samples, mdp.d))
            points *= np.minimum(1, mdp.B / np.linalg.norm(points, axis=1, keepdims=True))
            inside[i] = points[self.distance(i, points) <= self.radius]

        def backup(h, s, a, values):
            points = inside[mdp.owner(h)]
            if not len(points):
                return np.nan
            offsets = mdp.offsets[h, s, a][mdp.mask[h, s, a]]
            tried = softmax(points @ mdp.phi(h, s, a).T + offsets, axis=-1) @ values
            if np.ptp(values) == 0:
                return values[0]

            def slack(x):
                return np.array([self.radius - self.distance(h, x[None])[0], mdp.B**2 - x @ x])

            polished = minimize(
                lambda x: -mdp.p(h, s, a, x) @ values,
                points[tried.argmax()],
                constraints={"type": "ineq", "fun": slack},
                tol=1e-8,
            )
            return max(tried.max(), -polished.fun if slack(polished.x).min() > -1e-6 else -np.inf)

        return mdp.backward(backup)


class ImplicitLearner(OnlineLearner):
    def step(self, i, h, s, a, u):
        """Eq. 8."""
        mdp, start = self.problem, self.theta[i].copy()

        def objective(x):
            p, phi, pull = mdp.p(h, s, a, x), mdp.phi(h, s, a), self.matrix[i] @ (x - start)
            value = -np.log(p[u]) + (x - start) @ pull / (2 * self.step_size)
            return value, p @ phi - phi[u] + pull / self.step_size

        ball = {"type": "ineq", "fun": lambda x: mdp.B**2 - x @ x, "jac": lambda x: -2 * x}
        self.theta[i] = minimize(objective, start, jac=True, constraints=ball, tol=1e-13).x
        self.matrix[i] += hessian(mdp.p(h, s, a, self.theta[i]), mdp.phi(h, s, a))
