import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj

KEY = jax.random.key(0)


def test_random_mnl_is_as_documented():
    env = mj.envs.random_mnl(KEY, states=6, actions=200, outcomes=5)
    assert env.theta.shape == (10, 8)
    assert_allclose(np.linalg.norm(env.theta, axis=-1), 3, rtol=1e-5)
    assert_allclose(np.linalg.norm(env.model.as_written()["features"], axis=-1), 1, rtol=1e-5)
    successors = np.sort(env.model.successors[:, 0], axis=0)
    assert (np.diff(successors, axis=0) > 0).all()
    assert_allclose(np.bincount(successors.ravel()), 1000, rtol=0.06)


@pytest.mark.usually("decoy_chain", "lock")
@pytest.mark.parametrize(
    "generator", [mj.envs.random_mnl, mj.envs.decoy_chain, mj.envs.lock, mj.envs.needle]
)
def test_generators_trace_under_vmap(generator):
    keys = jax.random.split(KEY, 3)
    batched = jax.vmap(mj.optimal_value)(jax.vmap(generator)(keys))
    assert_allclose(batched, [mj.optimal_value(generator(key)) for key in keys], rtol=1e-5)


def test_the_decoy_is_never_the_hidden_action():
    thetas = jax.vmap(lambda key: mj.envs.decoy_chain(key).theta)(jax.random.split(KEY, 100))
    assert set(thetas.argmax(-1).tolist()) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mj.envs.random_mnl(KEY, states=3), "outcomes is 4; pass at most states"),
        (lambda: mj.envs.random_mnl(KEY, dim=0), "dim is 0"),
        (lambda: mj.envs.random_mnl(7), "key must be one random key"),
        (lambda: mj.envs.riverswim(states=1), "states is 1; pass a whole number of at least 2"),
        (lambda: mj.envs.needle(KEY, horizon=5), "horizon is 5; pass an even number"),
        (lambda: mj.envs.from_logistic_bandit([[1, 0]], [1], 2), "theta has shape"),
        (lambda: mj.envs.from_logistic_bandit([[1], [np.nan]], [1], 2), r"arms\[1, 0\] is nan"),
        (lambda: mj.envs.decoy_chain(KEY, actions=-2), "actions is -2"),
    ],
)
def test_bad_sizes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "regret"),
    [("blind river", 9018), ("decoy 8", 6947), ("decoy 12", 10717), ("lock", 8124)],
)
def test_uniform_play_has_its_known_regret_on_the_suite(name, regret):
    env = mj.envs.suite(KEY)[name]
    assert_allclose(2000 * mj.run(KEY, env, mj.agents.uniform(), 1).regret, regret, atol=1)


@pytest.mark.parametrize("copies", [True, False])
def test_the_lower_bound_instance_is_a_row_of_logistic_bandits(copies):
    rng = np.random.default_rng(0)
    arms, theta = 2 * rng.normal(size=(5, 2)), rng.normal(size=2 if copies else (3, 2))
    env = mj.envs.from_logistic_bandit(arms, theta, horizon=6)
    means = 1 / (1 + np.exp(-np.broadcast_to(theta, (3, 2)) @ arms.T))
    assert not env.model.shared
    assert_allclose(mj.optimal_value(env), means.max(axis=1).sum(), rtol=1e-5)
    assert_allclose(mj.policy_value(env, np.full((6, 3, 5), 0.2)), means.mean(1).sum(), rtol=1e-5)
