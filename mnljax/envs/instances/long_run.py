"""Ready MDPs with no resets."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import memory, validation
from mnljax.envs.importers.arrays import from_arrays
from mnljax.envs.importers.continuing import MOST_STATES, continuing
from mnljax.envs.instances.chains import blind_river, decoy_chain, riverswim
from mnljax.envs.protocols import Env


def two_states(
    key: Array, *, dim: int = 8, chance: Any = 0.1, lead: Any = 0.2, discount: Any = None
) -> Env:
    """After the hard instance of Park, Kwon and Lee: one state pays 1, and the other nothing.

    The good state is left with this `chance`. In the other, each action in {−1, 1}^(dim − 1) adds
    a·θ to the logit of that chance, for hidden signs in θ. The best one raises it by `lead`.
    """
    dim = validation.count("dim", dim, least=2, most=16)
    chance = validation.number("chance", chance, below=1)
    best = validation.number("chance + lead", chance + validation.number("lead", lead), below=1)
    actions = 2 * (np.arange(2 ** (dim - 1))[:, None] >> np.arange(dim - 1) & 1) - 1
    features = np.zeros((2, len(actions), 2, dim))
    features[0, :, 1, :-1], features[:, :, 1, -1] = actions, 1
    successors = np.broadcast_to([[[0, 1]], [[1, 0]]], features.shape[:-1])
    usual, raised = jax.scipy.special.logit(jnp.array([chance, best]))
    signs = jax.random.rademacher(validation.random_key(key), (dim - 1,))
    theta = jnp.append(signs * (raised - usual) / (dim - 1), usual)
    rewards = np.broadcast_to([[0], [1]], features.shape[:2])
    return continuing(from_arrays(features, successors, rewards, theta, 1), discount)


def priced_queue(
    *,
    capacity: int = 50,
    prices: Any = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10),
    theta: Any = (4, -0.8, -2, -0.5),
    holding_cost: Any = 1.0,
    discount: Any = None,
) -> Env:
    """Pricing admission to a queue: the state is its length, and the action is a price.

    In a step, nothing happens with weight 1, a customer is served with weight exp(θ₄), or one
    joins and pays with weight exp(θ₁ + θ₂·price + θ₃·fullness). A full queue costs `holding_cost`.
    """
    capacity = validation.count("capacity", capacity, most=MOST_STATES - 1)
    prices = validation.real_array("prices", prices)
    prices = validation.shaped("prices", prices, (max(prices.size, 1),), "A")
    lengths, shape = np.arange(capacity + 1)[:, None, None], (capacity + 1, len(prices), 3)
    memory.require("building this queue", 600 * math.prod(shape), "make it smaller")
    xp, fullness = validation.array_module(prices), lengths / capacity
    moves = np.array([0, -1, 1])
    joins, ends = moves == 1, np.broadcast_to(lengths + moves, shape)
    paid = xp.broadcast_to(joins * prices[:, None], shape)
    columns = xp.broadcast_arrays(joins, paid, joins * fullness, moves == -1)
    cost = validation.number("holding_cost", holding_cost, zero=True) * fullness[..., 0]
    env = from_arrays(
        xp.stack(columns, axis=-1),
        ends.clip(0, capacity),
        -cost * np.ones(len(prices)),
        theta,
        1,
        mask=(ends >= 0) & (ends <= capacity),
        outcome_rewards=paid,
    )
    return continuing(env, discount)


def continuing_suite(key: Array, *, discount: Any = None) -> dict[str, Env]:
    """Five MDPs with no resets, by name. In the last three, states or actions share features."""
    return {
        "river": continuing(riverswim(), discount),
        "blind river": continuing(blind_river(), discount),
        "decoy": continuing(decoy_chain(key, states=12, actions=10), discount),
        "two states": two_states(key, discount=discount),
        "queue": priced_queue(discount=discount),
    }
