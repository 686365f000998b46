"""Instances are one problem if they differ by rounding, and by nothing else."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mnljax as mj
from mnljax.experiments import instances
from tests.experiments.small import Wanderer, assert_same, sweep
from tests.oracles.problem import SHAPES, random_problem

REAL = "features", "rewards", "theta"


def arguments(seed, shape):
    """With columns of very different sizes."""
    given = random_problem(seed, **SHAPES[shape]).arguments
    units = np.resize([1e6, 1, 1e-3], given["features"].shape[-1])
    return given | {
        "features": given["features"] * units,
        "theta": given["theta"] / units,
        "bound": None,
    }


def rounded_otherwise(given, seed):
    rng = np.random.default_rng(seed)
    return given | {x: given[x] * (1 + 6e-8 * rng.uniform(-1, 1, given[x].shape)) for x in REAL}


# The wide shape's sensible rewards can be so close that rounding moves their range.
@given(st.integers(0, 99), st.sampled_from([name for name in SHAPES if name != "wide"]))
def test_rounding_is_no_change(seed, shape):
    first = arguments(seed, shape)
    envs = [mj.envs.from_arrays(**x) for x in (first, rounded_otherwise(first, seed))]
    assert instances.digest(envs[0]) != instances.digest(envs[1])
    assert instances.same_problem(*envs)


@given(st.integers(0, 99), st.sampled_from(list(SHAPES)), st.sampled_from(REAL))
def test_a_small_change_to_any_entry_is_one(seed, shape, name):
    first = arguments(seed, shape)
    changed, used = first[name].copy(), first[name] != 0
    if name == "features" and first.get("mask") is not None:
        used &= first["mask"][..., None]
    largest = np.flatnonzero(used & (abs(changed) > 0.1 * abs(changed).max(axis=0)))
    changed.flat[np.random.default_rng(seed).choice(largest)] *= 1.01
    envs = (mj.envs.from_arrays(**x) for x in (first, first | {name: changed}))
    assert not instances.same_problem(*envs)


def two_states(feature=1.0, large=1e6, origin=0.0, offset=0.0, reward=0.3, horizon=4):
    features, successors = np.zeros((2, 2, 2, 2)), np.zeros((2, 2, 2), int)
    features[0, :, 1], successors[0, :, 1] = [[large, -feature], [large, feature]], 1
    offsets = np.zeros((2, 2, 2))
    offsets[0, 0, 0], offsets[1, :, 1] = offset, -1e9
    rewards = [[reward, 0], [1, -1e9]]
    return mj.envs.from_arrays(
        features + origin, successors, rewards, [1e-7, 3], horizon, offsets=offsets
    )


@pytest.mark.parametrize(
    "change",
    [{"feature": -1}, {"large": 1.001e6}, {"origin": 1}, {"offset": 1e-3}, {"reward": 0.3001}],
)
def test_a_huge_entry_hides_no_change(change):
    assert not instances.same_problem(two_states(), two_states(**change))


@pytest.mark.parametrize("prizes", [1, 5])
def test_nor_does_a_huge_reward_or_cost(prizes):
    def shop(reward):
        rewards = [[reward, 0.5, *[1e6] * prizes]]
        return mj.envs.from_tabular(np.ones((1, 2 + prizes, 1)), rewards, horizon=2)

    def system(cost):
        costs, same = np.diag([cost, *[1e4] * prizes]), np.eye(1 + prizes)
        return mj.envs.linear_quadratic(same / 2, same, costs, same, 1, horizon=3)

    assert not instances.same_problem(shop(0.1), shop(0.3 if prizes > 1 else 0.101))
    assert not instances.same_problem(system(0.1), system(0.101))


@pytest.mark.parametrize(
    "build",
    [
        lambda: mj.envs.sysadmin(3),
        mj.envs.laplacian,
        mj.envs.riverswim,
        mj.envs.sinusoidal,
        lambda: mj.envs.with_features(two_states(), np.arange(8.0).reshape(2, 2, 2, 1), bound=1),
    ],
)
def test_every_family_is_compared(build):
    env = build()
    other = jax.tree.map_with_path(
        lambda path, x: x * 1.001 if jax.tree_util.keystr(path).endswith(".parameter") else x, env
    )
    assert instances.same_problem(env, build())
    assert not instances.same_problem(env, other)


@pytest.mark.parametrize("change", [{"feature": -1}, {"horizon": 5}])
def test_runs_are_tied_to_their_instance_also_once_its_file_is_gone(tmp_path, change):
    size = {"agents": mj.agents.uniform(), "episodes": 5}
    sweep(tmp_path, envs=two_states(), seeds=2, **size)
    for _ in range(2):
        resumed = sweep(tmp_path, envs=two_states(**change), **size)
        assert_same(resumed, sweep(envs=two_states(**change), **size))
        for file in tmp_path.glob("mnljax-checkpoints/v2/instances/*"):
            file.unlink()


def test_another_machines_runs_count_and_go_on_only_along_the_same_axes(
    tmp_path, played, monkeypatch
):
    first = random_problem(0).arguments
    here, there = (mj.envs.from_arrays(**x) for x in (first, rounded_otherwise(first, 0)))
    size = {"agents": Wanderer(), "seeds": 4}
    sweep(tmp_path, envs=there, episodes=5, **size)
    assert mj.prune(tmp_path) == {}
    sweep(tmp_path, envs=here, episodes=5, **size)
    assert mj.prune(tmp_path) == {}
    assert instances.same_axes(here, there)
    assert not instances.same_axes(here, mj.envs.from_arrays(**random_problem(1).arguments))
    monkeypatch.setattr(instances, "same_axes", lambda *_: False)
    sweep(tmp_path, envs=here, episodes=7, **size)
    assert sum(played) == 4 * (5 + 7)
