"""Hyper-parameters that may depend on the model, the episode and what has been learnt."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.models import LogitModel, Model
from mnljax.pytree import Node, Scalar

Episode = int | Array  # counted from 1
# Works out half the log det of the estimator's matrix over its prior's, if it is asked to.
Gain = Callable[[], Array]


class Formula[M: Model](Node):
    """A hyper-parameter that follows from the model and the episode."""

    proved_for: ClassVar[tuple[type, type]] = object, object  # a radius's estimator and set

    def __call__(self, model: M, episode: Episode) -> Scalar:
        raise NotImplementedError

    def after(self, model: M, episode: Episode, gain: Gain) -> Scalar:
        """Its value in a run. Only a radius that grows with the data reads the `gain`."""
        return self(model, episode)

    def recorded(self, name: str, model: M, episode: Episode) -> dict[str, Scalar]:
        """What a sweep keeps of it: the value, and any δ that it comes from."""
        delta = {"delta": vars(self)["delta"]} if "delta" in vars(self) else {}
        return {name: self(model, episode)} | delta

    @property
    def is_standard(self) -> bool | Array:
        """Whether it acts on centred, whitened features and sensible rewards that fill [0, 1]."""
        return False


class GrowingRadius[M: Model](Formula[M]):
    """A radius that differs from run to run, so that only its δ is recorded."""

    delta: Scalar

    def __call__(self, model: M, episode: Episode) -> Scalar:
        return self.after(model, episode, lambda: jnp.zeros(()))

    def recorded(self, name: str, model: M, episode: Episode) -> dict[str, Scalar]:
        return {"delta": self.delta}


Setting = Scalar | Formula


class Constant(Formula):
    """A value times a power of H.

    A tuned constant is `standard`. A number that the user gives acts on the papers' units instead.
    The two share one compiled program.
    """

    value: Any
    standard: Scalar = 0.0
    horizon_power: Scalar = 0.0

    def __call__(self, model: Model, episode: Episode) -> Scalar:
        value = self.value(model, episode) if callable(self.value) else self.value
        return value * model.horizon**self.horizon_power

    @property
    def is_standard(self) -> bool | Array:
        return self.standard > 0


def formula(setting: Setting) -> Formula:
    return setting if isinstance(setting, Formula) else Constant(setting)


def resolve(setting: Setting, model: Model, episode: Episode = 1) -> Array:
    return jnp.asarray(formula(setting)(model, episode), float)


def recorded(model: Model, episode: Episode, **settings: Setting | None) -> dict[str, Array]:
    """These settings as a sweep records them."""
    found = (formula(x).recorded(k, model, episode) for k, x in settings.items() if x is not None)
    return {name: jnp.asarray(x, float) for each in found for name, x in each.items()}


def prior_shape(regularization: Setting, model: LogitModel, given: Array | None = None) -> Array:
    """[b, b, G, 1], what λ multiplies: the features' spread if it is tuned, or else the papers'
    identity or a `given` matrix."""
    given = model.user_metric * model.feature_scale**2 if given is None else given
    return jnp.where(formula(regularization).is_standard, model.spread, given)[..., None]
