"""The first episodes on a linear system, which excite it in order to learn it."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.kernels.linalg import inner
from mnljax.models import LinearGaussianModel
from mnljax.planning import LinearPolicy, riccati
from mnljax.pytree import Node

# Feedback from a rough estimate is a gamble, worth taking if no control costs this many times more.
_RUNAWAY = 1000


class WarmUp(Node):
    """Whole episodes that hold `steps`·(√m + √n)² steps, and `episodes` more.

    After N steps of noise, a draw of W is off by about (√m + √n)/√N in spectral norm.
    """

    episodes: Any = 0.0
    steps: Any = 0.0

    def __call__(self, model: LinearGaussianModel, episode: Any) -> Array:
        size = sum(length**0.5 for length in model.parameter_shape) ** 2
        return self.episodes + jnp.ceil(self.steps * size / model.horizon)


def warm_up_policy(model: LinearGaussianModel, estimate: Array) -> LinearPolicy:
    """Actions as noisy as the states, with no feedback unless the system would run away."""
    best = riccati.regulate(model, estimate)
    idle = LinearPolicy(jnp.zeros_like(best.gains), jnp.zeros(()))
    moments = riccati.second_moments(model, estimate, idle).sum(axis=0)
    tame = inner(model.state_cost, moments, 2) <= _RUNAWAY * best.cost
    return LinearPolicy(jnp.where(tame, 0, best.gains), model.noise_scale)
