"""The rewards of a model with finite states, and the units in which a planner reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.axes import choose
from mnljax.models.unknown_rewards import UnknownRewards
from mnljax.pytree import Node

# Beyond this many units, a penalty is as bad as any other, and its square would overflow.
_MOST_UNITS = 1e15


class Units(NamedTuple):
    """The rewards that count as 0 and 1 are `origin` and `origin + scale`, above the anchor."""

    origin: Array  # [T, 1]
    scale: Array
    span: Array  # of the rewards that set these units, as the user writes them
    penalised: Array  # whether some rewards lie under the origin


class Payoffs(Node):
    """Tables are in the user's units, less an `anchor`, so that a shift costs them no digits."""

    own: Array  # [T, N], −∞ for a forbidden action
    by_outcome: Array | None  # [U, T, N], paid on top
    anchor: Array  # [T, 1]
    units: Units  # the papers', unless an agent has chosen others
    standard: Units  # those in which the sensible rewards fill [0, 1]
    safe: Array  # [S], the states that can be reached, and from which no ruin need follow
    # With this, `own` tells only which actions are allowed, until an agent puts its guess there.
    unknown: UnknownRewards | None = None
    least: Array | None = None  # [T, N], a lower bound, where `own` is an agent's upper one
    true: bool = struct.field(pytree_node=False, default=True)  # false in a model that has others

    def in_units(self, standard: Any) -> Self:
        """As an agent plans with them: in `standard` units if that is true, or else the papers'."""
        units = choose(standard, self.standard, self.units)
        most = _MOST_UNITS * units.scale

        def limited(table: Array) -> Array:
            return jnp.where(jnp.isinf(table), table, jnp.clip(table, -most, most))

        by_outcome = None if self.by_outcome is None else limited(self.by_outcome)
        return self.replace(own=limited(self.own), by_outcome=by_outcome, units=units)

    def in_user_units(self) -> Self:
        units = self.units._replace(origin=0 * self.units.origin, scale=0 * self.units.scale + 1)
        return self.replace(units=units)

    def earned(self, look_up: Callable[[Any], Any], outcomes: Any) -> Any:
        """What some steps pay the user. `look_up` reads a table at those steps."""
        paid = look_up(self.own)
        if self.by_outcome is not None:
            each = look_up(self.by_outcome)
            xp = each.__array_namespace__()
            paid = paid + xp.take_along_axis(each, outcomes[None], axis=0)[0]
        return paid + look_up(self.anchor)
