"""Random shops."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import memory, validation
from mnljax.envs.finite import FiniteEnv
from mnljax.envs.importers.shops import MOST_PRODUCTS, from_assortment
from mnljax.envs.instances.random import unit_vectors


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
    products = validation.count("products", products, most=MOST_PRODUCTS)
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
