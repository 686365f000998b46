"""What a learner observes."""

from jax import Array

from mnljax.pytree import Node


class Trajectory(Node):
    """One episode. Continuous states and actions have a second axis, of their coordinates."""

    states: Array  # [H + 1]
    actions: Array  # [H]
    outcomes: Array  # [H], the index of the outcome that occurred, or else the next state
    rewards: Array  # [H], in the user's units
