import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.envs.importers.blocks import find_blocks
from tests.oracles.problem import random_problem

GOOD = random_problem(extras=True).arguments | {"mask": np.ones((4, 3, 3), bool)}


def changed(name, index, value):
    array = np.array(GOOD[name], float)
    array[index] = value
    return {name: array}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": np.zeros((4, 3, 3))}, "features has shape (4, 3, 3); pass [S, A, U, d]"),
        ({"features": np.zeros((5, 4, 3, 3, 3))}, "for horizon=4"),
        ({"features": [[1, 2], [3]]}, "features must hold real numbers"),
        ({"rewards": np.zeros((3, 4))}, "rewards has shape (3, 4); pass [S, A] = (4, 3)"),
        ({"rewards": None}, "rewards must hold real numbers"),
        ({"rewards": np.full((4, 3), 1j)}, "rewards must hold real numbers"),
        ({"theta": np.zeros(2)}, "theta has shape (2,)"),
        (changed("features", (1, 2, 0, 1), np.nan), "features[1, 2, 0, 1] is nan; replace"),
        (changed("rewards", (3, 1), np.inf), "rewards[3, 1] is inf"),
        (changed("rewards", (3, 1), 1e60), "finite in float32"),
        (changed("offsets", (0, 1, 2), np.inf), "offsets[0, 1, 2] is inf"),
        (changed("offsets", (0, 1), -np.inf), "offsets[0, 1] leaves this state and action no"),
        (changed("outcome_rewards", (0, 1, 2), np.nan), "outcome_rewards[0, 1, 2] is nan"),
        (changed("theta", (2, 0), np.nan), "theta[2, 0] is nan"),
        (changed("theta", 2, [0, 0, 9]), "theta[2] has norm 9, more than bound"),
        (changed("successors", (2, 1, 0), 4), "successors[2, 1, 0] is 4; use a state from 0 to 3"),
        (changed("successors", (2, 1, 0), -1), "successors[2, 1, 0] is -1"),
        (changed("successors", (2, 1, 0), 1.5), "successors[2, 1, 0] is 1.5"),
        (changed("mask", (2, 1), 0), "mask[2, 1] leaves this state and action no outcome"),
        (changed("mask", (2, 1, 0), 0.5), "mask[2, 1, 0] is 0.5; use True or False"),
        ({"horizon": 0}, "horizon is 0; pass a whole number of at least 1"),
        ({"horizon": 2.5}, "horizon is 2.5"),
        ({"bound": -1}, "bound is -1.0; pass a finite number above 0"),
        ({"initial_state": 4}, "initial_state is 4; pass a state from 0 to 3"),
        ({"initial_state": [0.5, 0.5]}, "initial_state has shape (2,)"),
        ({"initial_state": [0.5, 0.4, 0, 0]}, "initial_state sums to 0.9; rescale"),
        ({"initial_state": [1.5, -0.5, 0, 0]}, "initial_state[1] is -0.5"),
    ],
)
def test_bad_arrays_are_named(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        mj.envs.from_arrays(**GOOD | change)


@pytest.mark.parametrize("convert", [lambda x: x.tolist(), lambda x: x.astype(np.float32)])
def test_lists_and_float32_are_ordinary_input(convert):
    converted = {name: convert(np.asarray(value)) for name, value in GOOD.items()}
    expected = mj.optimal_value(mj.envs.from_arrays(**GOOD))
    assert_allclose(mj.optimal_value(mj.envs.from_arrays(**converted)), expected, rtol=1e-6)


@pytest.mark.parametrize(("norm", "bound"), [(1.5, 3.0), (0.1, 1.0), (0.0, 1.0)])
def test_the_default_bound(norm, bound):
    arguments = random_problem(norm=norm).arguments | {"bound": None}
    assert_allclose(mj.envs.from_arrays(**arguments).bound, bound, rtol=1e-6)


@given(st.integers(0, 1000), st.lists(st.integers(1, 4), min_size=1, max_size=6))
def test_blocks_keep_every_logit(seed, sizes):
    problem = random_problem(seed, blocks=sizes, staged=True, shared=True)
    found = find_blocks(problem.features)
    theta = np.append(problem.theta[0], 0)[found.coordinates][found.block]
    logits = np.einsum("hsaub,hsab->hsau", found.features, theta)
    assert_allclose(logits, problem.features @ problem.theta[0], atol=1e-12)
    assert found.coordinates.shape[1] <= max(sizes)


def test_one_hot_features_get_one_block_per_pair():
    features = np.eye(24).reshape(4, 2, 3, 24)
    env = mj.envs.from_arrays(features, np.zeros((4, 2, 3)), np.zeros((4, 2)), np.zeros(24), 5)
    assert mj.agents.ucrl_mnl_ol().init(env.model).iterate.hessian.shape == (3, 3, 8, 1)


def tabular_value(transitions, rewards, horizon):
    values = np.zeros(len(rewards))
    for stage in np.broadcast_to(transitions, (horizon, *transitions.shape[-3:]))[::-1]:
        values = (rewards + stage @ values).max(-1)
    return values[0]


@pytest.mark.parametrize("stages", [(), (3,)])
@pytest.mark.parametrize("density", [0.0, 0.5, 1.0])
def test_from_tabular_keeps_the_transitions(stages, density):
    rng = np.random.default_rng(0)
    shape = *stages, 5, 2, 5
    kept = (rng.random(shape) < density) | (np.arange(5) == rng.integers(5, size=(*shape[:-1], 1)))
    weights = (kept * rng.random(shape) ** 8).astype(np.float32)
    transitions, rewards = weights / weights.sum(-1, keepdims=True), rng.normal(size=(5, 2))
    env = mj.envs.from_tabular(transitions, rewards, horizon=3)
    expected = tabular_value(transitions, rewards, 3)
    assert_allclose(mj.optimal_value(env), expected, atol=1e-5)
    assert env.model.shared == (stages == ())

    traced = jax.jit(lambda table: mj.optimal_value(mj.envs.from_tabular(table, rewards, 3)))
    assert_allclose(traced(transitions), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([0.5, 0.4], "transitions[1, 0] sums to 0.9"),
        ([0, 0], "transitions[1, 0] sums to 0"),
        ([1.5, -0.5], "transitions[1, 0, 1] is -0.5"),
        ([np.nan, 1], "transitions[1, 0, 0] is nan"),
    ],
)
def test_rows_must_be_distributions(row, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        mj.envs.from_tabular([[[1, 0]], [row]], [[0], [1]], horizon=2)


def test_policies_are_checked():
    env = mj.envs.riverswim(2, 3)
    with pytest.raises(ValueError, match=r"policy has shape \(3, 2\)"):
        mj.policy_value(env, np.zeros((3, 2)))
    with pytest.raises(ValueError, match=r"policy\[0, 0\] sums to 2"):
        mj.rollout(jax.random.key(0), env, np.ones((3, 2, 2)))
