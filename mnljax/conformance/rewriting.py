"""Ways to write a problem differently that leave it the same problem."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from mnljax import envs
from mnljax.models import FiniteModel

CONDITION, FEATURE_SHIFT, OFFSET_SHIFT, REWARD_SHIFT, PENALTY = 1e4, 1e4, 2e7, 1e9, 1e9


class Written(NamedTuple):
    """The arguments of `from_arrays` in float64. Tables have a first axis of 1 or H stages."""

    features: np.ndarray  # [T, S, A, U, d]
    successors: np.ndarray  # [T, S, A, U]
    offsets: np.ndarray  # [T, S, A, U], −∞ for a masked outcome
    rewards: np.ndarray  # [T, S, A], −∞ for a forbidden action
    outcome_rewards: np.ndarray  # [T, S, A, U]
    theta: np.ndarray  # [d] or [H, d]
    initial: np.ndarray  # [S]
    horizon: int
    slack: float = 2.0  # the bound over the largest norm of θ
    # The rewards are `shift` + `unit` × those of the problem as it was first written.
    unit: float = 1.0
    shift: float = 0.0

    @classmethod
    def of(cls, env: envs.FiniteEnv) -> Written:
        """A finite environment, as its tables."""
        if not isinstance(env, envs.FiniteEnv) or not isinstance(env.model, FiniteModel):
            raise ValueError("only a finite environment with its true θ can be rewritten")
        tables, theta = env.model.as_written(), np.asarray(env.theta, float)
        stages = max(map(len, tables.values()))
        staged: Any = {name: np.repeat(x, stages // len(x), axis=0) for name, x in tables.items()}
        initial, norm = np.asarray(env.model.initial, float), _largest_norm(theta)
        slack = max(float(env.bound) / norm, 1) if norm else 1
        return cls(**staged, theta=theta, initial=initial, horizon=env.model.horizon, slack=slack)

    def env(self) -> envs.FiniteEnv:
        features, successors, offsets, rewards, paid = (
            table[0] if len(table) == 1 else table for table in self[:5]
        )
        return envs.from_arrays(
            features,
            successors,
            rewards,
            self.theta,
            self.horizon,
            bound=self.slack * _largest_norm(self.theta) or None,
            offsets=offsets,
            outcome_rewards=paid if paid.any() else None,
            initial_state=self.initial,
        )

    def with_tables(self, change: Callable[[np.ndarray], np.ndarray]) -> Written:
        tables: Any = dict(zip(self._fields, map(change, self[:5]), strict=False))
        return self._replace(**tables)

    def with_copy(self, axis: int, rng: Generator) -> Written:
        """One more state, action or outcome, last along `axis`, that is a copy of another."""
        copied = [rng.integers(self.offsets.shape[axis])]
        return self.with_tables(
            lambda x: np.concatenate([x, x.take(copied, axis)], axis) if x.ndim > axis else x
        )


def _largest_norm(theta: np.ndarray) -> float:
    return float(np.linalg.norm(theta, axis=-1).max())


def _set(table: np.ndarray, index: Any, value: Any) -> np.ndarray:
    table = table.copy()
    table[index] = value
    return table


def mapped_features(problem: Written, rng: Generator) -> Written:
    """An invertible linear map of the features, with θ mapped back."""
    dim = problem.theta.shape[-1]
    first, second = (np.linalg.qr(rng.normal(size=(dim, dim)))[0] for _ in range(2))
    matrix = first * np.geomspace(1, CONDITION, dim) @ second * 10 ** rng.uniform(-6, 2)
    theta = np.linalg.solve(matrix, problem.theta.T).T
    return problem._replace(features=problem.features @ matrix, theta=theta)


def shifted_features(problem: Written, rng: Generator) -> Written:
    """A vector added to all the outcomes of each pair, in units of each feature's size."""
    _, states, actions, _, dim = problem.features.shape
    sizes = abs(problem.features).reshape(-1, dim).max(axis=0)
    shifts = FEATURE_SHIFT * sizes * rng.uniform(-1, 1, (states, actions, 1, dim))
    return problem._replace(features=problem.features + shifts)


def shifted_offsets(problem: Written, rng: Generator) -> Written:
    shifts = OFFSET_SHIFT * rng.uniform(-1, 1, (*problem.rewards.shape[1:], 1))
    return problem._replace(offsets=problem.offsets + shifts)


def scaled_rewards(problem: Written, rng: Generator) -> Written:
    factor = 10 ** rng.uniform(-9, 9)
    names = "rewards", "outcome_rewards", "unit", "shift"
    return problem._replace(**{name: factor * getattr(problem, name) for name in names})


def shifted_rewards(problem: Written, rng: Generator) -> Written:
    shift = REWARD_SHIFT * problem.unit * rng.uniform(-1, 1)
    return problem._replace(rewards=problem.rewards + shift, shift=problem.shift + shift)


def forbidden_action(problem: Written, rng: Generator) -> Written:
    problem = problem.with_copy(2, rng)
    return problem._replace(rewards=_set(problem.rewards, np.s_[:, :, -1], -np.inf))


def ruinous_action(problem: Written, rng: Generator) -> Written:
    """An action that is so bad that it never pays."""
    problem, ruin = problem.with_copy(2, rng), problem.shift - PENALTY * problem.unit
    return problem._replace(rewards=_set(problem.rewards, np.s_[:, :, -1], ruin))


def unreachable_state(problem: Written, rng: Generator) -> Written:
    """A state that nothing leads to, with huge rewards and features."""
    problem = problem.with_copy(1, rng)
    reward = problem.shift + rng.choice([-1, 1]) * PENALTY * problem.unit
    return problem._replace(
        features=_set(problem.features, np.s_[:, -1], 100 * problem.features[:, -1]),
        rewards=_set(problem.rewards, np.s_[:, -1], reward),
        initial=np.append(problem.initial, 0),
    )


def masked_outcome(problem: Written, rng: Generator) -> Written:
    problem = problem.with_copy(3, rng)
    return problem._replace(offsets=_set(problem.offsets, np.s_[..., -1], -np.inf))


def another_order(problem: Written, rng: Generator) -> Written:
    """States, actions and outcomes, each shuffled."""
    orders = [rng.permutation(size) for size in problem.offsets.shape[1:]]
    problem = problem.with_tables(lambda x: x[np.ix_(np.arange(len(x)), *orders[: x.ndim - 1])])
    successors = np.argsort(orders[0])[problem.successors]
    return problem._replace(successors=successors, initial=problem.initial[orders[0]])


def repeated_over_stages(problem: Written, rng: Generator) -> Written:
    return problem.with_tables(lambda x: np.repeat(x, problem.horizon // len(x), axis=0))


# Applied in this order, they also compose without exhausting float64.
REWRITINGS: dict[str, Callable[[Written, Generator], Written]] = {
    rewrite.__name__.replace("_", " "): rewrite
    for rewrite in (
        forbidden_action,
        ruinous_action,
        unreachable_state,
        masked_outcome,
        mapped_features,
        shifted_features,
        shifted_offsets,
        scaled_rewards,
        shifted_rewards,
        another_order,
        repeated_over_stages,
    )
}
