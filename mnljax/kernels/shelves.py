"""What a shelf earns when a customer buys item i with weight exp(uᵢ), or leaves with weight 1."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.agreeing import at_least
from mnljax.backend.axes import dot, first_largest, largest, max_over, positions, take, total

EMPTY = -1  # a place on a shelf that holds no item
_MOST_TURNS_A_PLACE = 100  # a few are enough; this only ends a search that rounding keeps going
_WIDEST_SPREAD = 40  # of utilities whose weights are compared directly; logarithms are slower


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
    """The shelf of at most `size` of N items that earns most, and what it earns."""

    def by_weights(utilities: Array, prices: Array) -> Array:
        weights = jnp.exp(utilities - largest(utilities))
        return _exchanged(utilities, prices, size, weights, lambda weight, gain: weight * gain)

    def by_logarithms(utilities: Array, prices: Array) -> Array:
        return _exchanged(utilities, prices, size, utilities, lambda u, gain: u + jnp.log(gain))

    given = jax.lax.stop_gradient((utilities, prices))
    spread = largest(given[0]) + largest(-given[0])
    shelf = jax.lax.cond(spread < _WIDEST_SPREAD, by_weights, by_logarithms, *given)
    earned = revenue(on_shelf(utilities, shelf, -jnp.inf), on_shelf(prices, shelf, 0))
    return shelf, earned + 0 * (spread + largest(prices))  # so that a NaN anywhere shows


def _exchanged(utilities: Array, prices: Array, size: int, keys: Array, score: Callable) -> Array:
    """Dinkelbach's method, one item at a time. `score(key, r − z)` must rise with v·(r − z).

    A shelf earns over z just if its items' vᵢ(rᵢ − z) sum to over z. So the best term outside
    replaces the worst inside, and z rises to the most that any shelf has earned, until neither can.
    """
    # Beside a huge weight, z would otherwise creep up to that item's price by rounding units.
    margin = 1 + 4 * jnp.finfo(prices.dtype).eps

    def improve(carry: Any) -> Any:
        _, turns, shelf, outside, best, earned = carry

        def scores(keys: Array, prices: Array) -> Array:
            gain = prices - margin * earned
            return jnp.where((gain > 0) & (keys > -jnp.inf), score(keys, gain), -jnp.inf)

        own = scores(on_shelf(keys, shelf, -jnp.inf), on_shelf(prices, shelf, 0))
        (most, item), (least, place) = first_largest(scores(outside, prices)), first_largest(-own)
        exchange, out = most > -least, take(shelf, jnp.minimum(place, size - 1))
        moved = jnp.where(exchange, jnp.stack([out, item]), EMPTY)
        new_keys = jnp.where(positions(2) == 0, on_shelf(keys, moved, 0), -jnp.inf)
        outside = outside.at[moved].set(new_keys, mode="drop", wrap_negative_indices=False)
        shelf = jnp.where(own > -jnp.inf, shelf, EMPTY)
        shelf = jnp.where(exchange & (positions(size) == place), item, shelf)
        new = revenue(on_shelf(utilities, shelf, -jnp.inf), on_shelf(prices, shelf, 0))
        best = jnp.where(new >= earned, shelf, best)
        goes_on = (exchange | (new > margin * earned)) & (turns < _MOST_TURNS_A_PLACE * (size + 1))
        return goes_on, turns + 1, shelf, outside, best, jnp.fmax(new, earned)

    empty = jnp.full(size, EMPTY, jnp.int32)
    first = jnp.asarray(True), jnp.int32(0), empty, keys, empty, jnp.zeros((), prices.dtype)
    # More turns change nothing, which spares a tile from holding back the runs that have ended.
    return jax.lax.while_loop(lambda x: at_least(x[0]), improve, first)[4]


def least_revenue(low: Array, high: Array, prices: Array) -> Array:
    """Of a shelf whose utilities lie in a box: the cheapest few are liked most, the rest least."""

    def lost(pivot: Array) -> Array:
        return -revenue(jnp.where(prices < pivot, high, low), prices)

    return -max_over(jnp.asarray, jax.vmap(lost)(prices))
