"""Baselines that count each pair's outcomes and ignore the features.

They know what the other agents know: the rewards, and which outcomes exist. So a pair with one
outcome needs no data, and stages that share their probabilities share their counts.
"""

import math
from typing import ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import planning
from mnljax.agents.epochs import UntilVisitsDouble
from mnljax.agents.resumable import Resumable, on_view
from mnljax.agents.settings import Episode, Formula, Setting, formula, recorded, resolve
from mnljax.agents.states import Stamped
from mnljax.backend.axes import dot, total
from mnljax.kernels.linalg import safe_sqrt
from mnljax.models import FiniteModel, LogitModel, Trajectory
from mnljax.models.kinds import continues
from mnljax.pytree import Scalar
from mnljax.solvers.dirichlet import dirichlet


class PosteriorSampling(Resumable[LogitModel, Array]):
    """Plans in one draw from a Dirichlet posterior. The state is the [U, T, N] counts."""

    concentration: Setting  # the prior's weight on each outcome
    without_resets: Setting | None = None  # its weight in an MDP with no resets, if that differs

    models: ClassVar = (LogitModel,)
    standard_units: ClassVar = True
    reward_manner: ClassVar = "draw"
    epochs: ClassVar = UntilVisitsDouble
    reads_features: ClassVar = False

    def first_state(self, model: LogitModel) -> Array:
        return model.no_counts()

    def draw(self, key: Array, model: LogitModel, counts: Array) -> Array:
        """[U, T, N] outcome probabilities."""
        return dirichlet(key, counts + resolve(self._prior(model), model), model.mask)

    def planned(self, key: Array, model: LogitModel, state: Array) -> planning.Plan:
        return planning.solve(model, self.draw(key, model, state)).plan(model)

    def learnt(self, model: LogitModel, state: Array, trajectory: Trajectory) -> Array:
        return model.counted(state, trajectory)

    def own_log_determinants(self, model: LogitModel, state: Array) -> Array:
        return count_log_determinants(state)

    def constants(self, model: LogitModel, episode: Episode = 1) -> dict[str, Array]:
        return recorded(model, 1, concentration=self._prior(model))

    def _prior(self, model: LogitModel) -> Setting:
        own = self.without_resets if continues(model) else None
        return self.concentration if own is None else own

    def working_size(self, model: LogitModel) -> int:
        return 12 * math.prod(model.count_shape)


class AzarRadius(Formula[FiniteModel]):
    """7L for Hoeffding's bonus and √(8L) for Bernstein's, with L = log(5SAT/δ).

    The paper's T is the number of steps in the whole run. Here it is kH, the steps so far.
    """

    delta: Scalar
    bernstein: bool = struct.field(pytree_node=False)

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        steps = jnp.asarray(episode, float) * model.horizon
        log_term = jnp.log(5.0 * model.states * model.actions * steps / self.delta)
        return jnp.sqrt(8 * log_term) if self.bernstein else 7 * log_term


class CountsAndValues(Stamped):
    counts: Array  # [U, T, N]
    episodes: Array
    solution: planning.Solution  # for the next episode


class OptimisticValueIteration(Resumable[FiniteModel, CountsAndValues]):
    """Empirical frequencies plus a bonus that shrinks with the visits n. An untried pair has Q = H.

    Hoeffding's bonus is βH/√n. Bernstein's is β·√(Var V/n) + (7/12)·β²H/n. With `as_proved`, Q
    never rises between episodes and Bernstein's bonus gains the paper's third term, H·√(8/n).
    """

    radius: Setting
    bernstein: bool = struct.field(pytree_node=False)
    as_proved: bool = struct.field(pytree_node=False)

    models: ClassVar = (FiniteModel,)
    reads_features: ClassVar = False

    def first_state(self, model: FiniteModel) -> CountsAndValues:
        return self._solved(model, model.no_counts(), jnp.int32(0), None)

    def replanned(
        self, model: FiniteModel, state: CountsAndValues, changed: bool = False
    ) -> CountsAndValues:
        return self._solved(
            model, state.counts, state.episodes, None if changed else state.solution
        )

    def planned(self, key: Array, model: FiniteModel, state: CountsAndValues) -> planning.Plan:
        return state.solution.plan(model)

    def learnt(
        self, model: FiniteModel, state: CountsAndValues, trajectory: Trajectory
    ) -> CountsAndValues:
        counts = model.counted(state.counts, trajectory)
        return state.replace(counts=counts, episodes=state.episodes + 1)

    def own_log_determinants(self, model: FiniteModel, state: CountsAndValues) -> Array:
        return count_log_determinants(state.counts)

    def constants(self, model: FiniteModel, episode: Episode = 1) -> dict[str, Array]:
        return recorded(model, episode, radius=self.radius)

    @on_view
    def diagnose(
        self, key: Array, model: FiniteModel, state: CountsAndValues, truth: Array
    ) -> dict[str, Array]:
        return {"bonus": state.solution.mean_bonus(model, empirical(model.mask, state.counts))}

    def working_size(self, model: FiniteModel) -> int:
        return 3 * math.prod(model.count_shape) + 2 * model.horizon * model.states * model.actions

    @property
    def standard_units(self) -> bool | Array:
        return formula(self.radius).is_standard

    def _solved(
        self, model: FiniteModel, counts: Array, episodes: Array, last: planning.Solution | None
    ) -> CountsAndValues:
        radius, horizon = resolve(self.radius, model, episodes + 1), model.value_span

        def backup(stage: tuple[Array, ...], values: Array) -> Array:
            counts, mask, uncertain, ceiling = stage
            frequencies, visits = empirical(mask, counts), total(counts)
            rate = jnp.where(uncertain, 1 / jnp.maximum(visits, 1).astype(float), 0)
            mean = dot(frequencies, values)
            if self.bernstein:
                bonus = radius * safe_sqrt(rate * dot(frequencies, jnp.square(values - mean)))
                bonus += 7 / 12 * radius**2 * horizon * rate
                bonus += horizon * jnp.sqrt(8 * rate) if self.as_proved else 0
            else:
                bonus = radius * horizon * jnp.sqrt(rate)
            to_go = mean + jnp.where(uncertain & (visits == 0), horizon, bonus)
            return to_go if ceiling is None else jnp.minimum(to_go, ceiling)

        ceiling = None
        if self.as_proved and last is not None:
            ceiling = jnp.where(model.rewards > -jnp.inf, last.q - model.rewards, horizon)
        tables = counts, model.mask, model.uncertain, ceiling
        solution = model.solve(backup, tables, limits=(0, horizon), relative=not self.as_proved)
        return CountsAndValues(counts, episodes, solution)


def count_log_determinants(counts: Array) -> Array:
    """[T], of the Gram matrix I + Σxxᵀ of one-hot features x of the pairs."""
    return jnp.log1p(total(counts)).sum(axis=-1)


def empirical(mask: Array, counts: Array) -> Array:
    """[U, ...] empirical probabilities; even over the outcomes of an untried pair."""
    weights = jnp.where(total(counts * mask) > 0, counts * mask, mask).astype(float)
    return weights / total(weights)
