"""What a learner knows about a linear system with Gaussian noise and quadratic costs."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import dot
from mnljax.backend.matrices import matvec
from mnljax.pytree import Node


class LinearGaussianModel(Node):
    """s′ ~ N(Wz, Σ) for z = (s, a), at a cost of sᵀQs + aᵀRa. All but W = [A B] is known.

    States have m coordinates and actions k, and n = m + k. θ is W, stored as [m, n].
    """

    state_cost: Array  # [m, m], Q
    action_cost: Array  # [k, k], R
    noise_root: Array  # [m, m], the L with LLᵀ = Σ
    noise_whitener: Array  # [m, m], L⁻¹
    noise_scale: Array  # σ, where σ² is the mean of Σ's diagonal
    penalty_norm: Array  # the largest eigenvalue of 𝔸 = σ²Σ⁻¹ ⊗ I
    initial: Array  # [m], the first state
    bound: Array  # on ‖θ‖, the Frobenius norm of W

    horizon: int = struct.field(pytree_node=False)

    kind: ClassVar = "linear-Gaussian"
    stationary: ClassVar = True

    @property
    def state_dim(self) -> int:
        return len(self.state_cost)

    @property
    def action_dim(self) -> int:
        return len(self.action_cost)

    @property
    def parameter_shape(self) -> tuple[int, int]:
        return self.state_dim, self.state_dim + self.action_dim

    @property
    def dim(self) -> int:
        return self.state_dim * (self.state_dim + self.action_dim)

    @property
    def stage_size(self) -> int:
        """How many numbers one run's planner touches in a stage."""
        return 4 * self.dim

    @property
    def run_size(self) -> int:
        """A generous count of the numbers that one run needs."""
        return (4 * self.horizon + 20) * self.parameter_shape[1] ** 2

    @property
    def noise(self) -> Array:
        """[m, m], Σ."""
        return jnp.einsum("ik...,jk...->ij...", *[self.noise_root] * 2, precision="highest")

    @property
    def reward_scale(self) -> Array:
        """What a state and an action of the noise's size cost."""
        return (jnp.trace(self.state_cost) + jnp.trace(self.action_cost)) * self.noise_scale**2

    def cost(self, state: Array, action: Array) -> Array:
        own = dot(state, matvec(self.state_cost, state))
        return own + dot(action, matvec(self.action_cost, action))

    def facts(self) -> dict[str, Any]:
        """What a sweep records about the instance."""
        return {name: getattr(self, name) for name in ("state_dim", "action_dim", "dim", "horizon")}

    def pack(self, theta: Array) -> Array:
        """θ as the user writes it, the d entries of W row by row, in stored form."""
        return jnp.reshape(theta, self.parameter_shape)

    def unpack(self, theta: Array) -> Array:
        return theta.ravel()
