"""`logit_ucb` and `certified_ucb`, from docs/agents.md and docs/certified.md."""

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit, logit

from tests.oracles.online import OnlineLearner, hessian, norms


class LogitLearner(OnlineLearner):
    def __init__(self, problem, blocks, radius, logit_scale):
        super().__init__(problem, radius=radius, step_size=1, regularization=1)
        problem.B, self.episode, self.blocks = np.inf, 1, blocks
        cells = list(np.ndindex(problem.H, problem.S, problem.A))
        for i in set(map(problem.owner, range(problem.H))):
            spread = np.array([problem.phi(*x).var(0) for x in cells if problem.owner(x[0]) == i])
            used = spread > 1e-20
            load = (spread * used.sum(axis=1, keepdims=True)).sum(axis=0) / used.sum(axis=0).clip(1)
            load = np.where(load > 1e-20, load, 1)
            typical = np.quantile((spread / load)[used.any(axis=1)].sum(1), 0.5, method="lower")
            self.matrix[i] = np.diag(load) * min(4 * typical, 1) / logit_scale**2
        self.prior = self.matrix.copy()

    def update(self, trajectory):
        super().update(trajectory)
        self.episode += 1

    def q(self):
        mdp = self.problem
        fading = np.zeros((mdp.H, mdp.S, mdp.A))

        def backup(h, s, a, values):
            i, span = mdp.owner(h), np.ptp(values)
            if span < 1e-9:
                return values[0]
            p, share = mdp.p(h, s, a, self.theta[i]), (values - values.min()) / span
            mean = p @ share
            centred, weights = mdp.phi(h, s, a) - p @ mdp.phi(h, s, a), p * (share - mean)
            error, scale = norms(weights @ centred, self.matrix[i]), mean * (1 - mean)
            slope = weights @ centred / scale
            curvature = (centred.T * weights) @ centred / scale
            curvature -= (1 - 2 * mean) * np.outer(slope, slope)
            samples = p @ (share - mean) ** 2 / error**2
            uses = np.clip(mdp.shared * mdp.H * mdp.A / len(self.blocks), 1, mdp.H)
            radius = (
                self.radius**2 + np.log(uses * (1 + self.episode / 3 / samples) ** 0.5)
            ) ** 0.5
            block = next(x for x in self.blocks if np.isin(np.flatnonzero(slope), x).all())
            root = np.linalg.cholesky(self.matrix[i][np.ix_(block, block)])
            axis = np.linalg.inv(root)[self.episode % len(block)]
            bend = axis @ curvature[np.ix_(block, block)] @ axis
            whitener = np.linalg.inv(root)
            untried = whitener**2 @ np.diag(self.prior[i])[block]
            from_prior = untried @ (whitener @ (weights @ centred)[block]) ** 2 / error**2
            radius = (radius**2 + 2 * self.episode * max(from_prior - 0.6, 0)) ** 0.5
            raised = expit(logit(mean) + max(radius * error / scale, radius**2 / 2 * bend))
            fading[h, s, a] = span * (raised - mean) * (1 - (samples / (samples + 1)) ** 0.5)
            return values.min() + span * raised

        q = mdp.backward(backup)
        tied = mdp.shared & (q >= (q - fading).max(axis=-1, keepdims=True))
        return np.where(tied, q.max(axis=-1, keepdims=True), q)


def ellipsoid_radius(features, offsets, counts, low, centre, bound, level):
    """β of step 2, and M, for lists over the cells of one block."""
    size, ridge = len(centre), len(centre) / bound**2
    metric, slope, cells = ridge * np.eye(size), ridge * centre, []
    for phi, offset, count, least in zip(features, offsets, counts, low, strict=True):
        p = np.exp(phi @ centre + offset)
        p /= p.sum()
        reach = 2 * (bound + np.linalg.norm(centre))
        fall = np.log(p / least.clip(1e-300)).clip(1e-5, reach)
        weights = p * 2 * (np.expm1(-fall) + fall) / fall**2
        metric += count.sum() * weights.sum() * hessian(weights / weights.sum(), phi)
        slope += (count.sum() * p - count) @ phi
        cells.append((count.sum(), p, phi - p @ phi))
    costs = [
        sum(
            n * np.log(p @ np.exp(tau * norms(centred, metric) ** 2 / 2)) for n, p, centred in cells
        )
        + (ridge * tau * np.trace(np.linalg.inv(metric)) - size * (1 + np.log(ridge * tau))) / 2
        for tau in (1, 1 / 2, 1 / 8, 1 / 128)
    ]
    gamma = level + min(costs) + np.linalg.slogdet(metric)[1] / 2 + ridge * bound**2 / 2
    return norms(slope, metric) + (norms(slope, metric) ** 2 + 2 * gamma) ** 0.5, metric


def interval_values(problem, low, high, sign=1, policy=None):
    """Q under the best, or with sign −1 the worst, distributions within [H, S, A, U] intervals."""

    def backup(h, s, a, values):
        ends = np.stack([low[h, s, a], high[h, s, a]], axis=-1)[problem.mask[h, s, a]]
        return -sign * linprog(-sign * values, A_eq=[0 * values + 1], b_eq=1, bounds=ends).fun

    return problem.backward(backup, policy=policy)
