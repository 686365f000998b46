"""A bandit with its true parameter: sampling and exact values."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.backend.axes import dot, largest, positions, sample, take
from mnljax.envs.norms import checked_bound
from mnljax.kernels import shelves
from mnljax.kernels.linalg import safe_sqrt
from mnljax.models.bandit import BanditModel, Round, direction
from mnljax.models.rounds import checked_choices
from mnljax.precision import on_device
from mnljax.pytree import Node


class BanditDynamics(Node):
    """A policy is one choice, as `BanditModel` describes."""

    model: BanditModel
    theta: Array
    utilities: Array | None
    optimal_value: Array
    parameter: Array

    def value(self, policy: Array) -> Array:
        """NaN for what is no choice, so that the run is marked as failed."""
        earned = shelves.revenue(self._utilities(policy), self._prices(policy))
        return jnp.where(self._is_choice(policy), earned, jnp.nan)

    def regret(self, policy: Array) -> Array:
        gap = self.optimal_value - self.value(policy)
        return jnp.where(gap <= 4 * jnp.finfo(gap.dtype).eps * self.optimal_value, 0, gap)

    def rollout(self, key: Array, policy: Array) -> Round:
        chances = shelves.purchases(self._utilities(policy))
        outcome = sample(chances, jax.random.uniform(key)).astype(jnp.int32)
        paid = take(jnp.pad(self._prices(policy), (1, 0)), outcome)
        if self.model.prices is not None:
            outcome = take(jnp.pad(policy, (1, 0), constant_values=shelves.EMPTY), outcome)
        return Round(None, policy, outcome, paid, shown=self.model.shown(policy))

    def optimism(self, q: Array) -> dict[str, Array]:
        """Of a plan's utilities, for the record."""
        rounding = 8 * jnp.finfo(q.dtype).eps
        if self.utilities is None:
            return {"optimistic": jax.nn.sigmoid(q[0]) >= self.optimal_value - rounding}
        return {
            "optimistic": self.model.best(q)[1] >= self.optimal_value * (1 - rounding),
            "optimistic_share": (q >= self.utilities - rounding * abs(q)).mean(),
        }

    def _utilities(self, policy: Array) -> Array:
        if self.utilities is None:
            return dot(policy, self.theta)[None]
        return shelves.on_shelf(self.utilities, policy.reshape(-1), -jnp.inf)

    def _prices(self, policy: Array) -> Array:
        prices = self.model.prices
        return (
            jnp.ones(1, self.theta.dtype) if prices is None else shelves.on_shelf(prices, policy, 0)
        )

    def _is_choice(self, policy: Array) -> Array:
        model = self.model
        if model.items is None:
            return dot(policy, policy) <= 1 + 2 * validation.ROUNDING
        if model.prices is None:
            return (policy >= 0) & (policy < model.size)
        later = positions(len(policy), 1) < positions(len(policy))
        twice = largest(later & (policy[:, None] == policy)) & (policy != shelves.EMPTY)
        return ~largest(twice | (policy < shelves.EMPTY) | (policy >= model.size))


class BanditEnv(Node):
    """A logistic or an assortment bandit."""

    model: BanditModel
    theta: Array  # [d], in the user's units
    utilities: Array | None  # [N], from the items before they were rounded

    @property
    def bound(self) -> Array:
        return self.model.bound / self.model.feature_scale

    @property
    def parameter(self) -> Array:
        return self.model.pack(self.theta)

    def with_theta(self, theta: Any, bound: Any = None) -> Self:
        """The same model with another true θ. `bound` has the default that it has everywhere."""
        theta = validation.shaped("theta", theta, self.theta.shape)
        model = self.model.replace(bound=checked_bound(bound, theta) * self.model.feature_scale)
        items = None if model.items is None else validation.real_array("items", model.items).T
        return self.of(model, theta, items)

    @classmethod
    def of(cls, model: BanditModel, theta: Any, items: Any) -> Self:
        if items is None:
            return cls(model, on_device(theta), None)
        exact = not validation.is_traced(items, theta)
        utilities = (
            np.matvec(items, theta)
            if exact
            else dot(jnp.asarray(items).T, jnp.asarray(theta)[:, None])
        )
        return cls(model, *on_device((theta, utilities)))

    def stored_like(self, other: BanditModel) -> Self:
        """In another model's coordinates, so that a state means the same in both."""
        frame = {name: getattr(other, name) for name in ("basis", "spread", "feature_scale")}
        bound = self.model.bound * (other.feature_scale / self.model.feature_scale)
        return self.replace(model=self.model.replace(**frame, bound=bound))

    def dynamics(self) -> BanditDynamics:
        if self.utilities is None:
            best = jax.nn.sigmoid(safe_sqrt(dot(self.theta, self.theta)))
        else:
            best = self.model.best(self.utilities)[1]
        if self.model.prices is not None:  # a function's later draws cannot be refused
            best = jnp.where(largest(-self.model.prices) > 0, jnp.nan, best)
        return BanditDynamics(self.model, self.theta, self.utilities, best, self.parameter)

    def optimal_policy(self, resolution: Any) -> Array:
        return (
            direction(self.theta) if self.utilities is None else self.model.best(self.utilities)[0]
        )

    def checked_policy(self, policy: Any) -> Any:
        return checked_choices(self.model, "policy", policy, 0, self.model.size)
