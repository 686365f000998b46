import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from tests.offline.logs import played

KEY = jax.random.key(0)


def river_model(moves, rewards):
    """Three states, with each pair's outcomes listed in the order of `moves`."""
    successors = np.arange(3)[:, None, None] + np.broadcast_to(moves, (2, len(moves)))
    features = np.broadcast_to(
        np.eye(2)[:, None] * np.array(moves)[:, None], (*successors.shape, 2)
    )
    mask = (successors >= 0) & (successors < 3)
    return mj.envs.model_from_arrays(features, successors, rewards, 4, bound=5, mask=mask)


def test_the_learner_s_model_plans_and_the_truth_pays():
    truth, backwards = mj.envs.blind_river(3, 4), np.array([[1, 1], [0, 0], [0, 0]])
    env, agent = mj.envs.misspecified(truth, river_model([1, 0, -1], backwards)), mj.agents.greedy()
    episodes, real = played(env, 50), played(truth, 50)
    assert_array_equal(episodes.states, real.states)
    assert_array_equal(episodes.rewards, real.rewards)
    assert_array_equal(1 - episodes.outcomes, np.diff(episodes.states))

    assert_array_equal(jax.jit(mj.envs.misspecified)(truth, env.model).renumbered, env.renumbered)

    results = mj.sweep(env, agent, 16, 40, diagnostics=True)
    # It believes that the first state pays, and so learns to swim left.
    left = mj.optimal_value(truth) - mj.policy_value(truth, np.tile([1, 0], (4, 3, 1)))
    assert_allclose(results["regret"][..., -1], float(left), atol=0.03)
    assert results["covered"].isnull().all()
    assert (results["optimistic"] == 1).all()


def test_a_linear_learner_may_be_wrong_about_the_costs():
    truth = mj.envs.laplacian(2, 4)
    env = mj.envs.misspecified(truth, truth.model.replace(action_cost=100 * np.eye(2)))
    right, wrong = (
        mj.run(KEY, x, mj.agents.exp_psrl(), 100).regret[-1]
        for x in (mj.envs.misspecified(truth, truth), env)
    )
    assert wrong > 10 * right


def test_a_model_must_allow_what_can_happen():
    truth = mj.envs.blind_river(3, 4)
    with pytest.raises(ValueError, match=r"truth\[0, 1, 0, 0\] .* state 0, for which model has no"):
        mj.envs.misspecified(truth, river_model([0, 1], np.zeros((3, 2))))
    with pytest.raises(ValueError, match="model has horizon 5, and truth 4"):
        mj.envs.misspecified(truth, mj.envs.blind_river(3, 5).model)
