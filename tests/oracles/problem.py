"""An MNL mixture MDP as plain arrays, each with a leading axis of stages."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax


@dataclass
class Problem:
    arguments: dict  # of from_arrays

    def __post_init__(self):
        given = self.arguments
        self.H, self.B = given["horizon"], given["bound"]
        self.S, self.A, self.U, self.d = given["features"].shape[-4:]
        self.shared = given["theta"].ndim == 1
        shape = self.H, self.S, self.A, self.U
        self.features = np.broadcast_to(given["features"], (*shape, self.d))
        self.successors = np.broadcast_to(given["successors"], shape)
        self.rewards = np.broadcast_to(given["rewards"], shape[:3])
        self.theta = np.broadcast_to(given["theta"], (self.H, self.d))
        self.mask = np.broadcast_to(given.get("mask", True), shape)
        self.offsets = np.broadcast_to(given.get("offsets", 0.0), shape)
        self.outcome_rewards = np.broadcast_to(given.get("outcome_rewards", 0.0), shape)

    def owner(self, h):
        """Which of the learner's parameters stage h uses."""
        return 0 if self.shared else h

    def phi(self, h, s, a):
        """Appendix B: unless an outcome has φ = 0, the first one's is taken off."""
        phi = self.features[h, s, a][self.mask[h, s, a]]
        return phi - phi[0] * phi.any(axis=-1).all()

    def p(self, h, s, a, theta):
        return softmax(self.phi(h, s, a) @ theta + self.offsets[h, s, a][self.mask[h, s, a]])

    def steps(self, trajectory):
        """(h, s, a, u) for each transition, where u counts only the outcomes that exist."""
        for h in range(self.H):
            s, a, u = (
                int(x[h]) for x in (trajectory.states, trajectory.actions, trajectory.outcomes)
            )
            assert self.mask[h, s, a, u]
            yield h, s, a, self.mask[h, s, a, :u].sum()

    def backward(self, backup, limits=(0, None), policy=None, by_stage=False, clips_q=True):
        """Q [H, S, A] for Q = r + backup(h, s, a, the outcomes' values); a limit of None is H."""
        q, v = np.zeros((self.H, self.S, self.A)), np.zeros(self.S)
        for h in reversed(range(self.H)):
            for s, a in np.ndindex(self.S, self.A):
                exists = self.mask[h, s, a]
                values = self.outcome_rewards[h, s, a][exists] + v[self.successors[h, s, a][exists]]
                q[h, s, a] = self.rewards[h, s, a] + backup(h, s, a, values)
            clipped = q[h].clip(limits[0], limits[1] or self.H - h * by_stage)
            q[h] = clipped if clips_q else q[h]
            v = clipped.max(-1) if policy is None else (policy[h] * clipped).sum(-1)
        return q

    def value(self, policy=None):
        """V* or V^π from the initial distribution."""
        free = -np.inf, np.inf
        q = self.backward(lambda h, s, a, v: self.p(h, s, a, self.theta[h]) @ v, free, policy)[0]
        first = q.max(-1) if policy is None else (policy[0] * q).sum(-1)
        start = self.arguments.get("initial_state", 0)
        return first[start] if np.ndim(start) == 0 else first @ start


def random_problem(
    seed=0, *, S=4, A=3, U=3, d=3, H=4, norm=1.5, slack=2.0, shared=False, ragged=False,
    blocks=None, staged=False, extras=False,
):  # fmt: skip
    """`blocks` gives the sizes of feature blocks; `extras` adds offsets, outcome rewards and a
    start distribution; `staged` makes every table depend on the stage."""
    rng = np.random.default_rng(seed)
    shape = (H, S, A, U) if staged else (S, A, U)
    features = rng.normal(size=(*shape, sum(blocks) if blocks else d))
    if blocks:
        labels = rng.permutation(np.repeat(np.arange(len(blocks)), blocks))
        features *= labels == rng.integers(len(blocks), size=(*shape[:-1], 1, 1))
    features *= rng.uniform(0.5, 1, (*shape, 1)) / np.linalg.norm(features, axis=-1, keepdims=True)
    theta = rng.normal(size=features.shape[-1:] if shared else (H, features.shape[-1]))
    theta *= norm / np.linalg.norm(theta, axis=-1, keepdims=True)
    arguments = {
        "features": features,
        "successors": rng.integers(S, size=shape),
        "rewards": rng.uniform(0, 0.7, shape[:-1]),
        "theta": theta,
        "horizon": H,
        "bound": slack * norm,
    }
    if extras:
        arguments["offsets"] = rng.normal(size=shape) / 2
        arguments["outcome_rewards"] = rng.uniform(0, 0.3, shape)
        arguments["initial_state"] = rng.dirichlet(np.ones(S))
    if ragged:
        mask = (rng.random(shape) < 0.6) | (np.arange(U) == rng.integers(U, size=(*shape[:-1], 1)))
        arguments["mask"] = mask
        arguments["features"] = np.where(mask[..., None], features, np.nan)
        arguments["successors"] = np.where(mask, arguments["successors"], -1)
    return Problem(arguments)


SHAPES = {
    "dense": {},
    "tight ball": {"norm": 0.3, "slack": 1.0},
    "ragged": {"ragged": True, "U": 4},
    "shared": {"shared": True},
    "blocks, shared, tight": {"blocks": (1, 3, 2, 1), "shared": True, "norm": 0.5, "slack": 1.0},
    "everything by stage": {"blocks": (2, 2), "staged": True, "ragged": True, "extras": True},
    "shared θ, staged tables": {"shared": True, "staged": True, "extras": True},
    "wide": {"d": 19, "U": 18, "A": 17, "S": 2, "H": 2, "norm": 0.4, "slack": 1.0},
    "ones": {"S": 1, "A": 1, "U": 1, "d": 1, "H": 1},
}
