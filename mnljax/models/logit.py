"""What all models with finite states have: transitions, rewards and a criterion."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.backend.axes import positions, take
from mnljax.backend.loops import scan_tables
from mnljax.models.columns import Log, Rows
from mnljax.models.criterion import FiniteCriterion
from mnljax.models.labels import NO_LABELS, Labels
from mnljax.models.payoffs import Payoffs
from mnljax.models.trajectory import Trajectory
from mnljax.models.transitions import LogitStep, Transitions, cell
from mnljax.models.unknown_rewards import UnknownRewards


class LogitModel(Transitions):
    """Everything about an MDP with finite states but its true parameter."""

    payoffs: Payoffs
    initial: Array  # [S], the distribution of the first state
    criterion: FiniteCriterion
    horizon: int = struct.field(pytree_node=False)  # H, the steps of an episode
    # Which of "features", "rewards", "start" and the hidden "truth" may differ between episodes.
    changes: tuple[str, ...] = struct.field(pytree_node=False, default=(), kw_only=True)
    # False where the truth may lie outside the ball, at the edge of the model.
    bounded: bool = struct.field(pytree_node=False, default=True, kw_only=True)
    labels: Labels = struct.field(pytree_node=False, default=NO_LABELS, kw_only=True)

    kind: ClassVar[str]
    step_shapes: ClassVar[dict[str, tuple[int, ...]]] = {}  # states and actions are indices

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

    def with_outcomes(self, log: Log) -> Rows:
        """Rows of indices, with both their outcomes and their next states."""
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
        return self.payoffs.own.shape[1] // self.states

    @property
    def parameter_shape(self) -> tuple[int, int, int]:
        """[b, G, T], the shape of a stored θ."""
        size, blocks = self.basis.coordinates.shape[:2]
        return size, blocks, 1 if self.shared else self.horizon

    @property
    def value_span(self) -> int:
        """The most that a value can be, for rewards in [0, 1]."""
        return self.criterion.span(self)

    @property
    def count_shape(self) -> tuple[int, int, int]:
        """[U, T, N], with one stage if all stages have the same outcome probabilities."""
        same = self.shared and self.features.shape[2] == self.offsets.shape[1] == 1
        return self.outcomes, 1 if same else self.horizon, self.offsets.shape[2]

    @property
    def stationary(self) -> bool:
        """Whether a transition says the same at whichever stage it happened."""
        listed = (x for x in (self.successors, self.payoffs.by_outcome) if x is not None)
        same = self.count_shape[1] == 1 and all(table.shape[1] == 1 for table in listed)
        return same and (self.unknown_rewards is None or self.unknown_rewards.stages == 1)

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
    def available(self) -> Array:
        """[T, S, A], false for the actions that are forbidden. T is H, or 1 if the stages agree."""
        own = self.payoffs.own
        return (own > -jnp.inf).reshape(-1, self.states, self.actions)

    @property
    def unknown_rewards(self) -> UnknownRewards | None:
        """What is told of the rewards, if they must be learnt."""
        return self.payoffs.unknown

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
    def most_outcomes(self) -> Array:
        """The papers' U, which padding does not change."""
        return self.mask.sum(axis=0).max(axis=(0, 1)).astype(float)

    def plan_inputs(self) -> Any:
        """All that a stored plan depends on, beside the features."""
        return self.payoffs, self.successors, self.offsets, self.bound

    def facts(self) -> dict[str, Any]:
        """What a sweep records about the instance."""
        names = "states", "actions", "outcomes", "dim", "horizon", "feature_scale", "reward_scale"
        return {name: getattr(self, name) for name in names}

    def in_units(self, standard: Any = True) -> Self:
        """With the sensible rewards filling [0, 1] if `standard`, or else in the papers' units."""
        return self.replace(payoffs=self.payoffs.in_units(standard))

    def solve(self, backup: Callable, tables: Any, **options: Any) -> Any:
        """The criterion's Q-values for this backup. See `planning.backward_induction`."""
        return self.criterion.solve(self, backup, tables, **options)

    def completed(self, log: Log) -> Rows:
        """A log's rows, with every column filled in, or a `ValueError` if one is impossible."""
        own = jax.tree.map(lambda x: x if validation.is_traced(x) else np.asarray(x), self)
        log = log.indexed(states=self.states, actions=self.actions, next_states=self.states)
        rows = log.rows
        at = partial(cell, stages=rows.stages, pairs=rows.states * self.actions + rows.actions)
        log.require(
            ~np.isin(rows.states, self.labels.unexplored),
            lambda i: (
                f"the model never acts in state {log.shown('states', i)}; raise its horizon, or "
                "let its initial_state include that state"
            ),
        )
        log.require(
            at(own.payoffs.own) > -np.inf,
            lambda i: (
                f"the model forbids action {log.shown('actions', i)} in state "
                f"{log.shown('states', i)}; correct the row, or make that action available"
            ),
        )
        rows = own.with_outcomes(log)
        if own.unknown_rewards is not None:
            own.unknown_rewards.check(log)
            return rows
        paid = own.payoffs.earned(at, rows.outcomes)
        if own.payoffs.true:
            log.require_rewards(paid, own.payoffs.standard.span)
        return rows._replace(rewards=paid)

    def step_family(self, state: Any, action: Any, stage: Any) -> LogitStep:
        given = ("state", state, self.states), ("action", action, self.actions)
        choices = self.choices(*(jnp.asarray(validation.indices(*index)) for index in given))
        return LogitStep(self, validation.indices("stage", stage, self.horizon), choices)

    def as_table(self, scalar: Array) -> Array:
        """A number as a [1, 1] table."""
        return jnp.expand_dims(scalar, range(2 - jnp.ndim(scalar)))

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
