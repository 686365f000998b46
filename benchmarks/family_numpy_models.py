"""Estimators, planners and simulators for `family_baselines`. Tables are [T, U, N]."""

import numpy as np
from scipy.linalg import solve_triangular

from mnljax.models import FactoredModel


def table(array) -> np.ndarray:
    return np.ascontiguousarray(array, float)


class DenseFeatures:
    """θ is [T, d]."""

    def __init__(self, features):
        self.features = table(features.swapaxes(0, 1))  # [d, U, N]
        self.flat = self.features.reshape(len(self.features), -1)
        self.outer = (self.flat[:, None] * self.flat).reshape(-1, self.flat.shape[1])

    def logits(self, theta):
        return (theta @ self.flat).reshape(-1, *self.features.shape[1:])

    def summed(self, weights):
        return weights.reshape(len(weights), -1) @ self.flat.T

    def by_block(self, values):
        return values.sum(1)

    def hessian(self, p, visits):
        mean = np.einsum("tun,dun->tdn", p, self.features)
        second = (p * visits[:, None]).reshape(len(p), -1) @ self.outer.T
        return second.reshape(len(p), len(self.flat), -1) - mean * visits[:, None] @ mean.mT


class PairFeatures:
    """θ is [N, b], a block for each pair."""

    def __init__(self, features):
        self.features = table(features)  # [U, b, N]

    def logits(self, theta):
        return np.einsum("ubn,nb->un", self.features, theta)[None]

    def summed(self, weights):
        return np.einsum("un,ubn->nb", weights[0], self.features)

    def by_block(self, values):
        return values[0]

    def hessian(self, p, visits):
        centred = self.features - np.einsum("un,ubn->bn", p[0], self.features)
        return np.einsum("uan,ubn->nab", centred * (p[0] * visits)[:, None], centred)


class Listed:
    """Each pair lists its successors."""

    def __init__(self, model):
        self.successors = np.asarray(model.successors)[:, 0].astype(np.intp)
        self.states = model.states

    def prepared(self, p):
        return p

    def expected(self, p, values):
        return np.einsum("un,un->n", p, values[self.successors])

    def reached(self, p, weights):
        return np.bincount(self.successors.ravel(), (p * weights).ravel(), self.states)

    def slopes(self, p, prepared, weights, values):
        following = values[:, self.successors]
        if len(p) == 1:
            return np.einsum("hn,hun->un", weights, following)[None]
        return weights[:, None] * following

    def step(self, rng, cumulative, counts, pair):
        outcome = np.searchsorted(cumulative[:-1, pair], rng.random())
        counts[outcome, pair] += 1
        return self.successors[outcome, pair % self.successors.shape[1]]


class Full(Listed):
    """Every state can follow."""

    def expected(self, p, values):
        return values @ p

    def reached(self, p, weights):
        return p @ weights

    def slopes(self, p, prepared, weights, values):
        return (values.T @ weights)[None]


class Factored:
    """Binary factors in two halves, so that a backup is one matrix product."""

    def __init__(self, model):
        pairs = np.arange(model.states * model.actions)
        self.choices = np.asarray(model.choices(*np.divmod(pairs, model.actions))).astype(np.intp)
        self.halves = np.array_split(self.choices, 2)
        self.strides = 2 ** np.arange(model.factors)[::-1]
        self.bits = [
            table(np.indices((2,) * len(half)).reshape(len(half), -1)) for half in self.halves
        ]

    def prepared(self, p):
        joints = []
        for half in self.halves:
            joint = p[0][:, half[0]]
            for choices in half[1:]:
                joint = (joint[:, None] * p[0][:, choices]).reshape(-1, joint.shape[1])
            joints.append(joint)
        return [joints]

    def expected(self, joints, values):
        return np.einsum("ln,ln->n", joints[0], values.reshape(len(joints[0]), -1) @ joints[1])

    def reached(self, joints, weights):
        used = weights.nonzero()[0]
        return (joints[0][:, used] * weights[used] @ joints[1][:, used].T).ravel()

    def slopes(self, p, prepared, weights, values):
        used = weights.any(0).nonzero()[0]
        left, right = (joint[:, used] for joint in prepared[0])
        weights, values = weights[:, None, used], values.reshape(len(values), len(left), -1)
        masses = (
            left * (values @ right * weights).sum(0),
            right * (values.mT @ left * weights).sum(0),
        )
        up = np.vstack([bits @ mass for bits, mass in zip(self.bits, masses, strict=True)])
        choices = self.choices[:, used].ravel()
        sums = [np.bincount(choices, x.ravel(), p.shape[2]) for x in (masses[0].sum(0) - up, up)]
        return np.stack(sums) / np.maximum(p, 1e-300)

    def step(self, rng, cumulative, counts, pair):
        choices = self.choices[:, pair]
        outcomes = (rng.random(len(choices)) >= cumulative[0, choices]).astype(int)
        counts[outcomes, choices] += 1
        return outcomes @ self.strides


class Logit:
    def __init__(self, env, constants):
        model, (size, blocks, stages) = env.model, env.model.parameter_shape
        features = np.asarray(model.features)[:, :, 0]
        self.features = (DenseFeatures if blocks == 1 else PairFeatures)(features)
        if isinstance(model, FactoredModel):
            self.moves = Factored(model)
        else:
            self.moves = (Full if model.successors.shape[2] == 1 else Listed)(model)
        self.offsets, self.rewards = table(model.offsets[:, 0]), table(model.rewards[0])
        self.initial, self.scale = table(model.initial), float(model.reward_scale)
        self.horizon, self.actions, self.steps = (
            model.horizon,
            model.actions,
            constants.get("steps"),
        )
        self.weight = constants["regularization"] * np.moveaxis(table(model.spread), -1, 0)
        self.theta = np.zeros((blocks * stages, size))
        self.counts = np.zeros((stages, *self.offsets.shape))
        truth = self.softmax(table(env.parameter).reshape(size, -1).T)[0]
        self.truth, self.cumulative = self.moves.prepared(truth), truth.cumsum(1)
        self.best = self.initial @ self.solve(self.truth)[1][0]
        self.fit()

    def softmax(self, theta):
        logits = self.features.logits(theta) + self.offsets
        peak = logits.max(1)
        weights = np.exp(logits - peak[:, None])
        mass = weights.sum(1)
        return weights / mass[:, None], peak + np.log(mass)

    def pull(self, theta):
        return (self.weight @ theta[..., None])[..., 0]

    def energy(self, theta):
        p, log_partition = self.softmax(theta)
        linear = (theta * (self.pull(theta) / 2 - self.observed)).sum(1)
        return self.features.by_block(self.visits * log_partition) + linear, p

    def gradient(self, theta, p):
        return self.features.summed(p * self.visits[:, None]) - self.observed + self.pull(theta)

    def hessian(self, p):
        return self.features.hessian(p, self.visits) + self.weight

    def fit(self):
        self.visits, self.observed, spread = (
            self.counts.sum(1),
            self.features.summed(self.counts),
            1,
        )
        while spread > 3e-4:
            p = self.softmax(self.theta)[0]
            step = np.linalg.solve(self.hessian(p), self.gradient(self.theta, p)[..., None])[..., 0]
            spread = max(np.ptp(self.features.logits(step), axis=1).max(), 1e-12)
            self.theta = self.theta - np.log1p(spread) / spread * step
        self.least, p = self.energy(self.theta)
        self.whitener = np.linalg.inv(np.linalg.cholesky(self.hessian(p)))

    def divergence(self, offset):
        return (self.energy(self.theta + offset)[0] - self.least).sum()

    def divergence_and_gradient(self, offset):
        energy, p = self.energy(self.theta + offset)
        return (energy - self.least).sum(), self.gradient(self.theta + offset, p)

    def whitened_twice(self, vector):
        return self.shaped(np.matvec(self.whitener, vector))

    def shaped(self, normal):
        return np.vecmat(normal, self.whitener)

    def posterior_draw(self, rng):
        state = np.zeros_like(self.theta), self.least[:, None], np.zeros_like(self.theta)
        for _ in range(int(self.steps)):
            position, energy, force = state
            momentum = rng.standard_normal(position.shape)
            before = energy + (momentum**2).sum(1, keepdims=True) / 2
            kick = rng.uniform(0.1, 0.6, energy.shape)
            cos, sin = (1 - kick**2) / (1 + kick**2), 2 * kick / (1 + kick**2)
            for _ in range(3):
                momentum = momentum + kick * force
                position, momentum = (
                    cos * position + sin * momentum,
                    cos * momentum - sin * position,
                )
                theta = self.theta + np.vecmat(position, self.whitener)
                energy, p = self.energy(theta)
                force = position - np.matvec(self.whitener, self.gradient(theta, p))
                momentum = momentum + kick * force
            after = energy[:, None] + (momentum**2).sum(1, keepdims=True) / 2
            accepted = after - before < rng.standard_exponential(kick.shape)
            proposal = position, energy[:, None], force
            state = [np.where(accepted, *pair) for pair in zip(proposal, state, strict=True)]
        return np.vecmat(state[0], self.whitener)

    def solve(self, prepared):
        """The greedy policy, [H, N], and the values, [H + 1, S]."""
        q = np.empty((self.horizon, len(self.initial), self.actions))
        values = np.zeros((self.horizon + 1, len(self.initial)))
        for h in reversed(range(self.horizon)):
            to_go = self.moves.expected(prepared[h % len(prepared)], values[h + 1])
            np.add(self.rewards, to_go, out=q[h].reshape(-1))
            q[h].max(1, out=values[h])
        tied = q >= values[:-1, :, None] * (1 - 1e-6)
        return tied / tied.sum(2, keepdims=True), values

    def occupancy(self, prepared, policy):
        weights, reached = np.empty((self.horizon, len(self.rewards))), self.initial
        for h in range(self.horizon):
            weights[h] = (reached[:, None] * policy[h]).ravel()
            reached = self.moves.reached(prepared[h % len(prepared)], weights[h])
        return weights

    def value_and_gradient(self, theta):
        p = self.softmax(theta)[0]
        prepared = self.moves.prepared(p)
        policy, values = self.solve(prepared)
        mass = p * self.moves.slopes(p, prepared, self.occupancy(prepared, policy), values[1:])
        gradient = self.features.summed(mass - p * mass.sum(1, keepdims=True))
        return self.initial @ values[0], gradient

    def play(self, rng, theta, episode):
        policy = self.solve(self.moves.prepared(self.softmax(theta)[0]))[0]
        state = np.searchsorted(self.initial.cumsum()[:-1], rng.random())
        for h in range(self.horizon):
            pair = state * self.actions + np.searchsorted(
                policy[h, state].cumsum()[:-1], rng.random()
            )
            stage = h % len(self.counts)
            state = self.moves.step(rng, self.cumulative[stage], self.counts[stage], pair)
        self.fit()
        return self.scale * (self.best - self.occupancy(self.truth, policy).sum(0) @ self.rewards)


class Linear:
    """For standard noise, a start at 0, and a system that needs no feedback in its warm-up."""

    def __init__(self, env, constants):
        model, self.truth = env.model, table(env.parameter)
        self.Q, self.R = table(model.state_cost), table(model.action_cost)
        self.horizon, self.warm_up, (self.m, n) = (
            model.horizon,
            constants["warm_up"],
            self.truth.shape,
        )
        self.gram, self.cross = constants["regularization"] * np.eye(n), np.zeros_like(self.truth)
        self.best = self.regulate(self.truth)[0]
        self.fit()

    def fit(self):
        root = np.linalg.cholesky(self.gram)
        self.whitener = solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)
        self.inverse = self.whitener.T @ self.whitener
        self.theta = self.cross @ self.inverse

    def divergence(self, offset):
        return np.vdot(offset @ self.gram, offset) / 2

    def divergence_and_gradient(self, offset):
        return self.divergence(offset), offset @ self.gram

    def whitened_twice(self, vector):
        return vector @ self.inverse

    def shaped(self, normal):
        return normal @ self.whitener

    def posterior_draw(self, rng):
        return self.shaped(rng.standard_normal(self.theta.shape))

    def regulate(self, system):
        m, P, stages = self.m, np.zeros_like(self.Q), []
        for _ in range(self.horizon):
            form = system.T @ P @ system
            gain = -np.linalg.solve(self.R + form[m:, m:], form[m:, :m])
            stages.append((gain, P))
            P = self.Q + form[:m, :m] + form[:m, m:] @ gain
        gains, following = map(np.array, zip(*stages[::-1], strict=True))
        return np.einsum("hii", following).sum(), gains, following

    def moments(self, system, gains, noise=0):
        control = system[:, self.m :]
        loops, added = system[:, : self.m] + control @ gains, np.eye(self.m)
        added, moments = added + noise * control @ control.T, np.zeros_like(loops)
        for h in range(self.horizon - 1):
            moments[h + 1] = loops[h] @ moments[h] @ loops[h].T + added
        return loops, moments

    def value_and_gradient(self, system):
        cost, gains, following = self.regulate(system)
        loops, moments = self.moments(system, gains)
        by_state = following @ loops @ moments
        return -cost, -2 * np.hstack([by_state.sum(0), (by_state @ gains.mT).sum(0)])

    def play(self, rng, system, episode):
        m, warming = self.m, episode < self.warm_up
        gains = self.regulate(system)[1] * (not warming)
        draws = rng.standard_normal((self.horizon, len(self.gram)))
        path = np.zeros((self.horizon + 1, len(self.gram)))
        for h in range(self.horizon):
            path[h, m:] = gains[h] @ path[h, :m] + warming * draws[h, m:]
            path[h + 1, :m] = self.truth @ path[h] + draws[h, :m]
        self.gram += path[:-1].T @ path[:-1]
        self.cross += path[1:, :m].T @ path[:-1]
        self.fit()
        moments = self.moments(self.truth, gains, warming)[1]
        cost = np.vdot(self.Q + gains.mT @ self.R @ gains, moments)
        return cost + warming * self.horizon * np.trace(self.R) - self.best
