"""The agents of Cho et al. (2024) and the baselines that ignore features."""

import numpy as np

from tests.oracles.online import OnlineLearner, norms, project, taylor_bonus


class PlusLearner(OnlineLearner):
    clips_q = False

    def bonus(self, h, s, a, p, matrix):
        return taylor_bonus(p, self.problem.phi(h, s, a), matrix, self.radius, self.problem.H, 3)


class OrrlLearner(OnlineLearner):
    noise = None  # [M, H, d] draws from N(0, β²𝓗⁻¹), set by the test
    limits = -np.inf, None

    def bonus(self, h, s, a, p, matrix):
        phi, horizon = self.problem.phi(h, s, a), self.problem.H
        first = p @ ((phi - p @ phi) @ (horizon * self.noise[:, h].T)).max(axis=1)
        return first + 3 * horizon * self.radius**2 * norms(phi, matrix).max() ** 2


class RrlLearner(OnlineLearner):
    noise = None  # [M, H, d] draws from N(0, σ²A⁻¹), set by the test
    limits = -np.inf, None

    def __init__(self, problem, *, radius, kappa, regularization):
        super().__init__(problem, radius=radius, step_size=1, regularization=regularization)
        self.kappa = kappa

    def step(self, i, h, s, a, u):
        mdp = self.problem
        phi, p = mdp.phi(h, s, a), mdp.p(h, s, a, self.theta[i])
        self.matrix[i] += self.kappa / 2 * phi.T @ phi
        moved = self.theta[i] - np.linalg.solve(self.matrix[i], p @ phi - phi[u])
        self.theta[i] = project(moved, self.matrix[i], mdp.B)

    def bonus(self, h, s, a, p, matrix):
        phi = self.problem.phi(h, s, a)
        return (self.noise[:, h] @ phi[norms(phi, matrix).argmax()]).max()


class CountingLearner:
    def __init__(self, problem):
        self.problem, self.episode = problem, 1
        self.pooled = problem.shared and problem.arguments["features"].ndim == 4
        self.data = {}

    def seen(self, h, s, a):
        return self.data.setdefault((0 if self.pooled else h, s, a), [])

    def counts(self, h, s, a):
        return np.bincount(self.seen(h, s, a), minlength=self.problem.mask[h, s, a].sum())

    def update(self, trajectory):
        self.episode += 1
        for h, s, a, u in self.problem.steps(trajectory):
            self.seen(h, s, a).append(u)


class UcbviLearner(CountingLearner):
    """With no radius, Algorithms 2 to 4 of Azar et al. (2017)."""

    def __init__(self, problem, bonus, radius=None, delta=0.05):
        super().__init__(problem)
        self.kind, self.radius, self.delta, self.last = bonus, radius, delta, np.inf

    def update(self, trajectory):
        self.last = self.q()
        super().update(trajectory)

    def q(self):
        mdp, beta = self.problem, self.radius
        H, L = mdp.H, np.log(5 * mdp.S * mdp.A * self.episode * mdp.H / self.delta)

        def to_go(counts, values):
            n = counts.sum()
            if len(values) == 1:
                return values[0]
            if n == 0:
                return np.inf
            mean = counts @ values / n
            variance = counts @ (values - mean) ** 2 / n
            if self.kind == "hoeffding":
                return mean + (7 * L if beta is None else beta) * H / np.sqrt(n)
            if beta is None:
                return (
                    mean
                    + np.sqrt(8 * L * variance / n)
                    + 14 * H * L / (3 * n)
                    + np.sqrt(8 * H**2 / n)
                )
            return mean + beta * np.sqrt(variance / n) + 7 * beta**2 * H / (12 * n)

        ceiling = (self.last if beta is None else np.inf) - mdp.rewards
        return mdp.backward(
            lambda h, s, a, v: min(to_go(self.counts(h, s, a), v), ceiling[h, s, a])
        )


class VtrLearner(CountingLearner):
    def __init__(self, problem, *, radius, regularization):
        super().__init__(problem)
        self.radius, self.ridge = radius, regularization

    def update(self, trajectory):
        self.q()
        for h, s, a, u in self.problem.steps(trajectory):
            self.seen(h, s, a).append((self.values[h, s, a], self.values[h, s, a][u]))

    def gram(self, h, s, a):
        size = self.problem.mask[h, s, a].sum()
        return self.ridge * np.eye(size) + sum(np.outer(x, x) for x, _ in self.seen(h, s, a))

    def beta(self, h):
        if self.radius is not None:
            return self.radius
        mdp = self.problem
        grams = (self.gram(h, s, a) / self.ridge for s, a in np.ndindex(mdp.S, mdp.A))
        log_det = sum(np.linalg.slogdet(gram)[1] for gram in grams)
        noise = (
            (mdp.H - h) / 2 * np.sqrt(2 * np.log((1 if self.pooled else mdp.H) / 0.05) + log_det)
        )
        return np.sqrt(self.ridge * mdp.S * mdp.A) + noise

    def q(self):
        self.values = {}

        def backup(h, s, a, values):
            certain = self.problem.outcome_rewards[h, s, a][self.problem.mask[h, s, a]].min()
            return certain + regressed(h, s, a, values - certain)

        def regressed(h, s, a, x):
            self.values[h, s, a] = x
            if len(x) == 1:
                return x[0]
            target = sum((past * y for past, y in self.seen(h, s, a)), np.zeros(len(x)))
            gram = self.gram(h, s, a)
            return x @ np.linalg.solve(gram, target) + self.beta(h) * norms(x[None], gram)[0]

        return self.problem.backward(backup, by_stage=True)
