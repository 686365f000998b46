"""UCRL-VTR (Ayoub et al. 2020), with a one-hot mixture feature for each outcome of each pair."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.base import Agent, checked_update
from mnljax.agents.settings import Setting, resolve
from mnljax.kernels import ridge
from mnljax.kernels.axes import positions, take, total
from mnljax.kernels.linalg import matvec
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel, Trajectory
from mnljax.pytree import Node


class Regressions(Node):
    factor: Array  # [U, U + 1, T, N], each pair's regression in square-root form
    solution: planning.Solution  # for the next episode; its values are that episode's targets

    def regressors(self, model: FiniteModel) -> Array:
        """[U, H, N], each pair's x under the next episode's values."""
        return jnp.where(model.mask, self.solution.outcome_values(model), 0)


class SelfNormalisedRadius(Node):
    """β = √(λN) + (H/2)·√(2·log(T/δ) + log det(M/λ)), for N pairs and the Gram matrix M.

    This is the bound of linear bandits, with δ split over the T stages that have their own M.
    """

    delta: Any

    def of(self, factor: Array, regularization: Array, horizon: int) -> Array:
        stages, pairs = factor.shape[2:4]
        diagonal = jnp.stack([row[j] for j, row in enumerate(factor)])
        log_det = total(jnp.log(diagonal**2 / regularization)).sum(axis=1, keepdims=True)
        noise = horizon / 2 * jnp.sqrt(2 * jnp.log(stages / self.delta) + log_det)
        return jnp.sqrt(regularization * pairs) + noise


class ValueTargetedRegression(Agent):
    """Regresses the value that followed on x, the values of all outcomes: Q = r + xᵀw + β‖x‖."""

    radius: Setting | SelfNormalisedRadius
    regularization: Setting

    models: ClassVar = (FiniteModel,)

    @jax.jit
    def init(self, model: FiniteModel) -> Regressions:
        self.check(model)
        outcomes, *table = model.count_shape
        start = jnp.sqrt(resolve(self.regularization, model)) * jnp.eye(outcomes, outcomes + 1)
        return self._solved(model, start[..., None, None] * jnp.ones(table))

    @handles_runs
    @jax.jit
    def plan(self, key: Array, model: FiniteModel, state: Regressions) -> planning.Plan:
        return planning.greedy_plan(model, state.solution.q)

    @checked_update
    def update(self, model: FiniteModel, state: Regressions, trajectory: Trajectory) -> Regressions:
        pairs = model.pairs(trajectory)
        x = trajectory.where_observed(model.along(state.regressors(model), pairs))
        every_pair = positions(model.states * model.actions, model.batch_rank)

        def observe(factor: Array, sample: tuple[Array, ...]) -> tuple[Array, None]:
            pairs, x, y = sample
            new = ridge.observe(
                take(factor, pairs[:, None], 3), jnp.concatenate([x, y[None]])[None]
            )
            return jnp.where(every_pair == pairs[:, None], new[:, :, :, None], factor), None

        # Stages that share a regression take turns; others all move at once.
        turns = -1, state.factor.shape[2], *pairs.shape[1:]
        y = take(x, trajectory.outcomes)
        samples = pairs.reshape(turns), x.reshape(len(x), *turns).swapaxes(0, 1), y.reshape(turns)
        return self._solved(model, jax.lax.scan(observe, state.factor, samples)[0])

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        constants = {"regularization": resolve(self.regularization, model)}
        if isinstance(self.radius, SelfNormalisedRadius):  # β then differs from run to run
            return constants | {"delta": self.radius.delta}
        return constants | {"radius": resolve(self.radius, model)}

    def diagnose(
        self, key: Array, model: FiniteModel, state: Any, truth: Array
    ) -> dict[str, Array]:
        factor = state.factor
        error = matvec(factor[:, :-1], model.probabilities(truth)) - factor[:, -1]
        distance = jnp.sqrt(jnp.square(error).sum(axis=(0, 2)))[:, None]
        _, width = ridge.predict(factor, state.regressors(model))
        radius = self._radius(model, factor)
        bonus = jnp.where(model.uncertain, radius * width, 0).mean() * model.reward_scale
        return {"covered": (distance <= radius).all(), "bonus": bonus}

    def working_size(self, model: FiniteModel) -> int:
        return 3 * math.prod(model.count_shape) * (model.outcomes + 1)

    def vectorises_alone(self, model: FiniteModel) -> bool:
        """So it is once a few runs' regressions fill the cache."""
        return self.working_size(model) > 2**17

    def _radius(self, model: FiniteModel, factor: Array) -> Array:
        """β for each stage, as a [T, 1] table."""
        if isinstance(self.radius, SelfNormalisedRadius):
            return self.radius.of(factor, resolve(self.regularization, model), model.horizon)
        return model.as_table(resolve(self.radius, model))

    def _solved(self, model: FiniteModel, factor: Array) -> Regressions:
        def backup(stage: Any, values: Array) -> Array:
            factor, radius, mask, uncertain = stage
            x = jnp.where(mask, values, 0)
            prediction, width = ridge.predict(factor, x)
            return jnp.where(uncertain, prediction + radius * width, total(x))

        tables = factor, self._radius(model, factor), model.mask, model.uncertain
        limits = 0, model.horizon
        return Regressions(
            factor, planning.backward_induction(model, backup, tables, limits=limits)
        )
