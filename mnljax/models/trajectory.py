"""What a learner observes."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from mnljax.pytree import Node


def takes_pieces(update: Callable) -> Callable:
    """Mark an `update` that follows `trajectory.observed`, and so may be given any log.

    The mark is on the method and not its class, so that an override does not inherit it.
    """
    update.takes_pieces = True  # type: ignore[attr-defined]
    return update


class Trajectory(Node):
    """One episode, or with a first axis a batch of them.

    Continuous states and actions have a last axis, of their coordinates. Outside `jit`, the agents'
    `update` checks a trajectory against the model, fills in what is left out, and accepts one that
    ended early.
    """

    states: Any  # [H + 1]
    actions: Any  # [H]
    outcomes: Any = None  # [H], the index of the outcome that occurred, or else the next state
    rewards: Any = None  # [H], in the user's units
    # Only if it was pieced together, from steps that need not connect:
    observed: Any = None  # [H], true for the steps that are data
    next_states: Any = None  # [H]

    def where_observed(self, steps: Array) -> Array:
        """A [..., H] array, with 0 at the steps that are no data."""
        return steps if self.observed is None else jnp.where(self.observed, steps, 0)
