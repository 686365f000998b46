"""With no resets, an agent keeps each plan for an *epoch* of many steps. These say when it ends."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import largest, positions, take
from mnljax.models import LogitModel, Trajectory
from mnljax.planning import Plan
from mnljax.pytree import Node

NOWHERE = -1  # the position before a run's first step

Sizes = Callable[[], Array]  # works out the agent's log-determinants, if they are needed


class Located(Node):
    """The last state of a run with no resets: the agent's own `state`, and where the path ended."""

    state: Any
    position: Array


class Underway(Located):
    """The state of a built-in agent with no resets. All of the agent's methods take it whole."""

    plan: Plan
    epoch: Any
    due: Array  # whether the next step needs a new plan
    steps: Array
    plans: Array
    model: Array  # the `fingerprint` of the model that the plan is for
    in_run: bool = struct.field(pytree_node=False, default=False)

    @property
    def theta(self) -> Array:
        return self.state.theta


def located(state: Any, position: Array) -> Located:
    """An agent's state, with the position of its run."""
    is_own = isinstance(state, Underway)
    return state.replace(position=position) if is_own else Located(state, position)


def unlocated(state: Any) -> tuple[Any, Array]:
    """The inverse of `located`. A state that has been in no run is `NOWHERE`."""
    if not isinstance(state, Located):
        return state, jnp.int32(NOWHERE)
    return state if isinstance(state, Underway) else state.state, state.position


class UntilVisitsDouble(Node):
    """The epoch ends before a pair is played more often in it than earlier, and more than once.

    That is UCRL2's rule (Jaksch et al. 2010, Figure 1). Its policy has one action for each state:
    of those that are tied, the first that was played least.
    """

    limits: Array  # [N], each pair's visits in all when it has had its share
    left: Array  # [N], how many it still may have

    @classmethod
    def first(cls, model: LogitModel, sizes: Sizes) -> Self:
        return cls(*jnp.zeros((2, model.states * model.actions), jnp.int32))

    def begun(self, model: LogitModel, plan: Plan, sizes: Sizes, steps: Array) -> tuple[Self, Plan]:
        visits, weights = self.limits - self.left, plan.policy[0].T
        rarity = jnp.where(weights > 0, -model.by_action(visits), -steps - 1)
        order = -positions(model.actions, 1)
        first = largest(jnp.where(rarity == largest(rarity), order, -model.actions))
        policy = ((order == first) + 0 * weights).T[None]
        left = jnp.maximum(visits, 1)
        return self.replace(limits=visits + left, left=left), plan.replace(policy=policy)

    def after(
        self, model: LogitModel, plan: Plan, step: Trajectory, sizes: Sizes, steps: Array
    ) -> tuple[Self, Array]:
        left = self.left.at[model.pairs(step)[0]].add(-1)
        pairs = step.states[1] * model.actions + positions(model.actions)
        spent = take(left[:, None], pairs) <= 0
        return self.replace(left=left), largest(
            spent & (take(plan.policy.reshape(-1, 1), pairs) > 0)
        )


class UntilDeterminantDoubles(Node):
    """The epoch ends when det 𝓗 is over twice what it was, as in UCMNLK."""

    sizes: Array
    steps: Array

    @classmethod
    def first(cls, model: LogitModel, sizes: Sizes) -> Self:
        return cls(sizes(), jnp.int32(0))

    def begun(self, model: LogitModel, plan: Plan, sizes: Sizes, steps: Array) -> tuple[Self, Plan]:
        return self.replace(sizes=sizes(), steps=steps), plan

    def after(
        self, model: LogitModel, plan: Plan, step: Trajectory, sizes: Sizes, steps: Array
    ) -> tuple[Self, Array]:
        return self, largest(~(sizes() - self.sizes <= math.log(2)))  # NaN ends it too


class UntilDeterminantOrTimeDoubles(UntilDeterminantDoubles):
    """A policy that teaches nothing would otherwise be kept for ever."""

    def after(
        self, model: LogitModel, plan: Plan, step: Trajectory, sizes: Sizes, steps: Array
    ) -> tuple[Self, Array]:
        return self, super().after(model, plan, step, sizes, steps)[1] | (steps // 2 >= self.steps)
