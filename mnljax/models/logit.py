"""What all models with finite states have: multinomial-logit choices, and tables of rewards."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.kernels.axes import copied_out, positions, take
from mnljax.kernels.counts import per_pair
from mnljax.kernels.likelihood import outer_sum, softmax
from mnljax.models.trajectory import Trajectory
from mnljax.pytree import Node


def cell(table: Any, stages: Any, pairs: Any) -> Any:
    """One run's [..., T, N] table at these stages and pairs. Either axis may have length 1."""
    return table[..., stages % table.shape[-2], pairs % table.shape[-1]]


class Family(Node):
    """What Chowdhury et al. (2021) read from ψ, φ and the Aᵢ, beyond the features."""

    penalty: Array  # [b, b, G], 𝔸 in the user's units
    penalty_norm: Array  # its largest eigenvalue
    gram: Array  # [b, b, T, N], G in stored units
    largest_variance: Array  # β: no Hessian of Z exceeds β·G
    information: Array  # tr(𝔸⁻¹·∇²Z) at θ = 0, on average over the pairs


class LogitModel(Node):
    """Features and rewards: everything about an MDP but its true parameter.

    Tables end in [T, N]. T is H, or 1 where the stages agree, and N = S·A counts the pairs, at
    index s·A + a. Parameters are stored as G blocks of b coordinates, where each pair's features
    lie in one block. In a sweep every leaf has one more last axis, of runs (docs/architecture.md).

    Values are in the papers' range: features have norm up to 1, and rewards lie in [0, 1].
    """

    features: Array  # [U, b, T, N], zero for a masked outcome
    offsets: Array  # [U, T, N], −∞ for a masked outcome
    successors: Any  # [U, T, N]; None in a factored model
    rewards: Array  # [T, N]
    outcome_rewards: Array | None  # [U, T, N]
    block: Array  # [T, N], the block of each pair's features
    coordinates: Array  # [b, G], the user's index of each stored coordinate; d marks padding
    initial: Array  # [S], the distribution of the first state
    bound: Array  # B
    family: Family | None  # None stands for one-hot ψ: 𝔸 = I, G = Σφφᵀ and β = ½

    feature_scale: Array  # the user's features are these times `feature_scale`
    reward_scale: Array  # the user's rewards are `reward_shift` + these times `reward_scale`
    reward_shift: Array
    feature_norm: Array  # the largest norm of a stored feature vector
    reward_span: Array  # the largest stored reward less the smallest

    horizon: int = struct.field(pytree_node=False)
    dim: int = struct.field(pytree_node=False)
    shared: bool = struct.field(pytree_node=False)  # whether all stages have one parameter

    kind: ClassVar[str]

    def choices(self, state: Array, action: Array) -> Array:
        """[F, ...], where the features of each choice that a step makes are: an index into N."""
        raise NotImplementedError

    def chosen(self, outcome: Array) -> Array:
        """[F, ...], how each of those choices fell."""
        raise NotImplementedError

    def step(self, stage: Any, state: Array, action: Array, draws: Array) -> tuple[Array, Array]:
        """The outcome and next state, from a stage's (probabilities, successors) and [F] draws."""
        raise NotImplementedError

    def expected(self, probabilities: Array, values: Array) -> Array:
        """[N] means of the outcomes' values, under one stage's probabilities."""
        raise NotImplementedError

    @property
    def factors(self) -> int:
        """F, the number of independent choices in a step."""
        return 1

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
        return self.outcomes, 1 if same else self.horizon, self.offsets.shape[2]

    @property
    def stationary(self) -> bool:
        """Whether a transition says the same at whichever stage it happened."""
        listed = (x for x in (self.successors, self.outcome_rewards) if x is not None)
        return self.count_shape[1] == 1 and all(table.shape[1] == 1 for table in listed)

    @property
    def stage_size(self) -> int:
        """How many numbers one run's planner touches in a stage."""
        return self.outcomes * self.states * self.actions

    @property
    def run_size(self) -> int:
        """A generous count for one run: the instance, a few [H, N] tables, and the matrices."""
        size, blocks, stages = self.parameter_shape
        outcomes, _, choices = self.count_shape
        tables = self.horizon * (6 * self.states * self.actions + self.stage_size)
        matrices = size * size * stages * (10 * blocks + (choices if blocks > 1 else 0))
        return self.features.size + 4 * outcomes * choices * size + tables + matrices

    @property
    def mask(self) -> Array:
        """[U, T, N], true for the outcomes that exist."""
        return self.offsets > -jnp.inf

    @property
    def gram(self) -> Array:
        """[b, b, T, N], the G of Chowdhury et al."""
        if self.family is not None:
            return self.family.gram
        return outer_sum(jnp.ones_like(self.features[:, 0]), self.features)

    @property
    def largest_variance(self) -> Array:
        """The β of Chowdhury et al."""
        return jnp.asarray(0.5) if self.family is None else self.family.largest_variance

    def facts(self) -> dict[str, Any]:
        """What a sweep records about the instance."""
        names = "states", "actions", "outcomes", "dim", "horizon", "feature_scale", "reward_scale"
        return {name: getattr(self, name) for name in names}

    def pack(self, theta: Array) -> Array:
        """θ as the user writes it, [d] or [H, d], in stored form."""
        padded = jnp.pad(jnp.atleast_2d(theta).T, ((0, 1), (0, 0)))
        return padded[self.coordinates] * self.feature_scale

    def unpack(self, theta: Array) -> Array:
        """A stored θ in the user's order and units: [d] if stages share it, else [H, d]."""
        padded = jnp.zeros((self.dim + 1, theta.shape[-1]), theta.dtype)
        stages = padded.at[self.coordinates].set(theta)[:-1].T / self.feature_scale
        return stages[0] if self.shared else stages

    def as_one_block(self) -> Self:
        """The same model with dense features, in the user's order."""
        placed = self.per_pair(self.coordinates[..., None])[:, None]
        placed = (placed == positions(self.dim, 2)).astype(float)  # [b, d, T, N]

        def spread(table: Array) -> Array:
            return jnp.einsum("ubtn,bdtn->udtn", table, placed, precision="highest")

        family = self.family and self.family.replace(
            penalty=self.dense(self.family.penalty)[..., None],
            gram=spread(spread(self.family.gram).swapaxes(0, 1)),
        )
        return self.replace(
            features=spread(self.features),
            block=jnp.zeros_like(self.block),
            coordinates=positions(self.dim, 1),
            family=family,
        )

    def dense(self, blocks: Array) -> Array:
        """A [b, b, G] block-diagonal matrix as [d, d], in the user's order."""
        padded = jnp.zeros((self.dim + 1, self.dim + 1), blocks.dtype)
        return padded.at[self.coordinates[:, None], self.coordinates].set(blocks)[:-1, :-1]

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

    def earned(self, look_up: Callable[[Any], Any], outcomes: Any) -> Any:
        """The rewards of some steps in the user's units. `look_up` reads a table at those steps."""
        paid = look_up(self.rewards)
        if self.outcome_rewards is not None:
            each = look_up(self.outcome_rewards)
            paid = (
                paid + each.__array_namespace__().take_along_axis(each, outcomes[None], axis=0)[0]
            )
        return paid * self.reward_scale + self.reward_shift

    def no_counts(self) -> Array:
        return jnp.zeros(self.count_shape, jnp.int32)

    def counted(self, counts: Array, trajectory: Trajectory) -> Array:
        """The outcome counts after one more episode."""
        choices = self.choices(trajectory.states[:-1], trajectory.actions)
        seen = counts.at[self.chosen(trajectory.outcomes), *self.cells(counts, choices)]
        return seen.add(trajectory.where_observed(jnp.int32(1)))

    def cells(self, table: Array, pairs: Array) -> tuple[Array, ...]:
        """The index, after the first axis of a [U, T, N] table, of each stage's pair."""
        stages = positions(self.horizon, self.batch_rank) % table.shape[1]
        return stages, pairs, *jnp.indices(table.shape[3:], sparse=True)

    def scan_stages(
        self,
        step: Callable[[Any, Any], Any],
        carry: Any,
        tables: Any,
        reverse: bool = False,
        sparse: bool = False,
    ) -> tuple[Any, Any]:
        """`lax.scan` over the stages of a pytree of [..., T, N] tables.

        A `sparse` step only looks up a few entries, so its stage's tables are not copied out.
        """
        leaves, structure = jax.tree.flatten(tables)
        leaves = [jnp.moveaxis(leaf, -2 - self.batch_rank, 0) for leaf in leaves]

        def stage(carry: Any, varying: list[Array | None]) -> Any:
            varying = varying if sparse else copied_out(varying)
            slices = (leaf[0] if x is None else x for leaf, x in zip(leaves, varying, strict=True))
            return step(carry, jax.tree.unflatten(structure, slices))

        varying = [leaf if len(leaf) > 1 else None for leaf in leaves]
        return jax.lax.scan(stage, carry, varying, length=self.horizon, reverse=reverse)

    def by_action(self, table: Array) -> Array:
        """A [..., N] array as [A, ..., S]."""
        axis = table.ndim - 1 - self.batch_rank
        shape = (*table.shape[:axis], self.states, self.actions, *table.shape[axis + 1 :])
        return jnp.moveaxis(table.reshape(shape), axis + 1, 0)

    def about_zero(self) -> Self:
        """The same model with its stored rewards shifted as near to the user's as they can be.

        Sums of them then lose no digits to a shift that is taken off again.
        """
        shift = jnp.clip(0, self.reward_shift, self.reward_shift + self.reward_scale)
        rewards = self.rewards - (shift - self.reward_shift) / self.reward_scale
        return self.replace(rewards=rewards, reward_shift=shift)

    def user_values(self, values: Array) -> Array:
        """[H, ...] sums of stored rewards from each stage on, in the user's units."""
        remaining = self.horizon - positions(self.horizon, values.ndim - 1)
        return values * self.reward_scale + remaining * self.reward_shift
