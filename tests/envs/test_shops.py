from functools import cache

import jax
import numpy as np
import pandas as pd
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


def by_hand(attributes, prices, thetas, shares, stock, horizon):
    """A shop with two places on its shelf, through `from_function`."""

    def outcomes(state, shelf):
        kind, left = state
        sales = [(left, 0, 0)] + [
            (
                (*left[:i], left[i] - 1, *left[i + 1 :]),
                attributes[kind][i] @ thetas[kind],
                prices[i],
            )
            for i in shelf
            if left[i]
        ]
        return [
            mj.envs.Outcome((following, after), [utility], paid, np.log(share))
            for after, utility, paid in sales
            for following, share in enumerate(shares)
        ]

    starts = {(kind, stock): share for kind, share in enumerate(shares)}
    return mj.envs.from_function(outcomes, starts, mj.envs.shelves(3, 2), [1], horizon)


@pytest.mark.parametrize("stock", [(1, np.inf, 2), (np.inf,) * 3])
@pytest.mark.parametrize("differ", ["theta", "attributes"])
def test_types_and_unlimited_stock_are_the_shop_written_by_hand(stock, differ):
    rng, prices, shares = np.random.default_rng(0), [3, 1, 5], [0.3, 0.7]
    attributes, thetas = rng.normal(size=(2, 3, 2)), rng.normal(size=(2, 2))
    if differ == "theta":
        attributes[1], given = attributes[0], (attributes[0], prices, thetas)
    else:
        thetas[1], given = thetas[0], (attributes, prices, thetas[0])
    env = mj.envs.from_assortment(*given, 4, inventory=stock, shelf=2, customers=shares)
    assert env.model.states == (12 if stock[0] == 1 else 2)
    wanted = mj.optimal_value(by_hand(attributes, prices, thetas, shares, stock, 4))
    assert mj.optimal_value(env) == pytest.approx(float(wanted), rel=1e-5)


def test_tables_and_dicts_are_matched_by_name():
    goods = pd.DataFrame({"price": [2, 5], "size": [1, 3], "maker": ["x", "y"]}, ["tea", "jam"])
    tastes = {"rich": {"size": 1, "price": -0.1}, "poor": {"price": -2, "size": 1}}
    options = {"inventory": {"jam": 1, "tea": None}, "customers": {"poor": 0.5, "rich": 0.5}}
    env = mj.envs.from_assortment(goods, goods["price"][::-1], tastes, 2, shelf=1, **options)
    labels = env.model.labels
    assert labels.features == ("poor: price", "poor: size", "rich: price", "rich: size")
    assert env.theta.tolist() == pytest.approx([-2, 1, -0.1, 1])
    for table in pd.DataFrame(tastes), pd.DataFrame(tastes).T:
        other = mj.envs.from_assortment(goods, goods["price"], table, 2, shelf=1, **options)
        assert dict(zip(other.model.labels.features, other.theta, strict=True))["poor: price"] == -2
    assert labels.states == (("poor", 0), ("rich", 0), ("poor", 1), ("rich", 1))
    last = mj.labelled(env, mj.optimal_policy(env)).query("stage == 1")
    assert last["action"].tolist()[-2:] == [("tea",), ("jam",)]


def test_a_shop_with_no_theta_is_a_model_that_reads_indices_and_labels():
    model = mj.envs.from_assortment(np.eye(2), [1, 2], None, 3, inventory=1, shelf=1, bound=4)
    logs = mj.logged(model, [3], [1], [2]), mj.logged(model, [(1, 1)], [(1,)], [(1, 0)])
    assert [log.rewards[0, 0] for log in logs] == [2, 2]
    many = mj.envs.from_assortment(np.ones((100, 1)), np.arange(100), [0], 2, shelf=1)
    assert mj.optimal_value(many) == pytest.approx(99)
