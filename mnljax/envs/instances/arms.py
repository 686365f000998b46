"""Ready bandits: those of the published experiments, and a suite on which greedy play fails."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.importers.bandits import MOST_ITEMS, assortment_bandit, logistic_bandit
from mnljax.envs.instances.random import unit_vectors
from mnljax.envs.protocols import Env

_MOST_DIMENSIONS, _MOST_FEATURES = 2**12, 2**26


def random_arms(
    key: Array,
    *,
    arms: int = 10,
    dim: int = 2,
    norm: Any = 3.0,
    bound: Any = None,
    fresh: bool = True,
) -> Env:
    """Arms uniform in the unit ball, as in Lee, Yun and Jun (2024). `bound` is norm + 1."""
    arms, dim = _sizes("arms", arms, dim)
    norm = validation.number("norm", norm, zero=True)
    arm_key, theta_key = jax.random.split(validation.random_key(key))

    def draw(key: Array) -> Array:
        """Of a point on a sphere in d + 2 dimensions, the first d coordinates."""
        return unit_vectors(key, (arms, dim + 2))[:, :dim]

    own = draw if validation.flag("fresh", fresh) else draw(arm_key)
    theta = norm * unit_vectors(theta_key, (dim,))
    return logistic_bandit(own, theta, norm + 1 if bound is None else bound)


def random_items(
    key: Array,
    *,
    items: int = 100,
    shelf: int = 5,
    dim: int = 5,
    equal_prices: bool = False,
    fresh: bool = True,
) -> Env:
    """The experiment of Lee and Oh (2024): normal features, clipped at ±1/√d, and ‖θ‖ ≤ 1.

    Prices are uniform on [0, 1], or all 1.
    """
    items, dim = _sizes("items", items, dim)
    shelf = validation.count("shelf", shelf, most=MOST_ITEMS)
    item_key, theta_key = jax.random.split(validation.random_key(key))
    edge = dim**-0.5

    def draw_items(key: Array) -> Array:
        return jnp.clip(jax.random.normal(key, (items, dim)), -edge, edge)

    def draw_prices(key: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, 1), (items,))

    drawn: Any = draw_items, draw_prices
    if not validation.flag("fresh", fresh):
        drawn = [draw(item_key) for draw in drawn]
    prices = 1 if validation.flag("equal_prices", equal_prices) else drawn[1]
    theta = jax.random.uniform(theta_key, (dim,), minval=-edge, maxval=edge)
    return assortment_bandit(drawn[0], prices, theta, shelf, bound=1)


def bandit_suite(key: Array, *, dim: int = 6, arms: int = 40) -> dict[str, Env]:
    """Four bandits with fixed arms, by name. Each has a constant feature, and needs exploring."""
    arms, dim = _sizes("arms", arms, dim)
    dim, arms = validation.count("dim", dim, least=3), validation.count("arms", arms, least=2 * dim)
    keys = jax.random.split(validation.random_key(key), 7)

    def with_constant(rows: Any) -> np.ndarray:
        return np.insert(np.asarray(rows, float), 0, 1, axis=1) / 2**0.5

    def tight(build: Any, theta: Any, *given: Any, **named: Any) -> Env:
        theta = 2**0.5 * np.asarray(theta, float)
        return build(*given, theta, **named, bound=np.linalg.norm(theta) + 1)

    points = np.asarray(unit_vectors(keys[0], (2, arms, dim - 1)), float)
    tastes = np.asarray(unit_vectors(keys[1], (2, dim - 1)), float)
    # All but one of the telling arms are worse than those that are alike, and one is far better.
    telling = np.eye(dim - 1)
    alike = 0.05 * np.asarray(unit_vectors(keys[2], (arms - len(telling), dim - 1)))
    mixed = with_constant(
        np.vstack([alike, telling])[np.asarray(jax.random.permutation(keys[3], arms))]
    )
    best = np.arange(dim - 1) == int(jax.random.randint(keys[4], (), 0, dim - 1))
    costly = abs(mixed[:, 1:]).max(axis=1) > 0.5
    prices = np.where(
        costly, 1, np.asarray(jax.random.uniform(keys[5], (arms,), minval=0.4, maxval=0.5))
    )
    return {
        "rare success": tight(logistic_bandit, [-4, *2.5 * tastes[0]], with_constant(points[0])),
        "large θ": tight(logistic_bandit, [-5, *8 * tastes[1]], with_constant(points[1])),
        "telling arms": tight(logistic_bandit, [0, *np.where(best, 1.5, -1)], mixed),
        "costly items": tight(
            assortment_bandit, [0, *np.where(best, 0, -3)], mixed, prices, shelf=2
        ),
    }


def _sizes(name: str, count: int, dim: int) -> tuple[int, int]:
    dim = validation.count("dim", dim, most=_MOST_DIMENSIONS)
    return validation.count(name, count, most=min(MOST_ITEMS, _MOST_FEATURES // dim)), dim
