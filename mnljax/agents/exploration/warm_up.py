"""The first episodes on a linear system, which excite it in order to learn it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.divergence import DivergenceRegion
from mnljax.agents.exploration.one_parameter import OneParameter
from mnljax.agents.settings import Episode, Formula, Setting, recorded, resolve
from mnljax.kernels.linalg import inner
from mnljax.models import LinearGaussianModel, Model
from mnljax.planning import LinearPolicy, riccati
from mnljax.pytree import Scalar

# Feedback from a rough estimate is a gamble, worth taking if no control costs this many times more.
_RUNAWAY = 1000


class WarmUp(Formula[LinearGaussianModel]):
    """Whole episodes that hold `steps`·(√m + √n)² steps, and `episodes` more.

    After N steps of noise, a draw of W is off by about (√m + √n)/√N in spectral norm.
    """

    episodes: Scalar = 0.0
    steps: Scalar = 0.0

    def __call__(self, model: LinearGaussianModel, episode: Episode) -> Array:
        size = sum(length**0.5 for length in model.parameter_shape) ** 2
        return self.episodes + jnp.ceil(self.steps * size / model.horizon)


class WarmedUp(OneParameter):
    """Another rule, whose policy gives way to noise in the first `episodes`."""

    rule: OneParameter
    episodes: Setting

    def solve(self, key: Array, model: Any, region: DivergenceRegion) -> Any:
        chosen: Any = self.rule.solve(key, model, region)
        policy = jax.lax.cond(
            region.episodes < resolve(self.episodes, model),
            lambda: warm_up_policy(model, region.theta),
            lambda: chosen.best.policy,
        )
        return chosen._replace(best=chosen.best.replace(policy=policy))

    def constants(self, model: Model, episode: Episode) -> dict[str, Array]:
        return self.rule.constants(model, episode) | recorded(model, episode, warm_up=self.episodes)

    def working_size(self, model: Model) -> int:
        return model.run_size


def warm_up_policy(model: LinearGaussianModel, estimate: Array) -> LinearPolicy:
    """Actions as noisy as the states, with no feedback unless the system would run away."""
    best = riccati.regulate(model, estimate)
    idle = LinearPolicy(jnp.zeros_like(best.gains), jnp.zeros(()))
    moments = riccati.second_moments(model, estimate, idle).sum(axis=0)
    tame = inner(model.state_cost, moments, 2) <= _RUNAWAY * best.cost
    return LinearPolicy(jnp.where(tame, 0, best.gains), model.noise_scale)
