"""Logistic and assortment bandits from the user's arms or items."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.envs.bandit import BanditEnv
from mnljax.envs.drifting import traced
from mnljax.envs.importers.assembly import whitened_fields
from mnljax.envs.importers.blocks import FLOAT64_RESOLUTION, BlockFeatures
from mnljax.envs.importers.whitening import resolution_of
from mnljax.envs.norms import checked_bound, require_theta_or_bound
from mnljax.models.bandit import BanditModel, checked_items, checked_prices
from mnljax.models.basis import Basis
from mnljax.models.labels import by_name
from mnljax.precision import on_device

MOST_ITEMS = 2**24  # float32 can count no further
_SAMPLED_ROWS, _FEWEST_DRAWS, _MOST_DRAWS = 2048, 2, 256


def logistic_bandit(arms: Any, theta: Any, bound: Any = None) -> Any:
    """Arm x pays 1 with probability 1/(1 + exp(−x·θ)), and else 0. An episode is one round.

    Args:
        arms: [A, d]; a function of a key that draws each round's; or "ball", for the unit ball.
        theta: [d]. With None you get the model alone, for live use and logs, and give `bound`.
        bound: the S ≥ ‖θ‖ that learners are told; by default twice the norm, and at least 1.
    """
    if not isinstance(arms, str):
        return _bandit("arms", arms, None, theta, 1, bound)
    validation.choice("arms", arms.strip().casefold(), ["ball"])
    if theta is None:
        raise ValueError("the ball takes its d from theta; pass zeros, and use the result's model")
    theta = _checked_theta(theta, None)
    model = _model(np.eye(len(theta)), None, None, 1, checked_bound(bound, theta))
    return BanditEnv.of(model, theta, None)


def assortment_bandit(items: Any, prices: Any, theta: Any, shelf: int, bound: Any = None) -> Any:
    """A customer buys item i of those shown with weight exp(xᵢ·θ), or leaves with weight 1.

    Args:
        items: [N, d], or a function of a key that draws each round's.
        prices: [N], one number for all, or a function, which gets the same key as `items`.
        theta, bound: as in `logistic_bandit`.
        shelf: the most items that may be shown. If there are fewer, all may be.
    """
    if prices is None:
        raise ValueError("prices is None; pass [N] prices, or one for all")
    return _bandit("items", items, prices, theta, validation.count("shelf", shelf), bound)


def _bandit(name: str, items: Any, prices: Any, theta: Any, shelf: int, bound: Any) -> Any:
    items, theta, _ = by_name(name, items, theta)
    draws = _draws(name, items, checked_items) if callable(items) else None
    first = checked_items(name, items) if draws is None else draws[0]
    count, dim = first.shape
    validation.count(f"the number of {name}", count, most=MOST_ITEMS)
    paid = None
    if callable(prices):
        paid = _draws("prices", prices, lambda own, x: checked_prices(x, count, own))[0]
    elif prices is not None:
        paid = checked_prices(prices, count)
    require_theta_or_bound(theta, bound)
    theta = None if theta is None else _checked_theta(theta, dim)
    bound = validation.number("bound", bound) if theta is None else checked_bound(bound, theta)
    sample = first if draws is None else draws.reshape(-1, dim)
    resolution = resolution_of(items if draws is None else on_device(sample))
    model = _model(sample, first, paid, min(shelf, count), bound, resolution)
    if theta is None:
        return model.replace(changes=("features",) * callable(items))
    env = BanditEnv.of(model, theta, first)
    if not (callable(items) or callable(prices)):
        return env

    def make(key: Array, episode: Array) -> BanditEnv:
        key = jax.random.fold_in(key, episode)
        own = items(key) if callable(items) else first
        fresh = model.with_items(own, prices(key) if callable(prices) else None)
        return BanditEnv.of(fresh, theta, validation.real_array(name, own))

    return traced(make)


def _checked_theta(theta: Any, dim: int | None) -> Any:
    theta = validation.real_array("theta", theta)
    return validation.shaped("theta", theta, (dim or max(theta.size, 1),), "d")


def _draws(name: str, draw: Callable, check: Callable) -> Any:
    """Some rounds' values, checked. They also fix the coordinates in which agents learn."""
    own = f"{name}(key)"
    try:
        first = check(own, draw(jax.random.key(0, impl="threefry2x32")))
        count = min(max(math.ceil(_SAMPLED_ROWS / len(first)), _FEWEST_DRAWS), _MOST_DRAWS)
        keys = jax.random.split(jax.random.key(1, impl="threefry2x32"), count)
        drawn = validation.real_array(own, jax.jit(jax.vmap(draw))(keys))
    except jax.errors.JAXTypeError, jax.errors.JAXIndexError:
        raise ValueError(f"{own} is traced; draw with jax.random, and use jax.numpy") from None
    if drawn.ndim == 1:
        drawn = drawn[:, None] + 0 * first
    for one in () if validation.is_traced(drawn) else drawn:
        check(own, one)
    return drawn


def _model(
    sample: Any,
    items: Any,
    prices: Any,
    shelf: int,
    bound: Any,
    resolution: float = FLOAT64_RESOLUTION,
) -> BanditModel:
    """Whitened as the choice between each of some [n, d] features and 0."""
    xp, (count, dim) = validation.array_module(sample), sample.shape
    pairs = xp.stack([0 * sample, sample], axis=1)[None, :, None]
    blocks = BlockFeatures(pairs, np.zeros((1, count, 1), int), np.arange(dim)[None], resolution)
    found = whitened_fields(blocks, np.ones((1, count, 1, 2), bool), True, np.ones((1, dim), bool))
    scale = found["feature_scale"]
    model = BanditModel(
        None if items is None else items.T,
        prices,
        Basis(**found["basis"], dim=dim),
        found["spread"],
        bound * scale,
        scale,
        np.ones(1),  # type: ignore[arg-type]
        shelf,
    )
    return on_device(model)
