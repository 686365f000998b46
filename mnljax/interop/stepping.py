"""An environment one step at a time, as both Gymnasium and gymnax play it."""

from typing import Any

import jax
from jax import Array

from mnljax.envs import Env, FiniteDynamics, truth_of
from mnljax.pytree import Node


class Stepper(Node):
    dynamics: Any
    renumbered: Array | None

    @classmethod
    def of(cls, env: Env) -> "Stepper":
        if not isinstance(env, Env):
            raise ValueError(f"env is a {type(env).__name__}; pass an environment of mnljax.envs")
        return cls(_dynamics(truth_of(env)), getattr(env, "renumbered", None))

    @property
    def finite(self) -> bool:
        return isinstance(self.dynamics, FiniteDynamics)

    def step(self, key: Array, stage: Array, state: Array, action: Array) -> tuple[Any, Any, Any]:
        """The next state, the reward and the `info`."""
        following, outcome, reward = self.dynamics.transition(key, stage, state, action)
        if self.renumbered is not None:
            pair = state * self.dynamics.model.actions + action
            outcome = self.renumbered[outcome, stage % self.renumbered.shape[1], pair]
        return following, reward, {"outcome": outcome} if self.finite else {}


@jax.jit
def _dynamics(env: Env) -> Any:
    return env.dynamics()
