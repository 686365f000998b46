"""Assortment planning, where customers choose by a multinomial logit."""

import math
from collections.abc import Mapping
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from mnljax import memory, validation
from mnljax.envs.importers.arrays import labelled_problem
from mnljax.envs.norms import require_theta_or_bound
from mnljax.models.labels import Labels, Names, by_name, in_order

MOST_PRODUCTS = 10**4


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
    inventory: Any = None,
    shelf: int,
    customers: Any = None,
    bound: Any = None,
) -> Any:
    """A shop serves H customers, and shows each up to `shelf` products.

    The customer buys product i with probability proportional to exp(attributes[i]·θ), or leaves
    with weight 1. A sale earns its price and uses one unit; a sold-out product cannot be chosen.
    The state is `numpy.ravel_multi_index(units_left, inventory + 1)`, and `shelves` lists the
    actions. Outcome 0 is to leave, and outcome j + 1 to buy the shelf's product j.

    With C types of customer, the shop sees each one's type before it chooses the shelf. The state
    is then C·stock + type, and the outcome C·choice + the next customer's type.

    Args:
        attributes: [n, d] for n products. Make the price a column if it sways customers. A pandas
            table names the products and features. With `customers`, it may be one for each type.
        prices: [n].
        theta: [d], or [H, d] if tastes change over the season; or by name, as a dict or a `Fit`.
            Types that share `attributes` each have their own. With None you get the model alone,
            and give `bound`.
        inventory: the units of each product at the start, one number or [n]. None or infinity
            never runs out, and is no part of the state.
        customers: each type's share of the arrivals, as [C] or a dict by type. What differs by
            type is a list in that order, or a dict.
    """
    require_theta_or_bound(theta, bound)
    types, shares = _checked_customers(customers)
    goods = _checked_goods(attributes, theta, types)
    kinds, count, dim = goods.attributes.shape
    prices = validation.shaped("prices", _by_product("prices", prices, goods.names), (count,), "n")
    shelf = validation.count("shelf", shelf, most=count)
    levels = _levels(_by_product("inventory", inventory, goods.names), count)
    sizes = [int(level) for level in levels if level]
    pairs = math.prod(sizes) * kinds * sum(math.comb(count, size + 1) for size in range(shelf))
    fix = "use fewer products, less stock (None if it cannot run out) or a smaller shelf"
    needed = 48 * pairs * kinds * (shelf + 1) * (dim + 2)
    memory.require("building this shop", min(needed, 10**30), fix)

    listed = shelves(count, shelf)
    # Product 0 stands for leaving, and for an empty place on the shelf.
    offered = np.array([(-1, *x, *[-1] * (shelf - len(x))) for x in listed]) + 1
    stocks, steps = np.arange(math.prod(sizes)), np.append(0, levels)
    strides = np.append(np.cumprod(np.maximum(steps, 1)[:0:-1])[::-1], 1) * (steps > 0)
    in_stock = stocks[:, None] // np.maximum(strides, 1) % np.maximum(steps, 1) >= (steps > 0)
    mask = (in_stock[:, offered] & (offered > 0)) | (np.arange(shelf + 1) == 0)
    xp = validation.array_module(goods.attributes, prices, shares)

    def table(values: Any, *last: int) -> Any:
        """From the axes [stock, type, action, choice, next type] to [S, A, U]."""
        whole = len(stocks), kinds, *offered.shape, kinds, *last
        spread = validation.array_module(values).broadcast_to(values, whole)
        return spread.reshape(len(stocks) * kinds, len(listed), -1, *last)

    following = (stocks[:, None, None] - strides[offered])[:, None, ..., None]
    features = xp.pad(goods.attributes, ((0, 0), (1, 0), (0, 0)))[:, offered, None]
    left = list(product(*map(range, sizes)))
    states = left if types is None else [(own, *x) if x else own for x in left for own in types]
    shown = [tuple(goods.names[i] for i in x) for x in listed]
    with np.errstate(divide="ignore"):  # a type that never comes
        offsets = None if types is None else table(xp.log(shares))
    return labelled_problem(
        Labels(tuple(states), tuple(shown), goods.features),
        table(features, dim),
        table(kinds * following + np.arange(kinds)),
        np.zeros((len(states), len(listed))),
        goods.theta,
        horizon,
        bound,
        mask=table(mask[:, None, ..., None]),
        offsets=offsets,
        outcome_rewards=table(xp.pad(prices, (1, 0))[offered, None]),
        initial_state=validation.array_module(shares).pad(shares, (len(states) - kinds, 0)),
    )


class _Goods(NamedTuple):
    attributes: Any  # [C, n, d]
    theta: Any
    names: Names  # of the products
    features: Names | None


def _checked_customers(customers: Any) -> tuple[Names | None, Any]:
    if customers is None:
        return None, np.ones(1)
    named = dict(customers.items()) if hasattr(customers, "items") else None
    shares = validation.real_array("customers", list(named.values()) if named else customers)
    if shares.ndim != 1:
        raise ValueError("customers must give each type's share, as in [0.7, 0.3] or a dict")
    validation.require_distributions("customers", shares)
    return tuple(named or range(len(shares))), shares


def _checked_goods(attributes: Any, theta: Any, types: Names | None) -> _Goods:
    if types is None:
        return _stacked([attributes], theta)
    if isinstance(attributes, Mapping) or np.ndim(attributes) == 3:
        return _stacked(_by_type("attributes", attributes, types), theta)
    thetas = [None] * len(types) if theta is None else _by_type("theta", theta, types)
    own = _stacked([attributes] * len(types), thetas[0])
    xp, dim = validation.array_module(own.attributes), own.attributes.shape[-1]
    blocks = xp.einsum("cnd,ck->cnkd", own.attributes, np.eye(len(types)))
    names = own.features and tuple(f"{kind}: {name}" for kind in types for name in own.features)
    if theta is not None:
        parts = [validation.real_array("theta", in_order(own.features, x)) for x in thetas]
        if {x.shape[-1:] for x in parts} != {(dim,)} or len({x.shape for x in parts}) > 1:
            raise ValueError(f"theta must hold {dim} numbers for each type, as [C, d] or a dict")
        theta = validation.array_module(parts).concatenate(parts, axis=-1)
    return _Goods(blocks.reshape(len(types), len(own.names), -1), theta, own.names, names)


def _by_type(name: str, given: Any, types: Names) -> list[Any]:
    if hasattr(given, "columns"):  # a table with a row or a column for each type
        by_column = set(given.columns) == set(types) and set(given.index) != set(types)
        is_named = by_column or set(given.index) == set(types)
        given = dict((given if by_column else given.T).items()) if is_named else given.to_numpy()
    if isinstance(given, Mapping) and set(given) == set(types):
        return [given[kind] for kind in types]
    if isinstance(given, Mapping) or hasattr(given, "names") or len(given) != len(types):
        raise ValueError(
            f"{name} must have one entry for each of the customers {list(types)}; types differ "
            "either in theta, or in their attributes"
        )
    return list(given)


def _stacked(tables: list[Any], theta: Any) -> _Goods:
    """Every table in the first one's order of rows and columns."""
    first, theta, features = by_name("attributes", tables[0], theta)
    names, found = tuple(first.index) if hasattr(first, "columns") else None, []
    for one in tables:
        one = by_name("attributes", one, features and dict.fromkeys(features, 0))[0]
        one = validation.real_array("attributes", _by_product("attributes", one, names))
        if one.ndim != 2 or 0 in one.shape or one.shape != np.shape(first):
            raise ValueError(f"attributes has shape {one.shape}; pass [n, d], with no empty axis")
        validation.require_finite("attributes", one)
        found.append(one)
    count = validation.count("the number of products", len(one), most=MOST_PRODUCTS)
    names = names if names and len(set(names)) == count else tuple(range(count))
    return _Goods(validation.array_module(found).stack(found), theta, names, features)


def _by_product(name: str, given: Any, products: Names | None) -> Any:
    """In the products' order, if it names them."""
    if isinstance(given, Mapping):
        if given.keys() != set(products or ()):
            raise ValueError(f"{name} must have one entry for each of the products {products}")
        return [given[own] for own in products or ()]
    is_named = hasattr(given, "loc") and given.index.dtype.kind == "O"
    return (
        given.loc[list(products)]
        if is_named and products and set(given.index) == set(products)
        else given
    )


def _levels(inventory: Any, count: int) -> np.ndarray:
    """[n], how many amounts of each product there can be, or 0 if it never runs out."""
    if validation.is_traced(inventory) or np.shape(inventory) not in ((), (count,)):
        raise ValueError(f"inventory sets the states; pass a Python integer, or {count} of them")
    units = np.broadcast_to(np.asarray(inventory, object), count).tolist()
    if any(str(x) in ("nan", "<NA>") for x in units):
        raise ValueError("inventory has a missing value; write numpy.inf if it never runs out")
    endless = np.array([x is None or x == math.inf for x in units])
    given = [0 if skipped else x for x, skipped in zip(units, endless, strict=True)]
    return (
        validation.indices("inventory", given if np.ndim(inventory) else given[0], 2**31) + 1
    ) * ~endless
