import jax
import numpy as np
import pytest
from flax import linen
from numpy.testing import assert_allclose

import mnljax as mj
from tests.offline.logs import played
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)


def test_a_network_learns_the_span_of_the_true_features():
    """Of five inputs, two are the features. Instances differ in shape, and in the kind of data."""
    shapes = [{"U": 3, "shared": True}, {"U": 4, "ragged": True, "staged": True, "extras": True}]
    problems = [random_problem(seed, d=2, norm=3, **shape) for seed, shape in enumerate(shapes)]
    envs, rng = [mj.envs.from_arrays(**x.arguments) for x in problems], np.random.default_rng(0)
    known = [x.arguments["features"] for x in problems]
    inputs = [np.concatenate([x, rng.normal(size=(*x.shape[:-1], 3))], axis=-1) for x in known]
    data = [envs[0], (envs[1].model, played(envs[1], 2000))]
    learned = mj.learn_features(KEY, linen.Dense(2, use_bias=False), inputs, data, steps=1000)
    weights = np.asarray(learned(np.eye(5)))
    assert np.abs(weights[2:]).max() < 0.1 * np.linalg.svd(weights[:2])[1].min()
    with pytest.raises(ValueError, match=r"inputs\[0, 0, 0, 0\] is nan"):
        mj.learn_features(KEY, linen.Dense(2), inputs[0] * np.nan, envs[0])
    with pytest.raises(ValueError, match="pass one for each"):
        mj.learn_features(KEY, linen.Dense(2), inputs[:1], data)


def test_new_features_give_the_model_that_from_arrays_would():
    given, other = (
        random_problem(seed, extras=True, blocks=x).arguments
        for seed, x in [(0, None), (1, (2, 2))]
    )
    features = 7 * other["features"]
    changed = mj.envs.with_features(mj.envs.from_arrays(**given), features, bound=2, shared=True)
    direct = mj.envs.from_arrays(**given | {"features": features, "theta": np.zeros(4), "bound": 2})
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-6), changed.model, direct.model)
    assert_allclose(mj.optimal_value(changed), mj.optimal_value(mj.envs.from_arrays(**given)))
