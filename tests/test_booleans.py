"""A boolean is no number, though an array of them is an array of 0 and 1."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mnljax as mj
from mnljax import validation
from mnljax.experiments.catalogue import AGENTS, ENVS

NEED_ARRAYS = (
    "from_",
    "linear_quadratic",
    "logistic_bandit",
    "assortment_bandit",
    "unknown_rewards",
    "continuing",
)


@pytest.mark.parametrize("name", [*AGENTS, *(x for x in ENVS if not x.startswith(NEED_ARRAYS))])
def test_no_built_in_takes_a_boolean_for_a_number(name):
    factory = (AGENTS | ENVS)[name]
    parameters = inspect.signature(factory).parameters
    required = {own for own, one in parameters.items() if one.default is one.empty}
    given = {"key": jax.random.key(0)} if "key" in required else {}
    for option in parameters.keys() - required - {"shared", "fresh", "equal_prices"}:
        with pytest.raises(ValueError, match=f"^{option} is (a boolean|True)"):
            factory(**given, **{option: True})


@pytest.mark.parametrize("true", [True, np.True_, np.array(True)])
def test_one_boolean_is_refused_in_place_of_an_array(true):
    with pytest.raises(ValueError, match="Q is a boolean"):
        mj.envs.linear_quadratic(1, 1, true, 1, horizon=2)
    with pytest.raises(ValueError, match="initial_state is a boolean"):
        mj.envs.from_tabular(np.full((2, 1, 2), 0.5), [[0], [1]], 2, initial_state=true)
    with pytest.raises(ValueError, match="radius is a boolean"):
        jax.eval_shape(lambda x: mj.agents.ucbvi(radius=x), true)


@pytest.mark.parametrize("array", [list, np.array, jnp.array])
def test_an_array_of_booleans_holds_numbers_but_no_indices(array):
    assert validation.real_array("features", array([True, False])).tolist() == [1.0, 0.0]
    with pytest.raises(ValueError, match="parents has a boolean"):
        validation.indices("parents", array([True, False]), 2)
