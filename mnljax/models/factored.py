"""What a learner knows about a factored MDP."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax.backend.axes import dot, sample, take, total
from mnljax.models.columns import Log, Rows
from mnljax.models.logit import LogitModel
from mnljax.models.transitions import cell


class Structure(NamedTuple):
    """Which factor depends on what. States count through the factors' values, the last fastest."""

    sizes: tuple[int, ...]  # how many values each factor has
    parents: tuple[tuple[int, ...], ...]
    local_actions: tuple[tuple[int, ...], ...]  # [F][A], what each action is to each factor

    def table_shape(self, factor: int) -> tuple[int, ...]:
        """The axes of a factor's own pairs: its parents' values, then its local actions."""
        parents = (self.sizes[parent] for parent in self.parents[factor])
        return *parents, max(self.local_actions[factor]) + 1

    def starts(self) -> np.ndarray:
        """[F + 1], where each factor's pairs begin among those of all factors."""
        return np.cumsum([0, *(math.prod(self.table_shape(i)) for i in range(len(self.sizes)))])

    def strides(self) -> list[int]:
        return [math.prod(self.sizes[i + 1 :]) for i in range(len(self.sizes))]

    def elimination(self) -> dict[int, int]:
        """The factors in a greedy order for summing out, with the size of each partial sum."""
        left, known, order = set(range(len(self.sizes))), set[int](), {}
        while left:
            sizes = {
                i: math.prod(self.sizes[j] for j in [*left - {i}, *known.union(self.parents[i])])
                for i in sorted(left)
            }
            best = min(sizes, key=sizes.__getitem__)
            order[best] = sizes[best] * len(self.local_actions[0])
            left.remove(best)
            known.update(self.parents[best])
        return order


class FactoredModel(LogitModel):
    """Each factor of the state moves on its own, given its parents' values and its local action.

    The N of `features`, `offsets`, `block` and the counts is the number of the factors' own pairs,
    so learning never touches the joint states. Only `rewards`, `initial` and plans do.
    """

    structure: Structure = struct.field(pytree_node=False)

    kind: ClassVar = "factored"

    @property
    def factors(self) -> int:
        return len(self.structure.sizes)

    @property
    def stage_size(self) -> int:
        return 2 * max(*self.structure.elimination().values(), self.states * self.actions)

    def chosen(self, outcome: Array) -> Array:
        sizes, strides = self.structure.sizes, self.structure.strides()
        return outcome // _by_factor(strides, outcome) % _by_factor(sizes, outcome)

    def choices(self, state: Array, action: Array) -> Array:
        structure = self.structure
        weights = np.zeros((self.factors, self.factors), int)  # [parent, child]
        for child, parents in enumerate(structure.parents):
            shape = structure.table_shape(child)
            weights[parents, child] = [math.prod(shape[i + 1 :]) for i in range(len(parents))]
        first = structure.starts()[:-1, None] + np.array(structure.local_actions)
        by_parents = dot(_by_factor(weights, state), self.chosen(state)[:, None])
        return jnp.asarray(first)[:, action] + by_parents

    def step(self, stage: Any, state: Array, action: Array, draws: Array) -> tuple[Array, Array]:
        probabilities = take(stage[0][:, :, None], self.choices(state, action), 1)
        following = total(
            sample(probabilities, draws) * _by_factor(self.structure.strides(), state)
        )
        return following, following

    def expected(self, probabilities: Array, values: Array) -> Array:
        means = self.partial_sums(self.factor_tables(probabilities), values)[-1][0]
        batch = means.shape[self.factors + 1 :]
        shape = *self.structure.sizes, self.actions, *batch
        return jnp.broadcast_to(means, shape).reshape(-1, *batch)

    def with_outcomes(self, log: Log) -> Rows:
        log = log.indexed(outcomes=self.states)
        rows = log.rows
        following = rows.next_states if rows.outcomes is None else rows.outcomes
        offsets = cell(self.offsets, 0, np.asarray(self.choices(rows.states, rows.actions)))
        fell = np.take_along_axis(offsets, np.asarray(self.chosen(following))[None], 0)[0]
        agree = True if rows.next_states is None else rows.next_states == following
        log.require_possible((fell > -np.inf).all(axis=0) & agree)
        return rows._replace(outcomes=following, next_states=following)

    @jax.jit
    def reached(self) -> Array:
        """[H, S], the states that some policy can be in at each stage."""
        possible = self.mask[:, 0].astype(float)
        spread = jax.vjp(lambda values: self.expected(possible, values), 0 * self.initial)[1]

        def step(states: Array, allowed: Array) -> tuple[Array, Array]:
            return spread((jnp.repeat(states, self.actions) & allowed).astype(float))[0] > 0, states

        return self.scan_stages(step, self.initial > 0, self.payoffs.own > -jnp.inf)[1]

    def partial_sums(self, tables: list[Array], values: Array) -> list[Array]:
        """[S] values, then their mean over one more factor at a time: far below S² work in all.

        The axes are the next values still to sum, each factor's present value, and the action.
        """
        sizes, order, batch = self.structure.sizes, self.structure.elimination(), values.shape[1:]
        values = jnp.moveaxis(values.reshape(*sizes, *batch), list(order), range(self.factors))
        sums = [values.reshape(-1, *(1,) * (self.factors + 1), *batch)]
        for factor in order:
            by_value = sums[-1].reshape(sizes[factor], -1, *sums[-1].shape[1:])
            sums.append(dot(tables[factor][:, None], by_value))
        return sums

    def factor_tables(self, probabilities: Array) -> list[Array]:
        return [self._factor_table(probabilities, factor) for factor in range(self.factors)]

    def _factor_table(self, probabilities: Array, factor: int) -> Array:
        """[next value, each factor's value, action], with length 1 for those that are no parent."""
        structure = self.structure
        parents, (start, stop) = structure.parents[factor], structure.starts()[factor : factor + 2]
        own = probabilities[: structure.sizes[factor], start:stop]
        own = own.reshape(len(own), *structure.table_shape(factor), *own.shape[2:])
        own = jnp.take(
            own, np.array(structure.local_actions[factor]), len(parents) + 1, mode="clip"
        )
        own = jnp.moveaxis(own, (1 + np.argsort(parents)).tolist(), range(1, len(parents) + 1))
        return jnp.expand_dims(own, [1 + i for i in range(self.factors) if i not in parents])


def _by_factor(constants: Any, like: Array) -> Array:
    """Constants with a first axis of factors, ready to broadcast against a batch of states."""
    return jnp.asarray(constants).reshape(*np.shape(constants), *(1,) * jnp.ndim(like))
