"""What a learner knows about a linear system with Gaussian noise and quadratic costs."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.backend.axes import dot
from mnljax.backend.matrices import matmul, matvec
from mnljax.models.columns import Log, Rows
from mnljax.models.criterion import Criterion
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
    criterion: Criterion
    horizon: int = struct.field(pytree_node=False)

    kind: ClassVar = "linear-Gaussian"
    stationary: ClassVar = True
    shared: ClassVar = True
    changes: ClassVar = ()
    unknown_rewards: ClassVar = None
    feature_scale: ClassVar = 1
    signature: ClassVar = np.zeros((2, 0))  # there are no features that could change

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

    @property
    def step_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one step in a log's columns."""
        state = (self.state_dim,)
        return {"states": state, "next_states": state, "actions": (self.action_dim,)}

    @property
    def penalty(self) -> Array:
        """[d, d], 𝔸."""
        return self.by_rows(jnp.eye(self.parameter_shape[1]))

    @property
    def largest_variance(self) -> Array:
        return self.noise_scale**-2

    least_variance = largest_variance

    def by_rows(self, matrix: Array) -> Array:
        """σ²Σ⁻¹ ⊗ an [n, n] matrix."""
        whitener = self.noise_whitener * self.noise_scale
        return jnp.kron(matmul(whitener.T, whitener), matrix)

    def in_units(self, standard: Any = True) -> Self:
        """Costs are always in the user's units."""
        return self

    def step_family(self, state: Any, action: Any, stage: Any) -> GaussianStep:
        state = validation.shaped("state", state, (self.state_dim,), "m")
        action = validation.shaped("action", action, (self.action_dim,), "k")
        return GaussianStep(self, jnp.concatenate([state, action]))

    def completed(self, log: Log) -> Rows:
        paid = -np.asarray(_costs(self, log.rows.states, log.rows.actions))
        log.require_rewards(paid, np.maximum(-paid, -paid.sum() / max(paid.size, 1)))
        return log.rows._replace(outcomes=log.rows.next_states, rewards=paid)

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


_costs = jax.jit(jax.vmap(LinearGaussianModel.cost, (None, 0, 0)))


class GaussianStep(NamedTuple):
    """One step as an exponential family, for a θ in the user's units."""

    model: LinearGaussianModel
    inputs: Array  # z

    def log_partition(self, theta: Array) -> Array:
        mean = matvec(self.model.pack(theta), self.inputs)
        return jnp.square(matvec(self.model.noise_whitener, mean)).sum() / 2

    def divergence(self, theta: Array, change: Array) -> Array:
        return self.log_partition(change)

    def gram(self) -> Array:
        return self.model.by_rows(jnp.outer(self.inputs, self.inputs))
