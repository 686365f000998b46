"""The criterion of an MDP with no resets, and its planner: relative value iteration.

With a backup that takes the best of a set of models, that is extended value iteration.
"""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import dot, extremes, largest
from mnljax.models import LogitModel
from mnljax.planning.backward import Backup, Solution, successor_values
from mnljax.planning.plan import Plan
from mnljax.pytree import Node, Scalar
from mnljax.solvers.relative import Sweep, iterate

_SEARCHES = 2
_MOST_SWEEPS, _MOST_BOUNDING_SWEEPS, _SWEEPS_A_STATE = 10_000, 200, 10


class SteadySolution(Solution):
    """Under the average reward, Q is relative: at the first state, its best is the gain."""

    values: Array = struct.field(kw_only=True)  # [S], as the backup saw them
    upper_bound: Array = struct.field(kw_only=True)
    converged: Array = struct.field(kw_only=True)

    def plan(self, model: LogitModel, resolution: Any = None) -> Plan:
        return super().plan(model, resolution).replace(converged=self.converged)

    def following_values(self, model: LogitModel) -> Array:
        return self.values[None]

    def most(self, model: LogitModel) -> Array:
        return self.upper_bound


class LongRun(Node):
    """The average reward of a step, or the discounted sum of all rewards."""

    leak: Array | None  # 1 less the discount, which keeps more digits; None for the average
    reached: Any  # [S], the states that some policy can get to
    start: Array | None = None  # [1, S, A], the Q-values to start from, in the user's units
    tolerance: Array | None = None  # on the span of a sweep's changes, in units of `reward_scale`

    continues = True

    @property
    def discount(self) -> Scalar:
        return 1.0 if self.leak is None else 1 - self.leak

    def span(self, model: LogitModel) -> int:
        return 1

    def steps(self, model: LogitModel) -> Scalar:
        return 1.0 if self.leak is None else 1 / self.leak

    def warmed(self, start: Array, tolerance: Array) -> Self:
        return self.replace(start=start, tolerance=tolerance)

    def solve(
        self,
        model: LogitModel,
        backup: Backup,
        tables: Any,
        *,
        prepare: Callable[[Any], Any] | None = None,
        with_level: bool = False,
        **_: Any,
    ) -> SteadySolution:
        """As `backward_induction`, but values are always relative, and none is clipped."""
        rewards, own, paid = _only_stage(
            (model.payoffs.own / model.reward_scale, tables, model.outcome_rewards)
        )
        own, level = prepare(own) if prepare else own, [jnp.zeros(1)] * with_level

        def swept(values: Array) -> Sweep:
            result = backup(own, self._following(model, values, paid), *level)
            to_go, details = result if isinstance(result, tuple) else (result, None)
            q = rewards + to_go
            return Sweep(values, largest(model.by_action(q)) - values, q, details)

        last, converged = self._iterated(model, swept, _MOST_SWEEPS)
        gain = sum(extremes(last.change, model.payoffs.safe)) / 2
        later = (self.steps(model) - 1) * (gain + model.payoffs.anchor / model.reward_scale)
        return SteadySolution(
            last.q[None],
            jax.tree.map(lambda x: x[None], last.details),
            None,
            later - model.payoffs.units.origin / model.reward_scale,
            later,
            values=self.discount * last.values,
            upper_bound=self._bounds(model, last)[1],
            converged=converged,
        )

    def solve_mixed(
        self, model: LogitModel, backup: Backup, tables: Any, probabilities: Array
    ) -> SteadySolution:
        """`solve` for an optimistic backup that is not monotone, and so may never settle.

        Each pair moves as much of its probability to its best outcome as gives the backup's answer
        at the last values. That share is held through a search, and worked out anew for another.
        """
        own, p, exists, paid = _only_stage(
            (tables, probabilities, model.mask, model.outcome_rewards)
        )

        def searched(last: Self) -> SteadySolution:
            values = self._following(model, last._first_values(model), paid)
            raised, details = backup(own, values)
            mean, best = dot(p, values), extremes(values, exists)[1]
            share = jnp.clip((raised - mean) / jnp.where(best > mean, best - mean, 1), 0, 1)

            def mixed(_: None, values: Array) -> Array:
                return (1 - share) * dot(p, values) + share * extremes(values, exists)[1]

            found = last.solve(model, mixed, None)
            return found.replace(details=jax.tree.map(lambda x: x[None], details))

        def again(_: int, carry: tuple[Array, Any]) -> tuple[Array, SteadySolution]:
            found = searched(self.replace(start=carry[0]))
            return (found.unclipped * model.reward_scale).reshape(carry[0].shape), found

        start = jnp.zeros(model.available.shape) if self.start is None else self.start
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(searched, self))
        return jax.lax.fori_loop(0, _SEARCHES, again, (start, blank))[1]

    def evaluate(
        self,
        model: LogitModel,
        tables: Any,
        payoffs: Array,
        policy: Array,
        outcome_payoffs: Array | None = None,
        backup: Backup | None = None,
    ) -> Array:
        """At most the policy's value, and close to it if that is the same from every state."""
        own, payoffs, policy, paid = _only_stage((tables, payoffs, policy, outcome_payoffs))

        def swept(values: Array) -> Sweep:
            q = payoffs + (backup or model.expected)(own, self._following(model, values, paid))
            mean = dot(model.by_action(policy), model.by_action(jnp.where(policy == 0, 0, q)))
            return Sweep(values, mean - values, q, None)

        return self._bounds(model, self._iterated(model, swept, _MOST_BOUNDING_SWEEPS)[0])[0]

    def optimal_plan(self, model: LogitModel, theta: Array) -> Plan:
        return self.solve(model, model.expected, model.probabilities(theta)).plan(model)

    def value_and_gradient(self, model: LogitModel, theta: Array) -> NoReturn:
        raise ValueError("this planner has no gradient; differentiate mnljax.optimal_value instead")

    def _first_values(self, model: LogitModel) -> Array:
        if self.start is None:
            return 0 * model.initial
        values = largest(self.start[0].T) / model.reward_scale
        return values - dot(model.initial, values)

    def _following(self, model: LogitModel, values: Array, paid: Array | None) -> Array:
        return successor_values(self.discount * values, _only_stage(model.successors), paid)

    def _iterated(
        self, model: LogitModel, swept: Callable[[Array], Sweep], most: int
    ) -> tuple[Sweep, Array]:
        start = self._first_values(model)
        tolerance = 0 if self.tolerance is None else self.tolerance
        most += _SWEEPS_A_STATE * model.states
        return iterate(swept, start, model.initial, model.payoffs.safe, tolerance, most)

    def _bounds(self, model: LogitModel, sweep: Sweep) -> tuple[Array, Array]:
        """On the value from the first state. They hold after any sweep (Odoni; MacQueen)."""
        (low, high), rounding = extremes(sweep.change, self.reached), sweep.rounding(self.reached)
        return (low - rounding) * self.steps(model), (high + rounding) * self.steps(model)


def _only_stage(tables: Any) -> Any:
    return jax.tree.map(lambda x: x[..., 0, :], tables)
