"""Long-run values by linear programming, and UCRL2 as its paper writes it. Moves are [S, A, S]."""

import numpy as np
from scipy.optimize import linprog


def optimal_values(moves, rewards, discount):
    """Each state's optimal gain, or its discounted value (Puterman 1994, sections 6.9 and 9.3)."""
    states, allowed = len(moves), rewards.ravel() > -np.inf
    rows = ((discount or 1) * moves - np.eye(states)[:, None]).reshape(-1, states)[allowed]
    own, paid = np.eye(states).repeat(moves.shape[1], axis=0)[allowed], rewards.ravel()[allowed]
    if discount:
        return linprog(np.ones(states), rows, -paid, bounds=(None, None)).x
    constraints = np.block([[rows, 0 * rows], [-own, rows]])
    costs = np.append(np.ones(states), np.zeros(states))
    return linprog(costs, constraints, np.append(0 * paid, -paid), bounds=(None, None)).x[:states]


def policy_values(moves, rewards, policy, discount):
    chain = (policy[..., None] * moves).sum(axis=1, keepdims=True)
    paid = (policy * np.where(policy > 0, rewards, 0)).sum(axis=1, keepdims=True)
    return optimal_values(chain, paid, discount)


def random_problem(seed, states=6, actions=2):
    """Sparse, and often periodic, with transient states or several closed classes."""
    rng = np.random.default_rng(seed)
    period, numbers = rng.choice([1, 2, 3]), np.arange(states)
    possible = (numbers[:, None, None] + 1) % period == numbers % period
    weights = rng.uniform(0.1, 1, (states, actions, states)) * possible
    kept = weights >= rng.choice([0.6, 1], (states, actions, 1)) * weights.max(-1, keepdims=True)
    rewards = rng.integers(5, size=(states, actions)) / 4
    rewards[rng.integers(states), 0] = -np.inf
    return weights * kept / (weights * kept).sum(-1, keepdims=True), rewards


def best_in_l1(p, radius, values):
    """Figure 2 of Jaksch et al. (2010)."""
    q, order = p.copy(), np.argsort(values)
    q[order[-1]] = min(1, p[order[-1]] + radius / 2)
    for worst in order[:-1]:
        q[worst] = max(0, q[worst] - max(q.sum() - 1, 0))
    return q @ values


def extended_q(rewards, best, discount=1):
    """[S, A], less its largest entry. `best(state, action, values)` is a pair's next value."""
    values = np.zeros(len(rewards))
    for _ in range(2000):
        to_go = [best(*pair, discount * values) for pair in np.ndindex(rewards.shape)]
        q = rewards + np.reshape(to_go, rewards.shape)
        if np.ptp(q.max(axis=1) - values) < 1e-6:
            return q - q.max()
        values = (values + q.max(axis=1)) / 2 - values[0]
    raise AssertionError("no convergence")


class Ucrl2:
    def __init__(self, states, actions, delta=0.05):
        self.counts, self.paid = np.zeros((states, actions, states)), np.zeros((states, actions))
        self.delta, self.before = delta, np.zeros((states, actions))

    def ends_epoch(self, state, action):
        before = self.before[state, action]
        return self.counts[state, action].sum() - before >= max(1, before)

    def begin_epoch(self):
        self.before = self.counts.sum(axis=-1)

    def q(self):
        (states, actions), t = self.paid.shape, self.counts.sum() + 1
        n = np.maximum(self.counts.sum(axis=-1), 1)
        rewards = self.paid / n + np.sqrt(7 * np.log(2 * states * actions * t / self.delta) / 2 / n)
        radii = np.sqrt(14 * states * np.log(2 * actions * t / self.delta) / n)

        def best(state, action, values):
            pair = state, action
            return best_in_l1(self.counts[pair] / n[pair], radii[pair], values)

        return extended_q(np.minimum(rewards, 1), best)

    def learn(self, state, action, reward, following):
        self.counts[state, action, following] += 1
        self.paid[state, action] += reward
