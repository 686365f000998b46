"""Hyper-parameters that may depend on the model and the episode."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.models import LogitModel, Model
from mnljax.pytree import Node

# A number, or a pytree called as setting(model, episode); episodes count from 1.
Setting = float | Array | Callable[[Any, Any], Array]


class Constant(Node):
    """A value times powers of the rewards' span, of the largest feature norm and of H.

    Small rewards and features are not rescaled, so tuned constants follow them instead. A number
    that the user gives has all powers 0, and shares its compiled program with the tuned one.
    """

    value: Any
    reward_power: Any = 0.0
    feature_power: Any = 0.0
    horizon_power: Any = 0.0

    def __call__(self, model: LogitModel, episode: Any) -> Array:
        rewards = model.reward_span**self.reward_power * model.horizon**self.horizon_power
        return self.value * rewards * model.feature_norm**self.feature_power


def resolve(setting: Setting, model: Model, episode: Any = 1) -> Array:
    return jnp.asarray(setting(model, episode) if callable(setting) else setting, float)


def radius_constants(radius: Setting, model: LogitModel, episode: Any) -> dict[str, Array]:
    """A radius for the record, with the δ that it comes from if it has one."""
    constants = {"radius": resolve(radius, model, episode)}
    return constants | {"delta": radius.delta} if hasattr(radius, "delta") else constants
