"""Exact long-run values by sparse linear solves, on the host and in float64.

A `leak` is 1 less the discount, or 0 for the average reward. Chains may be periodic, and may have
transient states and several closed classes (Puterman 1994, sections 8.2 and 9.2).
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

# Average-reward policy iteration can pass through chains that take for ever to mix, and lose all
# its digits there. So it starts from the answer for this leak.
_SEARCH_LEAK = 1e-7
_ROUNDING = 1e-13
EQUAL_GAINS = 1e-6  # as a share of the rewards' span, since the tables may be in float32


class Mdp(NamedTuple):
    moves: Any  # sparse [S·A, S]
    rewards: np.ndarray  # [S, A], −∞ for a forbidden action
    initial: np.ndarray  # [S]

    @classmethod
    def of(cls, successors: Any, chances: Any, rewards: Any, initial: Any) -> Mdp:
        """From [U, S·A] tables."""
        chances = chances / chances.sum(axis=0)
        successors, pairs = np.broadcast_arrays(successors, np.indices(chances.shape)[1])
        moves = scipy.sparse.csr_array(
            (chances.ravel(), (pairs.ravel(), successors.ravel())), (rewards.size, len(initial))
        )
        moves.eliminate_zeros()
        return cls(moves, rewards.reshape(len(initial), -1), initial / initial.sum())

    def means(self, values: np.ndarray) -> np.ndarray:
        """[S, A], of the next state's value."""
        return (self.moves @ values).reshape(self.rewards.shape)

    def chain(self, policy: np.ndarray) -> Any:
        """The sparse [S, S] transitions under [S, A] weights."""
        (states, actions), weights = policy.nonzero(), policy[policy != 0].astype(float)
        places = states, states * policy.shape[1] + actions
        return scipy.sparse.csr_array((weights, places), (len(policy), policy.size)) @ self.moves

    def reached(self) -> np.ndarray:
        """[S], the states that some policy can get to."""
        steps = scipy.sparse.csgraph.dijkstra(
            self.chain(self.rewards > -np.inf), indices=self.initial.nonzero()[0], min_only=True
        )
        return steps < np.inf

    def within(self, kept: np.ndarray) -> Mdp:
        pairs = np.repeat(kept, self.rewards.shape[1])
        return Mdp(self.moves[pairs][:, kept], self.rewards[kept], self.initial[kept])


class Values(NamedTuple):
    """Each is [S]."""

    gains: np.ndarray  # 0 with a discount
    values: np.ndarray  # discounted, or else the bias
    occupancy: np.ndarray  # discounted visits, or else the long-run share of the steps
    passing: np.ndarray  # visits to transient states; 0 with a discount


def evaluate(mdp: Mdp, policy: np.ndarray, leak: float) -> Values:
    policy = policy / policy.sum(axis=1, keepdims=True)
    chain, paid = mdp.chain(policy), (policy * np.where(policy > 0, mdp.rewards, 0)).sum(axis=1)
    if not leak:
        return _average(chain, paid, mdp.initial)
    system = _factorised((1 - leak) * _generator(chain) + leak * scipy.sparse.eye_array(len(paid)))
    return Values(0 * paid, system.solve(paid), system.solve(mdp.initial, "T"), 0 * paid)


def _generator(chain: Any) -> Any:
    """I − P. Its diagonal is the sum of the chances to move, which keeps a small one's digits."""
    moving = chain - scipy.sparse.diags_array(chain.diagonal())
    return (scipy.sparse.diags_array(moving.sum(axis=1)) - moving).tocsr()


def _factorised(matrix: Any) -> Any:
    return scipy.sparse.linalg.splu(matrix.tocsc())


def _average(chain: Any, paid: np.ndarray, initial: np.ndarray) -> Values:
    classes = scipy.sparse.csgraph.connected_components(chain, connection="strong")[1]
    source, target = (classes[ends] for ends in chain.nonzero())
    closed = ~np.isin(classes, source[source != target])
    generator, found = _generator(chain), Values(*np.zeros((4, len(paid))))

    # In each closed class, the unknown gain takes the place of the first state's bias, which is 0.
    _, first, own = np.unique(classes[closed], return_index=True, return_inverse=True)
    states = np.arange(len(own))
    is_first = np.isin(states, first)
    members = scipy.sparse.csr_array((np.ones(len(own)), (states, first[own])), (len(own),) * 2)
    system = _factorised(generator[closed][:, closed] * ~is_first + members)
    solved, shares = system.solve(paid[closed]), system.solve(1.0 * is_first, "T")
    gains, bias = solved[first][own], solved * ~is_first
    found.gains[closed], found.values[closed] = gains, bias - np.bincount(own, shares * bias)[own]

    arriving = initial[closed]
    if (passing := ~closed).any():
        among, exits = generator[passing][:, passing], chain[passing][:, closed]
        # A way out may be so unlikely that the system is singular to rounding.
        system = _factorised(among + scipy.sparse.diags_array(1e-15 * among.diagonal()))
        weighted, whole = system.solve(exits @ np.column_stack([gains, 1 + 0 * gains])).T
        found.gains[passing] = (weighted / np.where(whole, whole, 1)).clip(gains.min(), gains.max())
        surplus = (paid - found.gains)[passing] + exits @ found.values[closed]
        found.values[passing] = system.solve(surplus)
        found.passing[passing] = system.solve(initial[passing], "T")
        arriving = arriving + found.passing[passing] @ exits
    found.occupancy[closed] = shares * np.bincount(own, arriving)[own]
    return found


def optimise(mdp: Mdp, leak: float, span: float) -> tuple[np.ndarray, np.ndarray, Values]:
    """A best [S, A] policy, each action's gap V* − Q*, and that policy's values."""
    policy = mdp.rewards == mdp.rewards.max(axis=1, keepdims=True)
    found = _iterated(mdp, policy, leak or _SEARCH_LEAK, span)
    if not leak:
        found = _iterated(mdp, found[0], 0, span)
    if (reached := mdp.reached()).all():
        return found
    # Rewards that cannot be reached may be so large that they cost the others their digits.
    own = _iterated(mdp.within(reached), found[0][reached], leak, span)
    for whole, part in zip((*found[:2], *found[2]), (*own[:2], *own[2]), strict=True):
        whole[reached] = part
    return found


def _iterated(
    mdp: Mdp, policy: np.ndarray, leak: float, span: float
) -> tuple[np.ndarray, np.ndarray, Values]:
    """Policy iteration. It ends when a policy comes again, which rounding may also bring about."""
    seen, policy = set(), policy > 0
    while True:
        seen.add(hash(policy.tobytes()))
        found = evaluate(mdp, policy, leak)
        gains = np.where(mdp.rewards > -np.inf, mdp.means(found.gains), -np.inf)
        keeps_gain = gains >= gains.max(axis=1, keepdims=True) - EQUAL_GAINS * span
        q = np.where(keeps_gain, mdp.rewards + (1 - leak) * mdp.means(found.values), -np.inf)
        best = q.max(axis=1, keepdims=True)
        gaps = best - q
        good = gaps <= _ROUNDING * (span + abs(best))
        better = np.where((good | ~policy).all(axis=1, keepdims=True), policy, good)
        if hash(better.tobytes()) in seen:
            return policy / policy.sum(axis=1, keepdims=True), gaps, found
        policy = better
