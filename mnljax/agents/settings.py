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
    """A value times a power of H.

    A tuned constant is `standard`: it acts on centred, whitened features and on sensible rewards
    that fill [0, 1]. A number that the user gives acts on the papers' units instead. The two share
    one compiled program.
    """

    value: Any
    standard: Any = 0.0
    horizon_power: Any = 0.0

    def __call__(self, model: LogitModel, episode: Any) -> Array:
        return self.value * model.horizon**self.horizon_power


def is_standard(setting: Any) -> Any:
    return getattr(setting, "standard", 0) > 0


def prior_shape(regularization: Any, model: LogitModel) -> Array:
    """[b, b, G, 1], the matrix that λ multiplies: the features' spread, or the papers' identity."""
    papers = model.user_metric * model.feature_scale**2
    return jnp.expand_dims(jnp.where(is_standard(regularization), model.spread, papers), 3)


def resolve(setting: Setting, model: Model, episode: Any = 1) -> Array:
    return jnp.asarray(setting(model, episode) if callable(setting) else setting, float)


def radius_constants(radius: Setting, model: LogitModel, episode: Any) -> dict[str, Array]:
    """A radius for the record, with the δ that it comes from if it has one."""
    constants = {"radius": resolve(radius, model, episode)}
    return constants | {"delta": radius.delta} if hasattr(radius, "delta") else constants
