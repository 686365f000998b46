"""Forgetting that finds its own pace: `logit_ucb(forgetting="auto")`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.base import checked_for
from mnljax.agents.estimators.online import OnlineEstimate
from mnljax.agents.estimators.rewards import RewardCounts
from mnljax.agents.resumable import foreign_state
from mnljax.agents.rewards import parted
from mnljax.agents.wrappers import Wrapper
from mnljax.backend.axes import choose
from mnljax.models import Model, Trajectory
from mnljax.models import trajectory as marks
from mnljax.pytree import Node

# Tuned: the challengers' memories as shares of the leader's, the least in episodes, and the lead in
# log-likelihood with which one takes over.
_SHARES, _SHORTEST_MEMORY, _DECISIVE = (1 / 4, 1 / 128), 3.0, 9.0


class Contest(Node):
    leader: Any  # the state that plans
    challengers: tuple[Any, ...]
    leads: Array  # of each challenger, since it was last behind
    memory: Array  # how many episodes the leader's data are worth

    @property
    def theta(self) -> Array:
        return self.leader.theta


class Challenged(Wrapper[Contest]):
    """The agent forgets nothing, while copies of it that do forget learn from the same episodes.

    Each copy's predictions are scored against the agent's by Page's cumulative sum. One that gets
    far enough ahead takes over, and the contest starts again. It is a heuristic, with no proof.
    """

    def inner(self, state: Contest) -> Any:
        if not isinstance(state, Contest):
            raise foreign_state(state)
        return state.leader

    def with_inner(self, state: Contest, inner: Any) -> Contest:
        return state.replace(leader=inner)

    def init(self, model: Model) -> Contest:
        first = self.agent.init(model)
        return Contest(first, (first,) * len(_SHARES), jnp.zeros(len(_SHARES)), jnp.zeros(()))

    def checked_state(self, model: Model, state: Contest) -> Contest:
        return self._each(partial(self.agent.checked_state, model), state)

    def entered(self, model: Model, state: Contest) -> Contest:
        return self._each(partial(self.agent.entered, model), state)

    def left(self, model: Model, state: Contest) -> Contest:
        return self._each(partial(self.agent.left, model), state)

    def informed(self, model: Model, state: Contest, theta: Array, information: Array) -> Contest:
        return self._each(lambda own: self.agent.informed(model, own, theta, information), state)

    @marks.takes_pieces
    def update(self, model: Model, state: Contest, trajectory: Trajectory) -> Contest:
        trajectory = checked_for(self, model, trajectory, one=True)
        return _contested(self.agent, model, self.checked_state(model, state), trajectory)

    def diagnose(self, key: Array, model: Model, state: Contest, truth: Array) -> dict[str, Array]:
        return super().diagnose(key, model, state, truth) | {"memory": state.memory}

    def working_size(self, model: Model) -> int:
        return super().working_size(model) + len(_SHARES) * model.run_size

    def _each(self, change: Callable, state: Contest) -> Contest:
        leader = change(self.inner(state))
        return state.replace(leader=leader, challengers=tuple(map(change, state.challengers)))


@jax.jit
def _contested(agent: Any, model: Any, state: Contest, trajectory: Trajectory) -> Contest:
    seen = model.observe(trajectory)

    def surprise(state: Any) -> Array:
        losses, rewards = seen.loss(agent.stored_estimate(model, state)), parted(state)[1]
        if rewards is not None:
            shares = model.unknown_rewards.shares(trajectory.rewards)
            losses += rewards.belief(model).surprise(model, model.pairs(trajectory), shares)
        return trajectory.where_observed(losses).sum()

    def learnt(state: Any, memory: Array) -> Any:
        estimator = agent.estimator.replace(forgetting=1 - 1 / memory)
        return agent.replace(estimator=estimator).update(model, state, trajectory)

    gains = surprise(state.leader) - jnp.stack(list(map(surprise, state.challengers)))
    memories = jnp.maximum(state.memory * jnp.array(_SHARES), _SHORTEST_MEMORY)
    new = Contest(
        agent.update(model, state.leader, trajectory),
        tuple(map(learnt, state.challengers, memories)),
        jnp.maximum(state.leads + gains, 0),
        state.memory + 1,
    )
    return jax.lax.cond(new.leads.max() > _DECISIVE, _taken_over, lambda x, _: x, new, memories)


def _taken_over(state: Contest, memories: Array) -> Contest:
    """The winner explores as an agent would that had played only as long as it remembers."""
    best, winner = state.leads.argmax(), state.challengers[0]
    for number, other in enumerate(state.challengers[1:], 1):
        winner = choose(best == number, other, winner)

    def is_estimate(part: object) -> bool:
        return isinstance(part, OnlineEstimate | RewardCounts)

    def younger(part: Any) -> Any:
        episodes = memories[best].astype(jnp.int32)
        return part.replace(episodes=episodes) if is_estimate(part) else part

    winner = jax.tree.map(younger, winner, is_leaf=is_estimate)
    return Contest(winner, (winner,) * len(_SHARES), jnp.zeros_like(state.leads), memories[best])
