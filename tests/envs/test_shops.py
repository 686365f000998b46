from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj

SHOP = {
    "attributes": [[1, 20], [1, 35], [0, 5]],
    "prices": [20, 35, 5],
    "theta": [1.5, -0.06],
    "horizon": 5,
    "inventory": [2, 1, 3],
    "shelf": 2,
}


def test_optimal_revenue_and_shelves_match_a_direct_recursion():
    weights, shelves = np.exp(np.dot(SHOP["attributes"], SHOP["theta"])), mj.envs.shelves(3, 2)

    def offer(customers, left, shelf):
        options = [(1, best(customers - 1, left))]
        for i in (i for i in shelf if left[i]):
            fewer = tuple(n - (j == i) for j, n in enumerate(left))
            options.append((weights[i], SHOP["prices"][i] + best(customers - 1, fewer)))
        return sum(w * value for w, value in options) / sum(w for w, _ in options)

    @cache
    def best(customers, left):
        return customers and max(offer(customers, left, shelf) for shelf in shelves)

    env = mj.envs.from_assortment(**SHOP)
    assert_allclose(mj.optimal_value(env), best(5, (2, 1, 3)), rtol=1e-5)
    q = env.dynamics().optimal_q.reshape(5, 3, 2, 4, -1)[2, 1, 0, 2]
    assert_allclose(q, [offer(3, (1, 0, 2), shelf) for shelf in shelves], rtol=1e-5)


def test_random_shops_can_be_drawn_under_vmap():
    keys = jax.random.split(jax.random.key(0), 2)
    values = jax.vmap(lambda key: mj.optimal_value(mj.envs.assortment(key, stock=1)))(keys)
    assert_allclose(values[1], mj.optimal_value(mj.envs.assortment(keys[1], stock=1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inventory": [1, 2]}, "or 3 of them"),
        ({"inventory": -1}, "inventory is -1"),
        ({"inventory": 10**6}, "use fewer products, less stock"),
        ({"shelf": 4}, "at most 3"),
        ({"prices": [1, 2, np.nan]}, r"prices\[2\]"),
    ],
)
def test_bad_shops_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        mj.envs.from_assortment(**SHOP | change)
