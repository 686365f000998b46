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
    assert_allclose(np.linalg.norm(env.model.features, axis=1), 1, rtol=1e-5)
    successors = np.sort(env.model.successors[:, 0], axis=0)
    assert (np.diff(successors, axis=0) > 0).all()
    assert_allclose(np.bincount(successors.ravel()), 1000, rtol=0.06)


@pytest.mark.parametrize("generator", [mj.envs.random_mnl, mj.envs.decoy_chain])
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
        (lambda: mj.envs.decoy_chain(KEY, actions=-2), "actions is -2"),
    ],
)
def test_bad_sizes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
