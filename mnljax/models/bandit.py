"""What a learner knows about a logistic or an assortment bandit. An episode is one round."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.backend.axes import dot, first_largest, positions, total
from mnljax.backend.lanes import over_last_axis
from mnljax.backend.matrices import matmul, matvec, row_products, transposed
from mnljax.kernels import shelves
from mnljax.kernels.linalg import safe_sqrt, squared_norm
from mnljax.kernels.omd import Observation
from mnljax.models.basis import Basis
from mnljax.models.coordinates import Coordinates
from mnljax.models.trajectory import Trajectory
from mnljax.precision import on_device
from mnljax.pytree import Node


class Round(Trajectory):
    """A bandit's trajectory, which carries the features of what was chosen."""

    shown: Any = None  # [K, d], in the user's units; 0 for an empty place


class BanditModel(Node, Coordinates):
    """A logistic bandit's arm is an item of price 1, on a shelf with one place.

    A choice is an arm's index, a vector of the unit ball, or a shelf: K indices, with −1 for an
    empty place. An outcome is 1 or 0 for an arm, and for a shelf the item bought or −1.
    """

    items: Any  # [d, N] in the user's units; None for the unit ball
    prices: Array | None  # [N]; None in a logistic bandit
    basis: Basis
    spread: Array  # [d, d, 1], the precision of θ under which a typical utility has variance 4
    bound: Array  # the papers' S: the user's, times `feature_scale`
    feature_scale: Array
    initial: Array  # [1], since there is one state
    shelf: int = struct.field(pytree_node=False)  # K
    changes: tuple[str, ...] = struct.field(pytree_node=False, default=())

    horizon: ClassVar = 1
    shared: ClassVar = True  # type: ignore[misc]
    unknown_rewards: ClassVar = None
    signature: ClassVar = np.zeros((2, 0))  # no state relies on which items there are

    @property
    def kind(self) -> str:
        return "a logistic bandit" if self.prices is None else "an assortment bandit"

    @property
    def size(self) -> int:
        """N, or 1 for the ball."""
        return 1 if self.items is None else self.items.shape[1]

    @property
    def parameter_shape(self) -> tuple[int, int, int]:
        return self.dim, 1, 1

    @property
    def outcomes(self) -> int:
        return self.shelf + 1

    @property
    def most_outcomes(self) -> Array:
        """The papers' K."""
        return jnp.asarray(self.shelf, float)

    @property
    def stage_size(self) -> int:
        return self.size * (2 + self.dim // 2)

    @property
    def run_size(self) -> int:
        return self.size * (4 * self.dim + 12) + self.dim * (12 * self.dim + 8 * self.shelf)

    @property
    def axes(self) -> Array:
        """[d, d], from a stored θ to the user's."""
        return self.basis.axes[:, :, 0]

    def facts(self) -> dict[str, Any]:
        sizes = {} if self.items is None else {"actions": self.size, "shelf": self.shelf}
        return sizes | {"dim": self.dim, "horizon": 1, "feature_scale": self.feature_scale}

    def plan_inputs(self) -> Array:
        """No agent stores a plan, so it hardly matters."""
        return self.bound

    def in_units(self, standard: Any = True) -> Self:
        return self

    def centred(self, evenly: Any) -> Self:
        return self

    def with_items(self, items: Any, prices: Any = None) -> Self:
        """The same model with this round's [N, d] arms or items, and any new [N] prices."""
        if self.items is None or (prices is not None and self.prices is None):
            raise ValueError("only finitely many arms can be replaced, and arms have no prices")
        items = checked_items("items", items, self.dim)
        if self.prices is not None:
            prices = checked_prices(self.prices if prices is None else prices, len(items))
        return self.replace(**on_device({"items": items.T, "prices": prices}))

    def stored(self, features: Array) -> Array:
        """[d, n] features in the user's units, in stored coordinates."""
        return matmul(transposed(self.axes), features)

    def utilities(self, theta: Array) -> Array:
        """[N], under a stored [d] θ."""
        return dot(matvec(self.axes, theta)[:, None], self.items)

    def widths(self, whitener: Array) -> Array:
        """[N], each item's norm in M⁻¹, given the [d, d] whitener of a stored M."""
        # Fixed items are turned once. For fresh ones it is cheaper to turn the whitener.
        fixed = "features" not in self.changes
        items = self.stored(self.items) if fixed else self.items
        matrix = whitener if fixed else matmul(whitener, transposed(self.axes))

        def width(matrix: Array, item: Array) -> Array:
            return safe_sqrt(squared_norm(row_products(matrix, item[None], fixed)))[0]

        return over_last_axis(width)(matrix[..., None], items)

    def best(self, utilities: Array) -> tuple[Array, Array]:
        """The choice that earns most under [N] utilities, and that mean. NaN gives no choice."""
        if self.prices is None:
            most, arm = first_largest(utilities)
            return arm, jax.nn.sigmoid(most)
        shelf, earned = shelves.best_shelf(utilities, self.prices, min(self.shelf, self.size))
        shelf = jnp.pad(shelf, (0, self.shelf - len(shelf)), constant_values=shelves.EMPTY)
        return jnp.where(jnp.isnan(earned), self.size, shelf), earned

    def any_choice(self, key: Array) -> Array:
        """Drawn evenly. A shelf is full."""
        if self.items is None:
            return direction(jax.random.normal(key, (self.dim,)))
        if self.prices is None:
            return jax.random.randint(key, (), 0, self.size, jnp.int32)
        chosen = jax.lax.top_k(jax.random.uniform(key, (self.size,)), min(self.shelf, self.size))[1]
        return jnp.pad(chosen, (0, self.shelf - len(chosen)), constant_values=shelves.EMPTY)

    def shown(self, choice: Array) -> Array:
        """[K, d], the features of a choice."""
        if self.items is None:
            return choice[None]
        return shelves.on_shelf(self.items, choice.reshape(-1), 0).T

    def observe(self, played: Any) -> Observation:
        """The round as one stage's transition, whose outcome 0 is to leave or to fail."""
        features = self.stored(played.shown.T).T
        features = jnp.concatenate([jnp.zeros_like(features[:1]), features])[..., None]
        outcome, offsets = played.outcomes, jnp.zeros(self.shelf + 1)
        if self.prices is not None:
            there = played.actions != shelves.EMPTY
            outcome = total(
                jnp.where(there & (played.actions == outcome), positions(self.shelf) + 1, 0)
            )
            offsets = jnp.concatenate([offsets[:1], jnp.where(there, 0, -jnp.inf)])
        return Observation(
            jnp.zeros(1, jnp.int32), features, offsets[:, None], jnp.int32(outcome)[None]
        )


def direction(vector: Array) -> Array:
    """Of length 1. That of 0 is the first axis."""
    length = safe_sqrt(dot(vector, vector))
    return jnp.where(
        length == 0, positions(len(vector)) == 0, vector / jnp.where(length == 0, 1, length)
    )


def checked_items(name: str, given: Any, dim: int | None = None) -> Any:
    items = validation.real_array(name, given)
    if items.ndim != 2 or 0 in items.shape or items.shape[1] != (dim or items.shape[1]):
        raise ValueError(
            f"{name} has shape {items.shape}; pass [N, {dim or 'd'}], a row of features for each"
        )
    validation.require_finite(name, items)
    return items


def checked_prices(given: Any, count: int, name: str = "prices") -> Any:
    """One number stands for all."""
    prices = validation.real_array(name, given)
    prices = validation.shaped(
        name, prices * np.ones(count) if not prices.ndim else prices, (count,), "N"
    )
    validation.require(name, prices >= 0, prices, "is {:g}; a price must not be negative")
    return prices
