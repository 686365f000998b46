"""`logit_ucb` and `certified_ucb`, from docs/agents.md and docs/certified.md."""

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit, logit, softmax

from tests.oracles.online import OnlineLearner, hessian, norms


class LogitLearner(OnlineLearner):
    """Its prior's shape and its blocks' axes are the model's, which other tests hold to account."""

    def __init__(self, problem, model, radius, logit_scale):
        super().__init__(problem, radius=radius, step_size=1, regularization=1)
        problem.B, self.episode = np.inf, 1
        self.blocks = np.asarray(model.basis.coordinates).T
        self.axes, spread = (
            np.asarray(model.basis.dense(x), float) for x in (model.basis.axes, model.spread)
        )
        duals = np.linalg.inv(self.axes)
        self.prior = duals.T @ spread @ duals / logit_scale**2
        self.matrix[:] = self.prior

    def update(self, trajectory):
        mdp, owners = self.problem, sorted({self.problem.owner(h) for h in range(self.problem.H)})
        covariance = np.linalg.inv(self.matrix)
        size = sum(self.theta[i] @ self.prior @ self.theta[i] for i in owners)
        determined = sum(mdp.d - np.trace(covariance[i] @ self.prior) for i in owners)
        ratio = np.clip((2 + size) / (2 + determined), 1, 1.2)
        released = self.prior * (1 - 1 / ratio)
        self.theta += (covariance @ released @ self.theta[..., None])[..., 0]
        self.matrix, self.prior = self.matrix - released, self.prior - released
        start = self.theta.copy()
        for h, s, a, u in mdp.steps(trajectory):
            i, offsets = mdp.owner(h), mdp.offsets[h, s, a][mdp.mask[h, s, a]]
            p = mdp.p(h, s, a, start[i])
            phi = mdp.phi(h, s, a) - p @ mdp.phi(h, s, a)
            variances = np.sum(phi @ covariance[i] * phi, axis=-1)
            share = (1 + np.pi / 8 * np.maximum(variances - 2, 0)) ** -0.5
            phi, offsets = share[:, None] * phi, share * (offsets - p @ offsets)
            p = softmax(phi @ self.theta[i] + offsets)
            self.theta[i] -= np.linalg.solve(self.matrix[i] + hessian(p, phi), p @ phi - phi[u])
            p = softmax(phi @ self.theta[i] + offsets)
            self.matrix[i] += min(10 * len(p) * p[u], 1) * hessian(p, phi)
        self.episode += 1

    def q(self):
        mdp = self.problem
        fading, outcomes = np.zeros((mdp.H, mdp.S, mdp.A)), mdp.mask.sum(-1)
        share = mdp.A * (outcomes[outcomes > 1] - 1).mean() / mdp.d
        uses = np.clip(mdp.shared * mdp.H * share, 1, mdp.H)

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
            k = self.episode
            squared = self.radius**2 + np.log(uses * (1 + k / 3 / samples) ** 0.5)
            block = next(x for x in self.blocks if np.isin(np.flatnonzero(slope), x).all())
            axes = self.axes[:, block]
            root = np.linalg.cholesky(axes.T @ self.matrix[i] @ axes)
            axis = axes @ np.linalg.inv(root)[k % len(block)]
            step = np.linalg.solve(self.matrix[i], slope)
            due = int(4 * k**0.5) > int(4 * (k - 1) ** 0.5)
            untested = due * 2 * k * max(step @ self.prior @ step / (step @ slope) - 0.6, 0)
            variance = step @ slope
            first = (squared * variance + untested * np.clip(1, variance, 1e4 * variance)) ** 0.5
            raised = expit(
                logit(mean) + max(first, (squared + untested) / 2 * axis @ curvature @ axis)
            )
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
