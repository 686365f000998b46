"""UCRL2 and KL-UCRL: extended value iteration over a ball around each pair's frequencies.

In their formulas, t is the number of the next step, and n a pair's visits or else 1.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import planning
from mnljax.agents.baselines.tabular import count_log_determinants, empirical
from mnljax.agents.epochs import UntilVisitsDouble
from mnljax.agents.estimators.rewards import RewardCounts
from mnljax.agents.resumable import Resumable
from mnljax.agents.settings import Episode, Formula, Setting, formula, recorded, resolve
from mnljax.backend.axes import total
from mnljax.kernels.balls import best_in_kl, best_in_l1
from mnljax.models import FiniteModel, Model, Trajectory
from mnljax.models.kinds import continues
from mnljax.pytree import Node, Scalar


class L1Radius(Formula[FiniteModel]):
    """√(14S·log(2At/δ)), which √n divides (Jaksch et al. 2010, Eq. 4)."""

    delta: Scalar

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return jnp.sqrt(14 * model.states * jnp.log(2.0 * model.actions * episode / self.delta))


class L1RewardRadius(L1Radius):
    """√(7·log(2SAt/δ)/2), which √n divides (Eq. 3)."""

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return jnp.sqrt(3.5 * jnp.log(2.0 * model.states * model.actions * episode / self.delta))


class KlRadius(Formula[FiniteModel]):
    """S(B + (1 + 1/c)·log c), which n divides, with B = log(2eS²A·log t/δ) and c = B + 1/log t."""

    delta: Scalar

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        level = 1 + jnp.log(2.0 * model.states**2 * model.actions * _log(episode) / self.delta)
        c = level + 1 / _log(episode)
        return model.states * (level + (1 + 1 / c) * jnp.log(c))


class KlRewardRadius(KlRadius):
    """√(log(4SA·log t/δ)/1.99), which √n divides."""

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        pairs = model.states * model.actions
        return jnp.sqrt(jnp.log(4.0 * pairs * _log(episode) / self.delta) / 1.99)


def _log(step: Episode) -> Array:
    return jnp.log(jnp.maximum(jnp.asarray(step, float), 2))


def require_no_resets(model: Model) -> None:
    if not continues(model):
        raise ValueError(
            "this agent is for MDPs with no resets; run it on mnljax.envs.continuing(env), "
            "or use an episodic agent such as logit_ucb or ucbvi"
        )


class Visits(Node):
    counts: Array  # [U, 1, N]
    steps: Array


class ExtendedValueIteration(Resumable[FiniteModel, Visits]):
    """The ball has the radius β/√n in L1, or β/n in KL. An untried pair may do anything."""

    radius: Setting  # β
    reward_radius: Setting | None  # None for the tuned bonus that all agents share
    kl: bool = struct.field(pytree_node=False)

    models: ClassVar = (FiniteModel,)
    reads_features: ClassVar = False
    epochs: ClassVar = UntilVisitsDouble

    def check(self, model: Model) -> None:
        require_no_resets(model)
        super().check(model)

    def first_state(self, model: FiniteModel) -> Visits:
        return Visits(model.no_counts(), jnp.int32(0))

    def learnt(self, model: FiniteModel, state: Visits, trajectory: Trajectory) -> Visits:
        return Visits(model.counted(state.counts, trajectory), state.steps + 1)

    def planned(self, key: Array, model: FiniteModel, state: Visits) -> planning.Plan:
        visits = total(state.counts).astype(float)
        radius = resolve(self.radius, model, state.steps + 1)
        radius = jnp.where(visits > 0, radius / (visits if self.kl else jnp.sqrt(visits)), jnp.inf)
        best = best_in_kl if self.kl else best_in_l1
        tables = empirical(model.mask, state.counts), radius, model.mask
        return model.solve(best, tables).plan(model)

    @property
    def reward_manner(self) -> Any:
        return "bonus" if self.reward_radius is None else self._widened_rewards

    def _widened_rewards(self, model: FiniteModel, rewards: RewardCounts) -> Array:
        """UCRL2's plausible rewards lie within the range. KL-UCRL's need not."""
        assert self.reward_radius is not None
        visits = jnp.maximum(rewards.sums[0], 1)
        width = resolve(self.reward_radius, model, rewards.episodes + 1) / jnp.sqrt(visits)
        raised = rewards.sums[1] / visits + width
        return raised if self.kl else jnp.where(raised > 1, 1, raised)

    def own_log_determinants(self, model: FiniteModel, state: Visits) -> Array:
        return count_log_determinants(state.counts)

    def constants(self, model: FiniteModel, episode: Episode = 1) -> dict[str, Array]:
        return recorded(model, episode, radius=self.radius, reward_radius=self.reward_radius)

    def working_size(self, model: FiniteModel) -> int:
        return 8 * math.prod(model.count_shape)

    @property
    def standard_units(self) -> bool | Array:
        return formula(self.radius).is_standard
