"""A live agent: its state in a file, and the errors of its estimate."""

import errno
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax.pytree import host_array
from tests.experiments.small import Wanderer

KEY = jax.random.key(0)
AGENT = mj.agents.logit_ucb()


def machine(years=0, price=0.3, horizon=5):
    """An intercept beside an uncentred covariate."""
    features = np.zeros((2, 2, 2, 3))
    features[:, :, 1] = [[[1, years + state, action] for action in (0, 1)] for state in (0, 1)]
    successors, rewards = np.broadcast_to([0, 1], (2, 2, 2)), [[0, -price], [1, 1 - price]]
    return mj.envs.from_arrays(features, successors, rewards, [-1 - years, 1, 1], horizon)


ENV = machine()
MODEL = ENV.model


def log_of(env, count):
    policy = np.full((5, 2, 2), 0.5)
    return jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, count))


@pytest.fixture
def saved(tmp_path):
    state = mj.replay(AGENT, MODEL, log_of(ENV, 400)).state
    mj.save_state(tmp_path / "state", AGENT, MODEL, state)
    return tmp_path / "state", state


def assert_same(first, second):
    jax.tree.map(lambda *x: assert_array_equal(*map(host_array, x)), first, second)


def test_a_state_comes_back_bit_for_bit(saved):
    path, state = saved
    assert_same(mj.load_state(path, AGENT, MODEL), state)
    assert all(np.load(path, allow_pickle=False)[name].dtype != object for name in np.load(path))


def test_a_users_state_may_hold_keys_and_plain_numbers(tmp_path):
    agent = Wanderer()
    mj.save_state(tmp_path / "state", agent, MODEL, agent.init(MODEL))
    assert_same(
        mj.load_state(tmp_path / "state", agent, machine(price=0.5).model), agent.init(MODEL)
    )
    with pytest.raises(ValueError, match="other features"):
        mj.load_state(
            tmp_path / "state",
            agent,
            mj.envs.with_features(ENV, np.ones((2, 2, 2, 3)).cumsum(2), bound=9).model,
        )


def test_a_state_of_format_1_still_opens():
    state = mj.load_state(Path(__file__).parent / "data" / "state-v1.npz", AGENT, MODEL)
    assert state.episodes == 400
    assert_allclose(AGENT.estimate(MODEL, state), ENV.theta, atol=0.2)


def test_new_prices_and_features_keep_the_estimate_and_its_errors(saved):
    path, state = saved
    other = machine(years=10, price=0.5).model
    loaded = mj.load_state(path, AGENT, other)
    for read in AGENT.estimate, AGENT.standard_errors:
        assert_allclose(read(other, loaded), read(MODEL, state), rtol=1e-3)


def test_another_agent_model_or_file_is_refused(saved):
    path, state = saved
    with pytest.raises(ValueError, match="another kind of agent"):
        mj.load_state(path, mj.agents.ucrl_mnl_ol(), MODEL)
    with pytest.raises(ValueError, match="horizon = 5, but this one has 6"):
        mj.load_state(path, AGENT, machine(horizon=6).model)
    with pytest.raises(ValueError, match="another kind of agent"):
        mj.save_state(path, mj.agents.ucbvi(), MODEL, state)
    with pytest.warns(UserWarning, match="other constants"):
        mj.load_state(path, mj.agents.logit_ucb(radius=3), MODEL)
    with pytest.raises(FileNotFoundError):
        mj.load_state(path.with_name("absent"), AGENT, MODEL)
    whole = path.read_bytes()
    for content in whole[:-30], whole[:3000] + bytes(200) + whole[3200:], b"", b"notes":
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or was not written by save_state"):
            mj.load_state(path, AGENT, MODEL)
    with pytest.raises(ValueError, match="not replaced"):
        mj.save_state(path, AGENT, MODEL, state)
    assert path.read_bytes() == b"notes"


def test_a_full_disk_leaves_the_last_state_whole(saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path, state = saved
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        mj.save_state(path, AGENT, MODEL, AGENT.init(MODEL))
    assert list(path.parent.iterdir()) == [path]
    assert_same(mj.load_state(path, AGENT, MODEL), state)


@pytest.mark.parametrize("name", ["logit_ucb", "ucrl_mnl_ol", "ucrl_mnl", "exp_psrl"])
def test_standard_errors_are_those_of_the_maximum_likelihood_fit(name):
    env, agent = machine(years=2000), getattr(mj.agents, name)()
    log = log_of(env, 400)
    errors = agent.standard_errors(env.model, mj.replay(agent, env.model, log).state)
    assert_allclose(errors, mj.fit(env.model, log).standard_errors, rtol=0.05)


def test_standard_errors_of_a_linear_system():
    env, agent = mj.envs.laplacian(2, 4), mj.agents.exp_psrl(regularization=1e-3)
    policy = mj.LinearPolicy(np.zeros((4, 2, 2)), 1.0)
    log = jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, 50))
    errors = agent.standard_errors(env.model, mj.replay(agent, env.model, log).state)
    assert_allclose(errors, mj.fit(env.model, log).standard_errors, rtol=0.01)


@pytest.mark.parametrize("name", ["psrl", "rrl_mnl"])
def test_agents_with_no_hessian_give_no_errors(name):
    agent = getattr(mj.agents, name)()
    with pytest.raises(ValueError, match="no standard errors"):
        agent.standard_errors(MODEL, agent.init(MODEL))
