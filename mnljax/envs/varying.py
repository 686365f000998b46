"""Environments that differ from episode to episode, and what runs need of them."""

from collections.abc import Callable, Container, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.backend.freezing import dependents
from mnljax.envs.misspecification import truth_of
from mnljax.envs.protocols import Env
from mnljax.models import BanditModel, LogitModel, Model
from mnljax.models.kinds import continues
from mnljax.pytree import Node


class Changing(Node):
    """One environment, `first`, of which some leaves take other values in other episodes."""

    first: Any
    varying: tuple[int, ...] = struct.field(pytree_node=False)  # the numbers of those leaves
    solved: tuple[int, ...] = struct.field(pytree_node=False)  # and of those of its dynamics

    @property
    def model(self) -> Any:
        """The first episode's."""
        return self.first.model

    @property
    def bound(self) -> Array:
        return self.first.bound

    @property
    def reads_key(self) -> bool:
        return False

    def leaves(self, key: Array, episode: Array) -> list[Array]:
        """The varying ones."""
        raise NotImplementedError

    def mapped(self, wrap: Callable[[Env], Env]) -> Env:
        """With each episode's environment wrapped."""
        raise NotImplementedError

    def is_new(self, episode: Array) -> Array | bool:
        """Whether the model may differ from the episode before."""
        return not isinstance(self.model, LogitModel) or bool(self.model.changes)

    def tables(self) -> list[Array]:
        """Whatever `solved_leaves` can work out once."""
        return []

    def solved_leaves(self, tables: list[Array], key: Array, episode: Array) -> list[Array]:
        return picked(self.in_episode(key, episode).dynamics(), self.solved)

    def in_episode(self, key: Array, episode: Any) -> Env:
        episode = episode if validation.is_traced(episode) else validation.count("episode", episode)
        leaves = self.leaves(validation.random_key(key), jnp.asarray(episode, jnp.int32))
        return filled(self.first, self.varying, leaves)

    def dynamics(self) -> Any:
        return ChangingDynamics(self, self.first.dynamics(), self.tables())

    def checked_policy(self, policy: Any) -> NoReturn:
        refuse_changing()


class ChangingDynamics(Node):
    """What does not vary is solved once, as in any other environment."""

    env: Changing
    first: Any
    tables: list[Array]

    @property
    def model(self) -> Any:
        return self.first.model

    @property
    def optimal_value(self) -> Array:
        return jnp.full_like(self.first.optimal_value, jnp.nan)  # each episode has its own

    @property
    def reads_key(self) -> bool:
        return self.env.reads_key

    def is_new(self, episode: Array) -> Array | bool:
        return self.env.is_new(episode)

    def in_episode(self, key: Array, episode: Array) -> Any:
        leaves = self.env.solved_leaves(self.tables, key, jnp.asarray(episode, jnp.int32))
        return filled(self.first, self.env.solved, leaves)


def refuse_changing() -> NoReturn:
    raise ValueError(
        "this environment changes, so each episode has its own values and samples; "
        "pass mnljax.envs.in_episode(env, key, episode)"
    )


def fixed[E](env: E) -> E:
    """The environment, if it does not change."""
    if isinstance(env, Changing):
        refuse_changing()
    if isinstance(env, Model):
        raise ValueError("env is a model, which has no true θ; pass an environment")
    return env


def picked(tree: Any, numbers: Sequence[int]) -> list[Any]:
    leaves = jax.tree.leaves(tree)
    return [leaves[number] for number in numbers]


def filled(tree: Any, numbers: Sequence[int], new: Sequence[Any]) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    given = dict(zip(numbers, new, strict=True))
    return jax.tree.unflatten(structure, [given.get(number, x) for number, x in enumerate(leaves)])


def common_fields(first: Any, varying: tuple[int, ...], in_time: Container[int]) -> dict[str, Any]:
    """Those of a `Changing`. Of the `varying` leaves, some differ `in_time` and others by run."""
    if isinstance(first.model, LogitModel | BanditModel):
        first = first.replace(model=first.model.replace(changes=_changes(first, in_time)))
    program = jax.make_jaxpr(lambda env: env.dynamics())(first)
    return {"first": first, "varying": varying, "solved": dependents(program, varying)}


def _changes(env: Any, varying: Container[int]) -> tuple[str, ...]:
    leaves, structure = jax.tree.flatten(env)
    flags = jax.tree.unflatten(structure, [number in varying for number in range(len(leaves))])
    told, truth = flags.model, truth_of(flags)
    if isinstance(told, BanditModel):
        return _flagged({"features": told.items, "rewards": told.prices, "truth": flags.theta})
    if any(jax.tree.leaves(told.unknown_rewards)):
        raise ValueError(
            "the noise, range and features of unknown rewards must be the same in every episode"
        )
    hidden = [truth.parameter]
    if truth is not flags:
        hidden += [truth.model.features, truth.model.offsets]
    parts = {
        "features": (told.features, told.offsets, told.block),
        "rewards": (told.payoffs, told.successors),
        "start": told.initial,
        "truth": (hidden, told.unknown_rewards and truth.model.payoffs),
    }
    return _flagged(parts)


def _flagged(parts: dict[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, own in parts.items() if any(jax.tree.leaves(own)))


def with_steady_bound(env: Any, first: Any) -> Any:
    """A bound that followed θ would tell of it, so the `first` model's stands while it holds."""
    if getattr(env, "parameter", None) is None:
        return env
    model = env.model
    steady = first.bound * (model.feature_scale / first.feature_scale)
    norm = jnp.linalg.norm(model.unpack(env.parameter), axis=-1).max() * model.feature_scale
    bound = jnp.where(norm <= steady * (1 + validation.ROUNDING), steady, model.bound)
    return env.replace(model=model.replace(bound=bound))


def require_one_episode(name: str, env: Any) -> None:
    if isinstance(env, Changing):
        raise ValueError(f"{name} changes itself; use mnljax.envs.in_episode to take one episode")
    if not isinstance(env, Env):
        raise ValueError(f"{name} is a {type(env).__name__}, and not an environment")
    if continues(env.model):
        raise ValueError(f"{name} has no resets, and only an episodic environment can change")
