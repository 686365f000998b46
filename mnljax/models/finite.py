"""What a learner knows about a finite MNL mixture MDP."""

from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.backend.axes import dot, sample, take, total
from mnljax.kernels.omd import Observation
from mnljax.models.columns import LOGGED_PRECISION, Log, Rows
from mnljax.models.logit import LogitModel
from mnljax.models.trajectory import Trajectory
from mnljax.models.transitions import cell
from mnljax.precision import host_float64


class FiniteModel(LogitModel):
    """Each state and action makes one choice among its outcomes (Li et al. 2024, Definition 2)."""

    kind: ClassVar = "finite"

    @property
    def uncertain(self) -> Array:
        """[T, N], true for the pairs that have more than one outcome."""
        return total(self.mask.astype(jnp.int32)) > 1

    @property
    def next_states(self) -> np.ndarray:
        """[T, S, A, U], where each outcome leads, or −1. T is H, or 1 if the stages agree."""
        xp = validation.array_module(self.offsets, self.successors)
        return self.by_state(xp.where(xp.asarray(self.offsets) > -np.inf, self.successors, -1))

    def choices(self, state: Array, action: Array) -> Array:
        return (state * self.actions + action)[None]

    def chosen(self, outcome: Array) -> Array:
        return outcome[None]

    def step(self, stage: Any, state: Array, action: Array, draws: Array) -> tuple[Array, Array]:
        (probabilities, successors), pair = stage, state * self.actions + action
        outcome = sample(take(probabilities, pair, 1), draws[0])
        return outcome, take(take(successors, pair, 1), outcome)

    def expected(self, probabilities: Array, values: Array) -> Array:
        return dot(probabilities, values)

    def with_outcomes(self, log: Log) -> Rows:
        log = log.indexed(outcomes=self.outcomes)
        rows, labels = log.rows, np.arange(self.outcomes)[:, None]
        at = partial(cell, stages=rows.stages, pairs=rows.states * self.actions + rows.actions)
        fitting, successors = at(self.offsets) > -np.inf, at(self.successors)
        for own, column in (labels, rows.outcomes), (successors, rows.next_states):
            fitting &= True if column is None else own == column
        log.require_possible(fitting.any(axis=0))
        if rows.outcomes is None and rows.rewards is not None and not self.unknown_rewards:
            paid = np.array([self.payoffs.earned(at, u + 0 * rows.states) for u in labels])
            error = np.where(fitting, abs(paid - rows.rewards), np.inf) / self.payoffs.standard.span
            log.require(
                (error.min(axis=0) <= LOGGED_PRECISION) | (fitting.sum(axis=0) == 1),
                lambda i: (
                    f"rewards is {rows.rewards[i]:g}, but the outcomes that fit pay "
                    f"{paid[fitting[:, i], i].round(6).tolist()}; pass outcomes"
                ),
            )
            fitting = error <= error.min(axis=0) + validation.ROUNDING
        log.require(
            fitting.sum(axis=0) == 1,
            lambda i: (
                f"outcomes {np.flatnonzero(fitting[:, i]).tolist()} all lead to state "
                f"{log.shown('next_states', i)}; pass outcomes, or rewards that tell them apart"
            ),
        )
        outcomes = fitting.argmax(axis=0).astype(np.int32)
        following = successors[outcomes, np.arange(len(outcomes))]
        return rows._replace(outcomes=outcomes, next_states=following)

    def observe(self, trajectory: Trajectory) -> Observation:
        """The episode's transitions, with the stage as their first batch axis."""
        pairs = self.pairs(trajectory)
        tables = self.block, self.features, self.offsets
        block, features, offsets = (self.along(table, pairs) for table in tables)
        return Observation(block, trajectory.where_observed(features), offsets, trajectory.outcomes)

    def as_written(self) -> dict[str, np.ndarray]:
        """Its tables as `from_arrays` takes them, in float64, each with a first axis of stages."""
        own = host_float64(self)
        duals, places = own.basis.duals[:, :, own.block], own.basis.coordinates[:, own.block]
        local = np.einsum("ijtn,ujtn->uitn", duals, own.features + own.origins)
        features = np.zeros((self.outcomes, self.dim + 1, *local.shape[2:]))
        np.put_along_axis(features, places[None], local, axis=1)
        paid = own.payoffs.by_outcome
        rewards = own.payoffs.own + own.payoffs.anchor
        return {
            "features": np.stack([own.by_state(x) for x in features.swapaxes(0, 1)[:-1]], -1),
            "successors": own.by_state(own.successors),
            "offsets": own.by_state(own.offsets),
            "rewards": rewards.reshape(-1, self.states, self.actions),
            "outcome_rewards": own.by_state(
                np.zeros((self.outcomes, 1, 1)) if paid is None else paid
            ),
        }

    def by_state(self, table: Any) -> Any:
        """A [U, T, N] table as the user writes it, [T, S, A, U]."""
        xp, shape = table.__array_namespace__(), (*table.shape[:2], self.states * self.actions)
        listed = xp.moveaxis(xp.broadcast_to(table, shape), 0, -1)
        return listed.reshape(-1, self.states, self.actions, self.outcomes)
