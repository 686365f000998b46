"""What a learner is told of rewards that it must learn."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.models.columns import Log
from mnljax.pytree import Node
from mnljax.validation import ROUNDING


class UnknownRewards(Node):
    """Each mean lies from `low` to `low + span`. A *share* is a reward's place in that range."""

    low: Array
    span: Array
    noise: Array | None  # the standard deviation of normal noise; None if only the ends are paid
    scatter: Array  # shares are sub-Gaussian about their pair's mean, with this scale
    features: Array | None  # [n, T, N], in which the means are linear; orthonormal, with a constant
    stages: int = struct.field(pytree_node=False)  # T: H, or 1 if the stages share their means

    def shares(self, rewards: Array) -> Array:
        return (rewards - self.low) / self.span

    def noisy(self, key: Array, means: Array) -> Array:
        """What a learner sees of these rewards. NaN, and so a failed run, if they cannot be."""
        shares = self.shares(means)
        if self.noise is None:
            paid = self.low + self.span * (jax.random.uniform(key, means.shape) < shares)
        else:
            paid = means + self.noise * jax.random.normal(key, means.shape)
        return jnp.where(self.holds(shares), paid, jnp.nan)

    @property
    def rounding(self) -> Array:
        """How far rounding may move a share."""
        return ROUNDING + 4 * jnp.finfo(self.low.dtype).eps * abs(self.low) / self.span

    def holds(self, shares: Array) -> Any:
        return abs(shares - 0.5) <= 0.5 + self.rounding

    def check(self, log: Log) -> None:
        rewards = log.rows.rewards
        if rewards is None:
            raise ValueError("this model's rewards must be learnt; pass rewards, as they were paid")
        if self.noise is None or self.noise == 0:
            log.require(
                self.holds(self.shares(rewards)),
                lambda i: (
                    f"rewards is {rewards[i]:g}, outside the reward_range ({self.low:g}, "
                    f"{self.low + self.span:g}); correct the row, or widen that range"
                ),
            )
