"""Environments whose learner believes in another model than the one that holds."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.backend.axes import take
from mnljax.envs.finite import FiniteDynamics, FiniteEnv
from mnljax.envs.importers.arrays import checked_features
from mnljax.envs.importers.assembly import feature_fields
from mnljax.envs.importers.blocks import find_blocks
from mnljax.envs.importers.rewards import in_play
from mnljax.envs.importers.whitening import resolution_of
from mnljax.envs.linear import LinearDynamics, LinearQuadraticEnv
from mnljax.models import FactoredModel, FiniteModel, LogitModel, Model, Trajectory
from mnljax.models.kinds import continues
from mnljax.precision import in_float64, on_device
from mnljax.pytree import Node


class MisspecifiedDynamics(Node):
    """Samples and values are the truth's. Outcomes are reported in the learner's numbering."""

    model: Model
    truth: FiniteDynamics | LinearDynamics
    renumbered: Array | None
    parameter: Array | None

    @property
    def optimal_value(self) -> Array:
        return self.truth.optimal_value

    def regret(self, policy: Any) -> Array:
        return self.truth.regret(policy)

    def value(self, policy: Any) -> Array:
        return self.truth.value(policy)

    def rollout(self, key: Array, policy: Any, *start: Array) -> Trajectory:
        played = self.truth.rollout(key, policy, *start)
        if told := self.model.unknown_rewards:
            played = played.replace(
                rewards=told.noisy(jax.random.fold_in(key, 2**31), played.rewards)
            )
        if self.renumbered is None or not isinstance(self.model, FiniteModel):
            return played
        own = self.model.along(self.renumbered, self.model.pairs(played))
        return played.replace(outcomes=take(own, played.outcomes))


class Misspecified(Node):
    """An environment, `truth`, as a learner with another `model` meets it."""

    model: Any
    truth: FiniteEnv | LinearQuadraticEnv
    renumbered: Array | None  # [U, T, N], the learner's index of each true outcome, if it differs
    parameter: Array | None = None  # the true θ in that model, if it lacks only the rewards
    parameter_lost: Array | None = None

    @property
    def bound(self) -> Array:
        return self.model.bound / self.model.feature_scale

    def dynamics(self) -> MisspecifiedDynamics:
        return MisspecifiedDynamics(
            self.model, self.truth.dynamics(), self.renumbered, self.parameter
        )

    def checked_policy(self, policy: Any) -> Any:
        return self.truth.checked_policy(policy)


@in_float64
def dynamics_of(env: Any) -> Any:
    """`env.dynamics()`, solved in float64 unless it is traced."""
    return env.dynamics()


def truth_of(env: Any) -> Any:
    """An environment, or its dynamics, without any other model that a learner has of it."""
    return getattr(env, "truth", env)


def misspecified(truth: Any, model: Any) -> Misspecified:
    """`truth`, played by learners that are given `model`, for `run` and `sweep`.

    The model may be wrong about anything but the states, actions and horizon. It must allow every
    transition that can happen; outcomes are matched by their index, or else by their next state.
    Regret is measured in `truth`.
    """
    if hasattr(truth, "mapped"):  # it changes
        return truth.mapped(partial(misspecified, model=model))
    truth, model = truth_of(truth), getattr(model, "model", model)
    if not isinstance(truth, FiniteEnv | LinearQuadraticEnv) or not isinstance(model, Model):
        raise ValueError("pass an environment, then a model such as other_env.model")
    true: Any = truth.model
    if continues(true) != continues(model):
        raise ValueError("only one of truth and model has resets; apply continuing to the result")
    for name in ("kind", "horizon", "states", "actions", "state_dim", "action_dim"):
        if getattr(true, name, None) != getattr(model, name, None):
            found = getattr(model, name), getattr(true, name)
            raise ValueError(f"model has {name} {found[0]}, and truth {found[1]}; they must agree")
    if isinstance(model, LogitModel):
        model.labels.require_same(true.labels, "truth and model", ("states", "actions"))
        allowed, possible = (validation.real_array("model", x.available) for x in (model, true))
        fix = "(stage, state, action) is allowed, but truth forbids it; forbid it in both"
        validation.require("model", allowed <= possible, allowed - possible, fix)
    if isinstance(model, FactoredModel):
        _require_same_factors(true, model)
    renumbered = _renumbered(true, model) if isinstance(model, FiniteModel) else None
    if isinstance(model, LogitModel) and not _same_rewards(true, model):
        model = model.replace(payoffs=model.payoffs.replace(true=False))
    return Misspecified(model, truth, renumbered)


def _same_rewards(true: LogitModel, model: LogitModel) -> bool:
    pairs = ((x.own, x.anchor, x.by_outcome) for x in (true.payoffs, model.payoffs))
    tables = list(zip(*pairs, strict=True))
    return not validation.is_traced(tables) and all(np.array_equal(*pair) for pair in tables)


def _require_same_factors(true: FactoredModel, model: FactoredModel) -> None:
    if true.structure.sizes != model.structure.sizes:
        raise ValueError(f"model has factors of sizes {model.structure.sizes}; use those of truth")
    states, actions = jnp.indices((true.states, true.actions))
    real, allowed = (x.mask[:, 0, x.choices(states, actions)] for x in (true, model))
    fix = "rules out a transition of this state and action that truth can make; allow it"
    validation.require("model", (allowed | ~real).all(axis=(0, 1)), states, fix)


def _renumbered(true: FiniteModel, model: FiniteModel) -> Array | None:
    xp = validation.array_module(
        true.offsets, true.successors, model.offsets, model.successors, model.available
    )
    listed = model.next_states
    real = xp.where(xp.asarray(model.available).any(axis=0)[..., None], true.next_states, -1)
    if xp is np and true.outcomes == model.outcomes and ((real == listed) | (real < 0)).all():
        return None
    matches = real[..., None] == listed[..., None, :]
    in_place = matches & np.eye(true.outcomes, model.outcomes, dtype=bool)
    matches = xp.where(in_place.any(axis=-1, keepdims=True), in_place, matches)
    real, found = xp.broadcast_arrays(real, xp.where(real < 0, 1, matches.sum(axis=-1)))
    fix = "(stage, state, action, outcome) leads to state {}, for which model has "
    validation.require("truth", found > 0, real, fix + "no outcome; give it one")
    validation.require("truth", found == 1, real, fix + "several outcomes; list both alike")
    by_pair = matches.argmax(axis=-1).reshape(len(matches), -1, true.outcomes)
    return jnp.asarray(xp.moveaxis(by_pair, -1, 0), jnp.int32)


def with_features(problem: Any, features: Any, *, bound: Any, shared: bool | None = None) -> Any:
    """A finite model with other features. Given an environment, that model as its learner's.

    Args:
        features: [S, A, U, d] or [H, S, A, U, d], for the outcomes in `model.next_states`.
        bound: the B that learners are told.
        shared: whether learners take θ to be the same at all stages; by default as before.
    """
    if hasattr(problem, "mapped"):  # it changes
        return problem.mapped(partial(with_features, features=features, bound=bound, shared=shared))
    model = getattr(problem, "model", problem)
    if not isinstance(model, FiniteModel):
        raise ValueError("with_features takes a finite model or environment")
    xp = validation.array_module(model.offsets)
    offsets, resolution = model.by_state(xp.asarray(model.offsets)), resolution_of(features)
    mask = offsets > -np.inf
    features = checked_features(features, mask[0] if len(mask) == 1 else mask, model.horizon)
    blocks = find_blocks(features)._replace(resolution=resolution)
    played, bound = in_play(model.payoffs), validation.number("bound", bound)
    fields = feature_fields(blocks, mask, offsets, played, bound, features.shape[-1])
    changed = model.replace(
        **on_device(fields),
        labels=replace(model.labels, features=None, explore_all=None),
        shared=model.shared if shared is None else validation.flag("shared", shared),
    )
    if problem is model:
        return changed
    return Misspecified(changed, truth_of(problem), getattr(problem, "renumbered", None))
