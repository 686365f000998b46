"""Every transition so far, for a likelihood whose features change from episode to episode."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import LONGEST_UNROLLED, dot, positions, sum_to
from mnljax.backend.loops import sum_of_first
from mnljax.backend.matrices import matvec
from mnljax.kernels import likelihood
from mnljax.kernels.counts import block_sums, per_pair
from mnljax.kernels.omd import Curvature, Observation
from mnljax.pytree import Node
from mnljax.validation import is_traced

GROUP = 32  # episodes that are read at a time
_FIRST_GROUPS = 32


class Moments(NamedTuple):
    """Of the negative log-likelihood, up to a constant, for each block and stage of θ."""

    loss: Array  # [G, T, ...]
    gradient: Array  # [b, G, T, ...]
    hessian: Array  # [b, b, G, T, ...]


class Rows(Node):
    """A store of fixed size, read only as far as it is filled. A blank row has no features."""

    groups: Observation  # each field is [groups, ..., H, GROUP]
    filled: Array  # how many episodes have been added

    @classmethod
    def for_episodes_like(cls, seen: Any) -> Self:
        def blank(x: Any) -> Array:
            return jnp.zeros((_FIRST_GROUPS, *x.shape, GROUP), x.dtype)

        return cls(jax.tree.map(blank, seen), jnp.int32(0))

    @property
    def room(self) -> int:
        return len(self.groups.block) * GROUP

    def added(self, seen: Observation) -> Self:
        group, place = jnp.divmod(self.filled, GROUP)

        def put(table: Array, row: Array) -> Array:
            return table.at[group, ..., place].set(row, mode="drop")

        return self.replace(groups=jax.tree.map(put, self.groups, seen), filled=self.filled + 1)

    def resized(self, episodes: int) -> Self:
        count = math.ceil(episodes / GROUP)

        def fitted(table: Any) -> Any:
            more = [(0, max(count - len(table), 0))] + [(0, 0)] * (table.ndim - 1)
            return table if len(table) == count else jnp.pad(table[:count], more)

        return self.replace(groups=jax.tree.map(fitted, self.groups))

    def over(self, term: Callable[[Observation], Any]) -> Any:
        """The sum of a term over the groups that hold data."""
        count = jnp.minimum(-(-self.filled // GROUP), len(self.groups.block))
        return sum_of_first(count, term, self.groups)

    def moments(self, theta: Array) -> Moments:
        """At a [b, G, T] θ, which may have batch axes."""

        def of_group(seen: Observation) -> Moments:
            seen = jax.tree.map(lambda x: jnp.expand_dims(x, range(-theta.ndim + 3, 0)), seen)
            local = _two_outcomes if len(seen.features) == 2 else _any_outcomes
            losses, gradients, curvature = local(seen, per_pair(theta, seen.block))
            return Moments(
                summed(losses[None], seen.block, theta)[0],
                summed(gradients, seen.block, theta),
                summed_matrices(curvature, seen.block, theta),
            )

        return self.over(of_group)


def summed(table: Array, block: Array, theta: Array) -> Array:
    """[n, G, T, ...], from an [n, H, rows, ...] table, over the rows of each block of θ."""
    if theta.shape[1] > 1:
        return block_sums(jnp.ones_like(table[:1]), table[None], block, theta.shape)
    return sum_to((len(table), theta.shape[2], 1, *table.shape[3:]), table).swapaxes(1, 2)


def summed_matrices(curvature: Curvature, block: Array, theta: Array) -> Array:
    size, (weights, vectors) = len(theta), curvature
    scaled = weights[:, None] * vectors
    if size > LONGEST_UNROLLED and theta.shape[1:3] == (1, 1):
        matrix = jnp.einsum("uitn...,ujtn...->ij...", scaled, vectors, precision="highest")
        return matrix[:, :, None, None]
    if theta.shape[1:3] == (1, 1):  # one sum, so that no row's matrix is stored
        left, right = (
            jnp.moveaxis(x, 1, 3).reshape(-1, size, *x.shape[4:]) for x in (scaled, vectors)
        )
        matrix = sum_to((1, size, size, *left.shape[2:]), left[:, :, None], right[:, None])[0]
        return matrix[:, :, None, None]
    matrices = curvature.matrix
    flat = summed(matrices.reshape(size * size, *matrices.shape[2:]), block, theta)
    return flat.reshape(size, size, *flat.shape[1:])


def _any_outcomes(seen: Observation, theta: Array) -> tuple[Array, Array, Curvature]:
    log_p = likelihood.log_softmax(theta, seen.features, seen.offsets)
    p = likelihood.softmax(theta, seen.features, seen.offsets)
    happened = positions(len(p), p.ndim - 1) == seen.outcome
    centred = likelihood.centred(p, seen.features)
    loss = -dot(happened, jnp.where(happened, log_p, 0))
    return loss, -likelihood.mean_feature(happened, centred), Curvature(p, centred)


def _two_outcomes(seen: Observation, theta: Array) -> tuple[Array, Array, Curvature]:
    """The same in a third of the work, from the logit of what did not happen."""
    sign = 1 - 2 * seen.outcome.astype(theta.dtype)
    against = sign * (seen.features[1] - seen.features[0])
    logit = matvec(against[None], theta)[0] + sign * (seen.offsets[1] - seen.offsets[0])
    odds = jnp.exp(-jnp.abs(logit))
    likelier = 1 / (1 + odds)
    chance = jnp.where(logit > 0, 1, odds) * likelier
    curvature = Curvature((odds * likelier**2)[None], against[None])
    return jnp.maximum(logit, 0) + jnp.log(1 + odds), chance * against, curvature


def stores(state: object) -> list[Rows]:
    return [x for x in jax.tree.leaves(state, is_leaf=_is_store) if _is_store(x)]


def with_room[S](state: S, episodes: int) -> S:
    """An agent's state, with room for this many more episodes if it keeps them all.

    `run`, `sweep`, `replay` and `update` make room by themselves. Inside `jit`, `update` cannot.
    """

    def roomy(rows: Rows) -> Rows:
        if is_traced(rows.filled):
            return rows.resized(rows.room + episodes)
        needed = int(rows.filled) + episodes
        return rows if needed <= rows.room else rows.resized(1 << (needed - 1).bit_length())

    return _each_store(roomy, state)


def with_room_of[S](state: S, like: object) -> S:
    """With stores as large as those of another state of the same agent."""
    sizes = iter(stores(like))
    return _each_store(lambda rows: rows.resized(next(sizes, rows).room), state)


def _each_store[S](change: Callable[[Rows], Rows], state: S) -> S:
    return jax.tree.map(lambda x: change(x) if _is_store(x) else x, state, is_leaf=_is_store)


def _is_store(part: object) -> bool:
    return isinstance(part, Rows)
