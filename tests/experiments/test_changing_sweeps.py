"""Problems that change, in a folder."""

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_array_equal

import mnljax as mj

CHAIN = mj.envs.decoy_chain(jax.random.key(0), states=2, actions=3, horizon=3)


def drifting(speed):
    def make(key, episode):
        noise = jax.random.normal(jax.random.fold_in(key, episode), (3,))
        return CHAIN.with_theta(CHAIN.theta * jnp.cos(speed * episode) + noise, bound=30)

    return mj.envs.unknown_rewards(mj.envs.changing(make))


@pytest.mark.usually
def test_a_sweep_is_extended_exactly_and_replayed_when_the_change_is_edited(tmp_path):
    def sweep(speed, episodes, out=None):
        agent = mj.agents.restarting(mj.agents.ucbvi(), 7)
        return mj.sweep(drifting(speed), agent, 16, episodes, out=out, progress=False)

    sweep(0.1, 10, tmp_path)
    for speed in 0.1, 0.3:
        assert_array_equal(sweep(speed, 20, tmp_path)["regret"], sweep(speed, 20)["regret"])
    assert (sweep(0.1, 20)["regret"] != sweep(0.3, 20)["regret"]).any()
    assert mj.summary(mj.load_results(tmp_path))["regret"].notna().all()
