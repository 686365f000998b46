"""What a shelf earns when a customer buys item i with weight exp(uᵢ), or leaves with weight 1."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, largest, max_over, top, total

EMPTY = -1  # a place on a shelf that holds no item


def purchases(utilities: Array) -> Array:
    """[K + 1] chances: of leaving, then of buying each place's item. An empty one has −∞."""
    logits = jnp.concatenate([jnp.zeros_like(utilities[:1]), utilities])
    weights = jnp.exp(logits - jax.lax.stop_gradient(largest(logits)))
    return weights / total(weights)


def revenue(utilities: Array, prices: Array) -> Array:
    return dot(purchases(utilities)[1:], prices)


def on_shelf(table: Array, shelf: Array, empty: float) -> Array:
    """The [..., K] entries of a [..., N] table for the items of a shelf."""
    own = table.at[..., shelf].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(shelf == EMPTY, empty, own)


def best_shelf(utilities: Array, prices: Array, size: int) -> tuple[Array, Array]:
    """The shelf of at most `size` of N items that earns most, and what it earns.

    A shelf earns over z just if its items' vᵢ(rᵢ − z) sum to over z. So Dinkelbach's method takes
    the largest of those terms, and raises z to what they earn, until that is no more.
    """
    # Beside a huge weight, z would otherwise creep up to that item's price by rounding units.
    margin = 1 + 4 * jnp.finfo(prices.dtype).eps

    def improve(carry: Any) -> Any:
        _, shelf, earned = carry
        scores, chosen = top(utilities + jnp.log(jnp.maximum(prices - margin * earned, 0)), size)
        chosen = jnp.where(scores > -jnp.inf, chosen, EMPTY)
        new = revenue(on_shelf(utilities, chosen, -jnp.inf), on_shelf(prices, chosen, 0))
        # The first shelf stands even if what it earns underflows.
        better = (new > earned) | ((shelf[0] == EMPTY) & (chosen[0] != EMPTY))
        return better, jnp.where(better, chosen, shelf), jnp.where(better, new, earned)

    first = jnp.asarray(True), jnp.full(size, EMPTY, jnp.int32), jnp.zeros((), prices.dtype)
    shelf = jax.lax.stop_gradient(jax.lax.while_loop(lambda x: x[0], improve, first))[1]
    earned = revenue(on_shelf(utilities, shelf, -jnp.inf), on_shelf(prices, shelf, 0))
    return shelf, earned + 0 * total(utilities + prices)  # so that a NaN anywhere shows


def least_revenue(low: Array, high: Array, prices: Array) -> Array:
    """Of a shelf whose utilities lie in a box: the cheapest few are liked most, the rest least."""

    def lost(pivot: Array) -> Array:
        return -revenue(jnp.where(prices < pivot, high, low), prices)

    return -max_over(jnp.asarray, jax.vmap(lost)(prices))
