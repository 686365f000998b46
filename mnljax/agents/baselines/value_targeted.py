"""UCRL-VTR (Ayoub et al. 2020), with a one-hot mixture feature for each outcome of each pair."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.resumable import Resumable, on_view
from mnljax.agents.settings import Episode, Gain, GrowingRadius, Setting, formula, recorded, resolve
from mnljax.agents.states import Stamped
from mnljax.backend.axes import extremes, replaced, take, total
from mnljax.backend.matrices import matvec
from mnljax.kernels import ridge
from mnljax.kernels.linalg import log_determinant
from mnljax.models import FiniteModel, LogitModel, Trajectory


class Regressions(Stamped):
    factor: Array  # [U, U + 1, T, N], each pair's regression in square-root form
    solution: planning.Solution  # for the next episode; its values are that episode's targets

    def regressors(self, model: FiniteModel) -> Array:
        """[U, H, N], each pair's x under the next episode's values."""
        values = self.solution.outcome_values(model, relative=False)
        return jnp.where(model.mask, values - _certain_reward(model), 0)


def _certain_reward(model: FiniteModel) -> Array:
    """[T, N], what every outcome pays, which is no part of x."""
    paid = model.outcome_rewards
    return model.as_table(jnp.zeros(())) if paid is None else extremes(paid, model.mask)[0]


class SelfNormalisedRadius(GrowingRadius[FiniteModel]):
    """β_h = √(λN) + ((H − h + 1)/2)·√(2·log(T/δ) + log det(M/λ)), as in Algorithm 3.

    There are N pairs, and δ is split over the T stages that have their own Gram matrix M.
    """

    regularization: Setting

    def after(self, model: FiniteModel, episode: Episode, gain: Gain) -> Array:
        _, stages, pairs = model.count_shape
        noise = model.steps_left / 2 * jnp.sqrt(2 * (jnp.log(stages / self.delta) + gain()))
        return jnp.sqrt(resolve(self.regularization, model) * pairs) + noise


class ValueTargetedRegression(Resumable[FiniteModel, Regressions]):
    """Regresses the value that followed on x, the values of all outcomes: Q = r + xᵀw + β‖x‖."""

    radius: Setting
    regularization: Setting

    models: ClassVar = (FiniteModel,)
    reads_features: ClassVar = False

    def first_state(self, model: FiniteModel) -> Regressions:
        outcomes, *table = model.count_shape
        start = jnp.sqrt(resolve(self.regularization, model)) * jnp.eye(outcomes, outcomes + 1)
        return self._solved(model, start[..., None, None] * jnp.ones(table))

    def replanned(
        self, model: FiniteModel, state: Regressions, changed: bool = False
    ) -> Regressions:
        return self._solved(model, state.factor)

    def planned(self, key: Array, model: FiniteModel, state: Regressions) -> planning.Plan:
        return state.solution.plan(model)

    def own_log_determinants(self, model: FiniteModel, state: Regressions) -> Array:
        return 2 * log_determinant(state.factor).sum(axis=-1)

    def learnt(self, model: FiniteModel, state: Regressions, trajectory: Trajectory) -> Regressions:
        pairs = model.pairs(trajectory)
        x = trajectory.where_observed(model.along(state.regressors(model), pairs))

        def observe(factor: Array, sample: tuple[Array, ...]) -> tuple[Array, None]:
            pairs, x, y = sample
            new = ridge.observe(
                take(factor, pairs[:, None], 3), jnp.concatenate([x, y[None]])[None]
            )
            return replaced(factor, pairs, new), None

        # Stages that share a regression take turns; others all move at once.
        turns = -1, state.factor.shape[2]
        y = take(x, trajectory.outcomes)
        samples = pairs.reshape(turns), x.reshape(len(x), *turns).swapaxes(0, 1), y.reshape(turns)
        return state.replace(factor=jax.lax.scan(observe, state.factor, samples)[0])

    def constants(self, model: FiniteModel, episode: Episode = 1) -> dict[str, Array]:
        return recorded(model, 1, regularization=self.regularization, radius=self.radius)

    @on_view
    def diagnose(
        self, key: Array, model: FiniteModel, state: Regressions, truth: Array
    ) -> dict[str, Array]:
        factor = state.factor
        error = matvec(factor[:, :-1], model.probabilities(truth)) - factor[:, -1]
        distance = jnp.sqrt(jnp.square(error).sum(axis=(0, 2)))[:, None]
        _, width = ridge.predict(factor, state.regressors(model))
        radius = self._radius(model, factor)
        bonus = jnp.where(model.uncertain, radius * width, 0).mean() * model.reward_scale
        # A regression that pools the stages has the first one's noise in it.
        return {"covered": (distance <= radius[: len(distance)]).all(), "bonus": bonus}

    def working_size(self, model: FiniteModel) -> int:
        outcomes, stages, pairs = model.count_shape
        return (4 * stages + model.horizon) * pairs * outcomes * (outcomes + 1)

    def vectorises_alone(self, model: FiniteModel) -> bool:
        """So it is once a few runs' regressions fill the cache."""
        return 3 * math.prod(model.count_shape) * (model.outcomes + 1) > 2**17

    def cap(self, model: LogitModel) -> Array:
        return model.in_units(self.standard_units).user_values(model.steps_left)

    @property
    def standard_units(self) -> bool | Array:
        return formula(self.radius).is_standard

    def _radius(self, model: FiniteModel, factor: Array) -> Array:
        """β for each stage, as a [T, 1] table."""

        def gain() -> Array:
            relative = factor / jnp.sqrt(resolve(self.regularization, model))
            return log_determinant(relative).sum(axis=1, keepdims=True)

        return model.as_table(jnp.asarray(formula(self.radius).after(model, 1, gain), float))

    def _solved(self, model: FiniteModel, factor: Array) -> Regressions:
        def backup(stage: tuple[Array, ...], values: Array) -> Array:
            factor, radius, mask, uncertain, certain = stage
            x = jnp.where(mask, values - certain, 0)
            prediction, width = ridge.predict(factor, x)
            return certain + jnp.where(uncertain, prediction + radius * width, total(x))

        radius, certain = self._radius(model, factor), _certain_reward(model)
        tables = factor, radius, model.mask, model.uncertain, certain
        solution = model.solve(backup, tables, limits=(0, model.steps_left))
        return Regressions(factor, solution)
