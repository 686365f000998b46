"""A few environments, one after another."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.bandit import BanditEnv
from mnljax.envs.importers import frames
from mnljax.envs.protocols import Env
from mnljax.envs.varying import (
    Changing,
    common_fields,
    filled,
    picked,
    require_one_episode,
    with_steady_bound,
)
from mnljax.models import LogitModel
from mnljax.validation import is_traced

_SIZES = (
    "kind",
    "states",
    "actions",
    "horizon",
    "state_dim",
    "action_dim",
    "outcomes",
    "size",
    "shelf",
    "dim",
    "shared",
)


class Switching(Changing):
    stacks: list[Array]  # each varying leaf, with a first axis of environments
    at: Array  # the first episode of each but the first

    def leaves(self, key: Array, episode: Array) -> list[Array]:
        return self.solved_leaves(self.stacks, key, episode)

    def mapped(self, wrap: Callable[[Env], Env]) -> Env:
        own = ([x[number] for x in self.stacks] for number in range(len(self.at) + 1))
        return switching([wrap(filled(self.first, self.varying, x)) for x in own], self.at)

    def is_new(self, episode: Array) -> Array | bool:
        return super().is_new(episode) and (self.at == episode).any()

    def tables(self) -> list[Array]:
        def solved(leaves: list[Array]) -> list[Array]:
            return picked(filled(self.first, self.varying, leaves).dynamics(), self.solved)

        return jax.lax.map(solved, self.stacks)

    def solved_leaves(self, tables: list[Array], key: Array, episode: Array) -> list[Array]:
        number = (self.at <= episode).sum()
        return [jax.lax.dynamic_index_in_dim(x, number, keepdims=False) for x in tables]


def switching(envs: Sequence[Env], at: Sequence[int] | Array) -> Env:
    """The first of `envs`, then each of the others from its episode in `at` on.

    Episodes count from 1, so `at=[1001]` switches after 1,000. The environments must have the same
    sizes. Each is solved once, and regret is against the optimum of the one in force.
    """
    listed: list[Any] = list(envs) if isinstance(envs, Iterable) else []
    if not listed:
        raise ValueError("envs must be a list of environments, with at least one")
    for number, env in enumerate(listed):
        require_one_episode(f"envs[{number}]", env)
        _require_same_sizes(number, env.model, listed[0].model)
    times = _checked_times(at, len(listed))
    if isinstance(listed[0].model, LogitModel):
        listed = _in_one_frame(list(map(partial(_with_every_table, listed), listed)))
    if isinstance(listed[0], BanditEnv):
        listed = [env.stored_like(listed[0].model) for env in listed]
    listed = [with_steady_bound(env, listed[0].model) for env in listed]

    columns = _columns(listed)
    varying = tuple(number for number, column in enumerate(columns) if _differ(column))
    first = jax.tree.unflatten(jax.tree.structure(listed[0]), [column[0] for column in columns])
    if not varying:
        return first
    stacks = [jnp.stack(columns[number]) for number in varying]
    return Switching(**common_fields(first, varying, varying), stacks=stacks, at=times)


def _checked_times(at: Any, count: int) -> Array:
    times = validation.real_array("at", at)
    if times.ndim > 1 or times.size != count - 1:
        raise ValueError(
            f"at has {times.size} entries for {count} environments; "
            "give the first episode of each but the first"
        )
    times = times.ravel()
    fix = "is {:g}; use a whole number of at least 2, since the first environment has episode 1"
    validation.require("at", (times >= 2) & (times < 2**31) & (times % 1 == 0), times, fix)
    for number, (before, time) in enumerate(() if is_traced(times) else pairwise(times), 1):
        if time <= before:
            raise ValueError(
                f"at[{number}] is {time:g}, which is not after {before:g}; "
                "list the switches in increasing order"
            )
    return jnp.asarray(times.astype(np.int32))


def _require_same_sizes(number: int, model: Any, first: Any) -> None:
    namings = [x.basis.naming for x in (model, first) if isinstance(x, LogitModel)]
    for name in _SIZES:
        if name == "outcomes" and not is_traced(namings) and len(set(map(int, namings))) > 1:
            raise ValueError(
                f"envs[{number}] allows other transitions or actions than envs[0], so their θ have "
                "different shapes or meanings; build both with from_tabular(known_support=False)"
            )
        if (own := getattr(model, name, None)) != (wanted := getattr(first, name, None)):
            raise ValueError(
                f"envs[{number}] has {name} = {own}, and envs[0] {wanted}; "
                "environments must have the same shape to follow each other"
            )


def _with_every_table(envs: list[Any], env: Any) -> Any:
    """With rewards for its outcomes, if only 0, where another of the environments has them."""

    def models(env: Any) -> list[Any]:
        return jax.tree.leaves(env, is_leaf=lambda x: isinstance(x, LogitModel))

    def completed(own: Any, *others: Any) -> Any:
        if not isinstance(own, LogitModel):
            return own
        paid, labels = own.payoffs, next((x.labels for x in others if x.labels.states), own.labels)
        own.labels.require_same(labels, "envs")
        if paid.by_outcome is None and any(x.payoffs.by_outcome is not None for x in others):
            paid = paid.replace(by_outcome=jnp.zeros((own.outcomes, 1, paid.own.shape[1])))
        return own.replace(
            payoffs=paid.replace(true=all(x.payoffs.true for x in others)),
            changes=(),
            labels=labels,
        )

    if len({(type(x), len(models(x))) for x in envs}) > 1:
        raise _unlike()
    structure = jax.tree.structure(env, is_leaf=lambda x: isinstance(x, LogitModel))
    return jax.tree.unflatten(structure, map(completed, models(env), *map(models, envs)))


def _in_one_frame(envs: list[Any]) -> list[Any]:
    """Stored in the same coordinates: the first's if all have its features, or else pooled ones."""
    tables = [(x.model.features, x.model.offsets, x.model.basis) for x in envs]
    if _differ([env.model.basis.coordinates for env in envs]):
        envs = list(map(frames.as_one_block, envs))
    elif not any(map(_differ, zip(*map(jax.tree.leaves, tables), strict=True))):
        return envs
    elif not is_traced(tables):
        same = [frames.with_same_features(env, envs[0].model) for env in envs[1:]]
        if all(same):
            return [envs[0], *same]
    return list(map(frames.Frame.pooled([env.model for env in envs]).holding, envs))


def _columns(envs: list[Any]) -> list[list[Any]]:
    """Each leaf of them all, in one shape: a table may have stages in only some."""
    if len(set(map(jax.tree.structure, envs))) > 1:
        raise _unlike()
    try:
        return [
            list(own) if len({x.shape for x in own}) == 1 else list(jnp.broadcast_arrays(*own))
            for own in zip(*map(jax.tree.leaves, envs), strict=True)
        ]
    except ValueError:
        raise _unlike() from None


def _differ(column: Sequence[Any]) -> bool:
    first, *others = column
    return any(
        x is not first and (is_traced(x, first) or not np.array_equal(x, first)) for x in others
    )


def _unlike() -> ValueError:
    return ValueError(
        "envs are not built alike: all or none must have unknown rewards, a wrong model or an "
        "exponential family, each of the same shape"
    )
