"""How a built-in agent plans in rewards that it must learn."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.epochs import Underway
from mnljax.agents.estimators.rewards import RewardCounts, told_of
from mnljax.models import LogitModel, Model
from mnljax.pytree import Node, Scalar


class Rewarded(Node):
    """An agent's state where rewards are unknown."""

    own: Any  # what it would be were they known
    rewards: RewardCounts

    @property
    def theta(self) -> Array:
        return self.own.theta


def parted(state: Any) -> tuple[Any, RewardCounts | None]:
    state = state.state if isinstance(state, Underway) else state
    return (state.own, state.rewards) if isinstance(state, Rewarded) else (state, None)


def joined(own: Any, rewards: RewardCounts | None) -> Any:
    return own if rewards is None else Rewarded(own, rewards)


def without_rewards(state: Any) -> Any:
    return parted(state)[0]


def on_own[S](change: Callable[[Any], Any], state: S) -> S:
    """The state, with a change to all but its rewards and the plan that it holds."""
    if isinstance(state, Underway):
        return state.replace(state=on_own(change, state.state))
    own, rewards = parted(state)
    return joined(change(own), rewards)


def no_rewards_yet(model: Any) -> RewardCounts | None:
    return model.unknown_rewards and RewardCounts.none(model)


def require_fitting(model: Model, rewards: RewardCounts | None) -> None:
    wanted = jax.eval_shape(no_rewards_yet, model)
    if (rewards is None) != (wanted is None):
        were, are = ("known", "unknown") if rewards is None else ("unknown", "known")
        raise ValueError(
            f"state is for {were} rewards, but this model's are {are}; "
            "start from agent.init(model), or teach it your log with replay"
        )
    if rewards and rewards.sums.shape != wanted.sums.shape:
        raise ValueError(
            "state has rewards for other states, actions or stages than this model; "
            "start from agent.init(model)"
        )


def with_guess(
    model: LogitModel,
    rewards: RewardCounts,
    manner: str | Callable[[LogitModel, RewardCounts], Array],
    delta: Scalar | None,
    key: Array | None,
) -> LogitModel:
    """With the rewards to plan in.

    The `manner` is "bonus", which is proved if there is a δ; "draw", which needs a key; or "mean".
    A function gives the rewards itself, as shares of the range that may lie outside it.
    """
    told = told_of(model)
    if callable(manner):
        own = model.payoffs.own + told.span * manner(model, rewards)
        return model.replace(payoffs=model.payoffs.replace(own=own))
    belief, least = rewards.belief(model), None
    if manner == "bonus" and delta is not None:
        least, guess = belief.bounds(delta / 2)
        least, guess = least - told.rounding, guess + told.rounding
    elif manner == "bonus":
        guess = rewards.hopeful(model)
    elif manner == "draw" and key is not None:
        guess = belief.draw(jax.random.fold_in(key, 2**32 - 1))
    else:
        guess = belief.mean

    def paid(shares: Array) -> Array:
        # Not jnp.clip, which on a CPU turns NaN into a limit and so hides a failed run.
        within = jnp.where(shares > 1, 1, jnp.where(shares < 0, 0, shares))
        return model.payoffs.own + told.span * within

    return model.replace(
        payoffs=model.payoffs.replace(own=paid(guess), least=jax.tree.map(paid, least))
    )
