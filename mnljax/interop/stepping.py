"""An environment one step at a time, as both Gymnasium and gymnax play it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax.envs import Env, FiniteDynamics, dynamics_of, truth_of
from mnljax.envs.varying import fixed
from mnljax.models import BanditModel
from mnljax.models.kinds import continues
from mnljax.models.unknown_rewards import UnknownRewards
from mnljax.pytree import Node
from mnljax.validation import is_traced


class Stepper(Node):
    dynamics: Any
    renumbered: Array | None
    unknown_rewards: UnknownRewards | None
    forbids: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, env: Env) -> Stepper:
        if not isinstance(env, Env):
            raise ValueError(f"env is a {type(env).__name__}; pass an environment of mnljax.envs")
        if isinstance(env.model, BanditModel):
            raise ValueError("a bandit has no states to export; play it with mnljax.rollout")
        dynamics = dynamics_of(truth_of(fixed(env)))
        finite = isinstance(dynamics, FiniteDynamics) and not is_traced(dynamics)
        forbids = finite and bool(np.isinf(dynamics.model.payoffs.own).any())
        return cls(dynamics, getattr(env, "renumbered", None), env.model.unknown_rewards, forbids)

    @property
    def finite(self) -> bool:
        return isinstance(self.dynamics, FiniteDynamics)

    @property
    def stride(self) -> int:
        """What a step adds to the stage. With no resets it stays 0, and no episode ends."""
        return int(not continues(self.dynamics.model))

    def step(self, key: Array, stage: Array, state: Array, action: Array) -> tuple[Any, Any, Any]:
        """The next state, the reward and the `info`."""
        following, outcome, reward = self.dynamics.transition(key, stage, state, action)
        if self.unknown_rewards:
            noisy = self.unknown_rewards.noisy(jax.random.fold_in(key, 2**31), reward)
            reward = jnp.where(reward == -np.inf, reward, noisy)
        if self.renumbered is not None:
            pair = state * self.dynamics.model.actions + action
            outcome = self.renumbered[outcome, stage % self.renumbered.shape[1], pair]
        info = {"outcome": outcome} if self.finite else {}
        return following, reward, info | self.mask(stage + 1, following)

    def mask(self, stage: Any, state: Any) -> dict[str, Array]:
        """The `info` that says which actions are allowed next, if some are ever forbidden."""
        if not self.forbids:
            return {}
        available = self.dynamics.model.available
        return {"action_mask": available[stage % len(available), state].astype("int8")}
