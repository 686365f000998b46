"""Hyper-parameters that may depend on the model and the episode."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.models import FiniteModel

# A number, or a pytree called as setting(model, episode); episodes count from 1.
Setting = float | Array | Callable[[FiniteModel, Any], Array]

DEFAULT_DELTA = 0.05


class Constant(struct.PyTreeNode):
    """value · (span of the rewards)^reward_power · (largest feature norm)^feature_power.

    Small rewards and features are not rescaled, so tuned constants follow them instead. A number
    that the user gives has both powers 0, and shares its compiled program with the tuned one.
    """

    value: Any
    reward_power: Any = 0.0
    feature_power: Any = 0.0

    def __call__(self, model: FiniteModel, episode: Any) -> Array:
        rewards = model.reward_span**self.reward_power
        return self.value * rewards * model.feature_norm**self.feature_power


def resolve(setting: Setting, model: FiniteModel, episode: Any = 1) -> Array:
    return jnp.asarray(setting(model, episode) if callable(setting) else setting, float)


def given_or(name: str, value: Any, default: Setting, zero: bool = False) -> Setting:
    """The user's number if there is one, else the default."""
    return default if value is None else Constant(validation.number(name, value, zero=zero))


def checked_delta(delta: Any) -> Any:
    return DEFAULT_DELTA if delta is None else validation.number("delta", delta, below=1)


def is_theory(constants: str) -> bool:
    return validation.choice("constants", constants, ("tuned", "theory")) == "theory"
