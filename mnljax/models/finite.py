"""What a learner knows about a finite MNL mixture MDP."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.kernels.axes import positions, take, total, unfused
from mnljax.kernels.counts import per_pair
from mnljax.kernels.likelihood import softmax
from mnljax.kernels.omd import Observation
from mnljax.pytree import Node


class Trajectory(Node):
    """One episode."""

    states: Array  # [H + 1]
    actions: Array  # [H]
    outcomes: Array  # [H], the index of the outcome that occurred
    rewards: Array  # [H], in the user's units


class FiniteModel(Node):
    """Features, successors and rewards: everything about an MDP but its true parameter.

    Tables end in [T, N]. T is H, or 1 where the stages agree, and N = S·A counts the pairs, at
    index s·A + a. Parameters are stored as G blocks of b coordinates, where each pair's features
    lie in one block. In a sweep every leaf has one more last axis, of runs (docs/architecture.md).

    Values are in the papers' range: features have norm up to 1, and rewards lie in [0, 1].
    """

    features: Array  # [U, b, T, N], zero for a masked outcome
    offsets: Array  # [U, T, N], −∞ for a masked outcome
    successors: Array  # [U, T, N]
    rewards: Array  # [T, N]
    outcome_rewards: Array | None  # [U, T, N]
    block: Array  # [T, N], the block of each pair's features
    coordinates: Array  # [b, G], the user's index of each stored coordinate; d marks padding
    initial: Array  # [S], the distribution of the first state
    bound: Array  # B

    feature_scale: Array  # the user's features are these times `feature_scale`
    reward_scale: Array  # the user's rewards are `reward_shift` + these times `reward_scale`
    reward_shift: Array
    feature_norm: Array  # the largest norm of a stored feature vector
    reward_span: Array  # the largest stored reward less the smallest

    horizon: int = struct.field(pytree_node=False)
    dim: int = struct.field(pytree_node=False)
    shared: bool = struct.field(pytree_node=False)  # whether all stages have one parameter

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def actions(self) -> int:
        return self.rewards.shape[1] // self.states

    @property
    def outcomes(self) -> int:
        return len(self.features)

    @property
    def batch_rank(self) -> int:
        return self.initial.ndim - 1

    @property
    def parameter_shape(self) -> tuple[int, int, int]:
        """[b, G, T], the shape of a stored θ."""
        size, blocks = self.coordinates.shape[:2]
        return size, blocks, 1 if self.shared else self.horizon

    @property
    def count_shape(self) -> tuple[int, int, int]:
        """[U, T, N], with one stage if all stages have the same outcome probabilities."""
        same = self.shared and self.features.shape[2] == self.offsets.shape[1] == 1
        return self.outcomes, 1 if same else self.horizon, self.states * self.actions

    @property
    def mask(self) -> Array:
        """[U, T, N], true for the outcomes that exist."""
        return self.offsets > -jnp.inf

    @property
    def uncertain(self) -> Array:
        """[T, N], true for the pairs that have more than one outcome."""
        return total(self.mask.astype(jnp.int32)) > 1

    def pack(self, theta: Array) -> Array:
        """θ as the user writes it, [d] or [H, d], in stored form."""
        padded = jnp.pad(jnp.atleast_2d(theta).T, ((0, 1), (0, 0)))
        return padded[self.coordinates] * self.feature_scale

    def unpack(self, theta: Array) -> Array:
        """A stored θ in the user's order and units: [d] if stages share it, else [H, d]."""
        padded = jnp.zeros((self.dim + 1, theta.shape[-1]), theta.dtype)
        stages = padded.at[self.coordinates].set(theta)[:-1].T / self.feature_scale
        return stages[0] if self.shared else stages

    def per_pair(self, blocks: Array) -> Array:
        """Each pair's own block of a [..., G, T] array, as a [..., T, N] table."""
        return per_pair(blocks, self.block)

    def as_table(self, scalar: Array) -> Array:
        """One number per run, as a [1, 1] table."""
        return jnp.expand_dims(scalar, range(2 + self.batch_rank - jnp.ndim(scalar)))

    def probabilities(self, theta: Array) -> Array:
        """[U, T, N] outcome probabilities under a stored θ."""
        return softmax(self.per_pair(theta), self.features, self.offsets)

    def pairs(self, trajectory: Trajectory) -> Array:
        """[H], the index of each visited pair."""
        return trajectory.states[:-1] * self.actions + trajectory.actions

    def along(self, table: Array, pairs: Array) -> Array:
        """A [..., T, N] table at each stage's pair, [..., H]."""
        axis = table.ndim - 1 - self.batch_rank
        visited = take(table, jnp.expand_dims(pairs, 1), axis)
        return jnp.broadcast_to(visited, (*visited.shape[: axis - 1], *pairs.shape))

    def observe(self, trajectory: Trajectory) -> Observation:
        """The episode's transitions, with the stage as their first batch axis."""
        pairs = self.pairs(trajectory)
        tables = self.block, self.features, self.offsets
        block, features, offsets = (self.along(table, pairs) for table in tables)
        return Observation(block, features, offsets, trajectory.outcomes)

    def no_counts(self) -> Array:
        return jnp.zeros(self.count_shape, jnp.int32)

    def counted(self, counts: Array, trajectory: Trajectory) -> Array:
        """The outcome counts after one more episode."""
        stages = positions(self.horizon, self.batch_rank) % counts.shape[1]
        runs = jnp.indices(counts.shape[3:], sparse=True)
        return counts.at[trajectory.outcomes, stages, self.pairs(trajectory), *runs].add(1)

    def scan_stages(
        self, step: Callable[[Any, Any], Any], carry: Any, tables: Any, reverse: bool = False
    ) -> tuple[Any, Any]:
        """`lax.scan` over the stages of a pytree of [..., T, N] tables."""
        leaves, structure = jax.tree.flatten(tables)
        leaves = [jnp.moveaxis(leaf, -2 - self.batch_rank, 0) for leaf in leaves]

        def stage(carry: Any, varying: list[Array | None]) -> Any:
            varying = unfused(varying)
            slices = (leaf[0] if x is None else x for leaf, x in zip(leaves, varying, strict=True))
            return step(carry, jax.tree.unflatten(structure, slices))

        varying = [leaf if len(leaf) > 1 else None for leaf in leaves]
        return jax.lax.scan(stage, carry, varying, length=self.horizon, reverse=reverse)

    def by_action(self, table: Array) -> Array:
        """A [..., N] array as [A, ..., S]."""
        axis = table.ndim - 1 - self.batch_rank
        shape = (*table.shape[:axis], self.states, self.actions, *table.shape[axis + 1 :])
        return jnp.moveaxis(table.reshape(shape), axis + 1, 0)

    def user_values(self, values: Array) -> Array:
        """[H, ...] sums of stored rewards from each stage on, in the user's units."""
        remaining = self.horizon - positions(self.horizon, values.ndim - 1)
        return values * self.reward_scale + remaining * self.reward_shift
