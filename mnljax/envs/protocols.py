"""What runs and sweeps need of an environment. Any pytree that has it will do."""

from typing import Any, Protocol, runtime_checkable

from jax import Array

from mnljax.models import Trajectory


class Dynamics(Protocol):
    """The truth, with whatever can be worked out once for all episodes.

    One that changes also has `in_episode(key, episode)`, which gives each episode's own. The key
    is the run's, and episodes count from 1.
    """

    @property
    def model(self) -> Any:
        """What the learner is told."""

    @property
    def optimal_value(self) -> Array:
        """V*."""

    def rollout(self, key: Array, policy: Any) -> Trajectory:
        """One episode."""

    def value(self, policy: Any) -> Array:
        """A policy's expected return."""

    def regret(self, policy: Any) -> Array:
        """V* less that value."""


@runtime_checkable
class Env(Protocol):
    """A model for the learner, and the truth behind it."""

    @property
    def model(self) -> Any:
        """What the learner is told."""

    @property
    def bound(self) -> Array:
        """The B that learners are told, in the user's units."""

    def dynamics(self) -> Dynamics:
        """Called once for a run, in float64 unless the environment is traced."""

    def checked_policy(self, policy: Any) -> Any:
        """A user's policy in the form that the dynamics take, or a `ValueError`."""


def in_episode(env: Any, key: Array, episode: Any) -> Any:
    """The environment that the run with this key meets in this episode, counted from 1."""
    return env.in_episode(key, episode) if hasattr(env, "in_episode") else env


def is_new(dynamics: Any, episode: Array) -> Array | bool:
    """Whether the learner's model may differ from the episode before."""
    if hasattr(dynamics, "is_new"):
        return dynamics.is_new(episode)
    return hasattr(dynamics, "in_episode")


def reads_key(dynamics: Any) -> bool:
    return getattr(dynamics, "reads_key", hasattr(dynamics, "in_episode"))
