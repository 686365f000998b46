"""Assortment planning with limited stock, where customers choose by a multinomial logit."""

import math
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.arrays import from_arrays
from mnljax.envs.instances.random import unit_vectors

_MOST_PRODUCTS = 63  # each is an axis of the states, and NumPy allows no more


def shelves(products: int, shelf: int) -> list[tuple[int, ...]]:
    """The products that each action of an assortment problem offers.

    >>> shelves(products=3, shelf=2)
    [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]
    """
    return [x for size in range(1, shelf + 1) for x in combinations(range(products), size)]


def from_assortment(
    attributes: Any,
    prices: Any,
    theta: Any,
    horizon: int,
    *,
    inventory: Any,
    shelf: int,
    bound: Any = None,
) -> FiniteEnv:
    """A shop serves H customers, and shows each up to `shelf` products.

    The customer buys product i with probability proportional to exp(attributes[i]·θ), or leaves
    with weight 1. A sale earns its price and uses one unit; a sold-out product cannot be chosen.
    The state is `numpy.ravel_multi_index(units_left, inventory + 1)`, and `shelves` lists the
    actions. Outcome 0 is to leave, and outcome j + 1 to buy the shelf's product j.

    Args:
        attributes: [n, d] for n products. Make the price a column if it sways customers.
        prices: [n].
        theta: [d], or [H, d] if tastes change over the season.
        inventory: the units of each product at the start, one number or [n].
    """
    attributes = validation.real_array("attributes", attributes)
    if attributes.ndim != 2 or 0 in attributes.shape:
        raise ValueError(
            f"attributes has shape {attributes.shape}; pass [n, d], with no empty axis"
        )
    validation.require_finite("attributes", attributes)
    products, dim = attributes.shape
    validation.count("the number of products", products, most=_MOST_PRODUCTS)
    prices, shelf = (
        validation.shaped("prices", prices, (products,), "n"),
        validation.count("shelf", shelf, most=products),
    )
    units = validation.indices("inventory", inventory, 2**31)
    if validation.is_traced(units) or units.shape not in ((), (products,)):
        raise ValueError(f"inventory sets the states; pass a Python integer, or {products} of them")
    levels = (np.broadcast_to(units, products) + 1).tolist()
    pairs = math.prod(levels) * sum(math.comb(products, size + 1) for size in range(shelf))
    fix = "use fewer products, less stock or a smaller shelf"
    memory.require("building this shop", min(48 * pairs * (shelf + 1) * (dim + 2), 10**30), fix)

    # Product 0 stands for leaving, and for an empty place on the shelf.
    offered = np.array([(-1, *x, *[-1] * (shelf - len(x))) for x in shelves(products, shelf)]) + 1
    states = np.arange(math.prod(levels))
    left = np.stack([np.zeros_like(states), *np.unravel_index(states, levels)], axis=1)
    strides = np.array([0, *(math.prod(levels[i + 1 :]) for i in range(products))])
    mask = (left[:, offered] > 0) | (np.arange(shelf + 1) == 0)
    xp = validation.array_module(attributes, prices)
    return from_arrays(
        xp.pad(attributes, ((1, 0), (0, 0)))[offered] * mask[..., None],
        states[:, None, None] - strides[offered],
        np.zeros(mask.shape[:2]),
        theta,
        horizon,
        mask=mask,
        bound=bound,
        outcome_rewards=xp.pad(prices, (1, 0))[offered] * mask,
        initial_state=states[-1],
    )


def assortment(
    key: Array,
    *,
    products: int = 4,
    stock: int = 2,
    shelf: int = 2,
    qualities: int = 2,
    horizon: int = 12,
    bound: Any = None,
) -> FiniteEnv:
    """A random shop for `from_assortment`, with (stock + 1)^products states.

    Prices are uniform on [0.2, 1], and each product's `qualities` on [−1, 1]. Its logit is
    1 − 2·price + w·qualities, for tastes w of norm 2. All of these weights must be learned.
    """
    products = validation.count("products", products, most=_MOST_PRODUCTS)
    qualities = validation.count("qualities", qualities)
    memory.require("building this shop", 48 * products * qualities, "use fewer qualities")
    price_key, quality_key, taste_key = jax.random.split(validation.random_key(key), 3)
    prices = jax.random.uniform(price_key, (products,), minval=0.2)
    own = jax.random.uniform(quality_key, (products, qualities), minval=-1)
    attributes = jnp.column_stack([jnp.ones(products), prices, own])
    theta = jnp.concatenate([jnp.array([1, -2]), 2 * unit_vectors(taste_key, (qualities,))])
    return from_assortment(
        attributes,
        prices,
        theta,
        horizon,
        inventory=validation.count("stock", stock, least=0),
        shelf=shelf,
        bound=bound,
    )
