"""What a policy is judged by. A criterion plans in the rewards of the model that it is handed."""

from collections.abc import Callable
from typing import Any, Protocol

from jax import Array


class Criterion(Protocol):
    def optimal_plan(self, model: Any, theta: Array) -> Any:
        """The best plan if a stored θ is true."""

    def value_and_gradient(self, model: Any, theta: Array) -> tuple[Array, Array]:
        """V*(θ) from the start in units of `reward_scale`, and its gradient for the best policy."""


class FiniteCriterion(Criterion, Protocol):
    """For finite states, where a rule gives the backup and the criterion does the rest."""

    continues: bool  # whether each episode is one step of a path that is never reset

    def solve(self, model: Any, backup: Callable, tables: Any, **options: Any) -> Any:
        """The Q-values that are optimal under this backup."""

    def evaluate(self, model: Any, tables: Any, payoffs: Array, policy: Array, *more: Any) -> Array:
        """A policy's value, were these its rewards."""

    def span(self, model: Any) -> int:
        """The most that a value can be, for rewards in [0, 1]."""

    def steps(self, model: Any) -> Any:
        """The value of a reward of 1 in every step."""
