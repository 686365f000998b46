"""What all models with finite states have: multinomial-logit choices, and tables of rewards."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import positions, take, total
from mnljax.backend.loops import scan_tables
from mnljax.backend.matrices import inverse_cholesky, matmul, transposed
from mnljax.kernels.counts import per_pair
from mnljax.kernels.likelihood import mean_feature, outer_sum, softmax
from mnljax.kernels.linalg import identity
from mnljax.kernels.projection import Ball
from mnljax.models.basis import Basis
from mnljax.models.payoffs import Payoffs
from mnljax.models.trajectory import Trajectory
from mnljax.pytree import Node
from mnljax.validation import array_module


def cell(table: Any, stages: Any, pairs: Any) -> Any:
    """One run's [..., T, N] table at these stages and pairs. Either axis may have length 1."""
    return table[..., stages % table.shape[-2], pairs % table.shape[-1]]


class Family(Node):
    """What Chowdhury et al. (2021) read from ψ, φ and the Aᵢ, beyond the features."""

    penalty: Array  # [b, b, G], 𝔸 in stored coordinates
    user_penalty: Array  # [b, b, G], 𝔸 in the user's
    penalty_norm: Array  # its largest eigenvalue there
    gram: Array  # [b, b, T, N], G in stored coordinates
    largest_variance: Array  # β: no Hessian of Z exceeds β·G


class LogitModel(Node):
    """Features and rewards: everything about an MDP but its true parameter.

    Tables end in [T, N]. T is H, or 1 where the stages agree, and N = S·A counts the pairs, at
    index s·A + a. Parameters are stored as G blocks of b coordinates, where each pair's features
    lie in one block.

    Features and θ are in the whitened coordinates of `basis`; `pack` and `unpack` convert a θ.
    """

    features: Array  # [U, b, T, N], less a vector for each pair; zero for a masked outcome
    origins: Array  # [b, T, N], that vector, which only `mnljax.family` needs
    reference: Array  # [T, N], the outcome whose features the papers take to be 0
    offsets: Array  # [U, T, N], −∞ for a masked outcome
    successors: Any  # [U, T, N]; None in a factored model
    payoffs: Payoffs
    block: Array  # [T, N], the block of each pair's features
    basis: Basis
    spread: Array  # [b, b, G], the precision of θ under which typical logits have variance 1
    restraint: Array  # [T, N], 1 or the factor that brings a pair's variance there down to 4
    signature: Array  # [2, d + 1], to tell whether another model has the same probabilities
    initial: Array  # [S], the distribution of the first state
    bound: Array  # the papers' B: the user's, times `feature_scale`
    feature_scale: Array  # the papers' features, of norm up to 1, are the user's over this
    family: Family | None  # None stands for one-hot ψ: 𝔸 = I, G = Σφφᵀ and β = ½

    horizon: int = struct.field(pytree_node=False)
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
    def dim(self) -> int:
        return self.basis.dim

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def actions(self) -> int:
        return self.payoffs.own.shape[1] // self.states

    @property
    def outcomes(self) -> int:
        return len(self.features)

    @property
    def parameter_shape(self) -> tuple[int, int, int]:
        """[b, G, T], the shape of a stored θ."""
        size, blocks = self.basis.coordinates.shape[:2]
        return size, blocks, 1 if self.shared else self.horizon

    @property
    def count_shape(self) -> tuple[int, int, int]:
        """[U, T, N], with one stage if all stages have the same outcome probabilities."""
        same = self.shared and self.features.shape[2] == self.offsets.shape[1] == 1
        return self.outcomes, 1 if same else self.horizon, self.offsets.shape[2]

    @property
    def stationary(self) -> bool:
        """Whether a transition says the same at whichever stage it happened."""
        listed = (x for x in (self.successors, self.payoffs.by_outcome) if x is not None)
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
    def available(self) -> Array:
        """[T, S, A], false for the actions that are forbidden. T is H, or 1 if the stages agree."""
        own = self.payoffs.own
        return (own > -jnp.inf).reshape(-1, self.states, self.actions)

    @property
    def reward_scale(self) -> Array:
        """What a planner's reward of 1 is worth above its 0, in the user's units."""
        return self.payoffs.units.scale

    @property
    def rewards(self) -> Array:
        """[T, N], mapped into the papers' [0, 1]. Penalties lie below; −∞ forbids an action."""
        return (self.payoffs.own - self.payoffs.units.origin) / self.reward_scale

    @property
    def outcome_rewards(self) -> Array | None:
        """[U, T, N], paid on top of `rewards`."""
        by_outcome = self.payoffs.by_outcome
        return None if by_outcome is None else by_outcome / self.reward_scale

    @property
    def ball(self) -> Ball:
        """The user's ‖θ‖ ≤ B, for a stored θ."""
        unit = jax.lax.stop_gradient(self.feature_scale)
        lengths = jnp.expand_dims(self.basis.lengths * unit, 2)
        return Ball(self.bound * (unit / self.feature_scale), lengths)

    @property
    def user_metric(self) -> Array:
        """[b, b, G], the user's identity matrix in stored coordinates."""
        lengths = self.basis.lengths
        return identity(len(lengths), lengths.ndim - 1) * lengths**2

    @property
    def gram(self) -> Array:
        """[b, b, T, N], the G of Chowdhury et al."""
        if self.family is not None:
            return self.family.gram
        return outer_sum(self.mask.astype(float), self.features + self.origins)

    @property
    def largest_variance(self) -> Array:
        """The β of Chowdhury et al."""
        return jnp.asarray(0.5) if self.family is None else self.family.largest_variance

    def facts(self) -> dict[str, Any]:
        """What a sweep records about the instance."""
        names = "states", "actions", "outcomes", "dim", "horizon", "feature_scale", "reward_scale"
        return {name: getattr(self, name) for name in names}

    def pack(self, theta: Any) -> Array:
        """θ as the user writes it, [d] or [H, d], in stored form."""
        return self.basis.pack(array_module(theta).atleast_2d(theta))

    def unpack(self, theta: Array, lost: Array | None = None) -> Array:
        """A stored θ in the user's order and units: [d] if stages share it, else [H, d]."""
        stages = self.basis.unpack(theta, lost)
        return stages[0] if self.shared else stages

    def standard_errors(self, precision: Array) -> Array:
        """Of θ in the user's order and units, from the [b, b, G, T] precision of a stored θ."""
        root = matmul(inverse_cholesky(precision), transposed(self.basis.axes)[..., None])
        stages = self.basis.in_order(jnp.sqrt(total(root**2))).T
        return stages[0] if self.shared else stages

    def as_one_block(self) -> Self:
        """The same model with dense features."""
        placed = self.per_pair(self.basis.coordinates[..., None])[:, None]
        placed = (placed == positions(self.dim, 2)).astype(float)  # [b, d, T, N]

        def widened(table: Array) -> Array:
            return jnp.einsum("ubtn,bdtn->udtn", table, placed, precision="highest")

        family = self.family and self.family.replace(
            penalty=self.basis.dense(self.family.penalty)[..., None],
            user_penalty=self.basis.dense(self.family.user_penalty)[..., None],
            gram=widened(widened(self.family.gram).swapaxes(0, 1)),
        )
        return self.replace(
            features=widened(self.features),
            origins=widened(self.origins[None])[0],
            block=jnp.zeros_like(self.block),
            basis=self.basis.as_one_block(),
            spread=self.basis.dense(self.spread)[..., None],
            family=family,
        )

    def centred(self, evenly: Any) -> Self:
        """With each pair's features less their mean if `evenly`, or else its `reference`'s."""
        exists = self.mask
        if self.features.shape[2] == 1:  # then the stages also share which outcomes exist
            exists = exists[:, :1]
        chosen = positions(self.outcomes, self.reference.ndim) == self.reference
        weights = jnp.where(evenly, exists / total(exists.astype(float)), chosen)
        shift = mean_feature(weights, self.features)
        features = jnp.where(exists[:, None], self.features - shift, 0)
        return self.replace(features=features, origins=self.origins + shift)

    def in_units(self, standard: Any = True) -> Self:
        """With the sensible rewards filling [0, 1] if `standard`, or else in the papers' units."""
        return self.replace(payoffs=self.payoffs.in_units(standard))

    def per_pair(self, blocks: Array) -> Array:
        """Each pair's own block of a [..., G, T] array, as a [..., T, N] table."""
        return per_pair(blocks, self.block)

    def as_table(self, scalar: Array) -> Array:
        """A number as a [1, 1] table."""
        return jnp.expand_dims(scalar, range(2 - jnp.ndim(scalar)))

    def probabilities(self, theta: Array) -> Array:
        """[U, T, N] outcome probabilities under a stored θ."""
        return softmax(self.per_pair(theta), self.features, self.offsets)

    def pairs(self, trajectory: Trajectory) -> Array:
        """[H], the index of each visited pair."""
        return trajectory.states[:-1] * self.actions + trajectory.actions

    def along(self, table: Array, pairs: Array) -> Array:
        """A [..., T, N] table at each stage's pair, [..., H]."""
        axis = table.ndim - 1
        visited = take(table, jnp.expand_dims(pairs, 1), axis)
        return jnp.broadcast_to(visited, (*visited.shape[: axis - 1], *pairs.shape))

    def no_counts(self) -> Array:
        return jnp.zeros(self.count_shape, jnp.int32)

    def counted(self, counts: Array, trajectory: Trajectory) -> Array:
        """The outcome counts after one more episode."""
        choices = self.choices(trajectory.states[:-1], trajectory.actions)
        seen = counts.at[self.chosen(trajectory.outcomes), *self.cells(counts, choices)]
        return seen.add(trajectory.where_observed(jnp.int32(1)))

    def cells(self, table: Array, pairs: Array) -> tuple[Array, ...]:
        """The index, after the first axis of a [U, T, N] table, of each stage's pair."""
        return jnp.arange(self.horizon) % table.shape[1], pairs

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
        return scan_tables(step, carry, tables, self.horizon, reverse, sparse)

    def by_action(self, table: Array) -> Array:
        """A [..., N] array as [A, ..., S]."""
        return jnp.moveaxis(table.reshape(*table.shape[:-1], self.states, self.actions), -1, 0)

    def sums_to_go(self, by_stage: Array) -> Array:
        """[H, 1], the sums of a [T, 1] table from each stage on."""
        if len(by_stage) > 1:
            return jax.lax.cumsum(by_stage, reverse=True)
        return (self.horizon - positions(self.horizon, by_stage.ndim - 1)) * by_stage

    @property
    def steps_left(self) -> Array:
        """[H, 1], H − h + 1."""
        return self.sums_to_go(self.as_table(jnp.ones(())))

    def user_values(self, values: Array) -> Array:
        """[H, ...] sums of `rewards` from each stage on, in the user's units."""
        shifts = self.sums_to_go(self.payoffs.anchor + self.payoffs.units.origin)[:, 0]
        shifts = jnp.expand_dims(shifts, range(1, values.ndim))
        return values * self.reward_scale + shifts
