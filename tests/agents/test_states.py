"""A state means the same after the model changes, or is refused."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.conformance import Written
from tests.oracles import written

KEY = jax.random.key(0)


def shop(*prices, swayed_by=None):
    attributes = np.column_stack([np.ones(3), swayed_by or prices])
    return mj.envs.from_assortment(attributes, prices, [1.5, -0.05], 4, inventory=1, shelf=2)


OLD, NEW = shop(20, 35, 50), shop(20, 35, 100)


def precision(state):
    """In the user's units."""
    basis = state.stamp.basis
    duals, hessian = (
        np.asarray(basis.dense(x), float) for x in (basis.duals, state.iterate.hessian[..., 0])
    )
    return duals @ hessian @ duals.T


def test_new_prices_keep_the_estimate_and_its_uncertainty():
    agent = mj.agents.logit_ucb()
    state = mj.run(KEY, OLD, agent, 500).state
    estimate = agent.estimate(OLD.model, state)
    assert_allclose(estimate, OLD.theta, rtol=0.2)
    assert_allclose(agent.estimate(NEW.model, state), estimate)
    moved = agent.left(NEW.model, agent.entered(NEW.model, state))
    assert_allclose(NEW.model.unpack(moved.theta), estimate, rtol=1e-5)
    assert_allclose(precision(moved), precision(state), rtol=1e-4)
    assert_allclose(*(agent.plan(KEY, NEW.model, x).q for x in (state, moved)), rtol=1e-5)
    carried = mj.run(KEY, NEW, agent, 500, state=state, first_episode=501)
    assert carried.regret.sum() < mj.run(KEY, NEW, agent, 500).regret.sum()
    assert_allclose(agent.estimate(NEW.model, carried.state), OLD.theta, rtol=0.2)


@pytest.mark.usually
@pytest.mark.parametrize("dense_first", [False, True])
def test_features_may_gain_or_lose_their_blocks(dense_first):
    blocks = Written.of(mj.envs.decoy_chain(KEY, states=3, actions=2, horizon=4))
    noise = 1e-7 * np.random.default_rng(0).normal(size=blocks.features.shape)
    envs = [blocks.env(), blocks._replace(features=blocks.features + noise).env()]
    old, new = envs[::-1] if dense_first else envs
    assert old.model.parameter_shape != new.model.parameter_shape
    agent = mj.agents.ucrl_mnl_ol()
    state = mj.run(KEY, old, agent, 20).state
    assert_allclose(*(agent.plan(KEY, x.model, state).q for x in envs), atol=1e-4)
    ends = [mj.run(KEY, x, agent, 20, state=state).state for x in envs]
    assert_allclose(*(agent.estimate(old.model, x) for x in ends), atol=1e-3)


@pytest.mark.usually("ucrl_mnl")
@pytest.mark.parametrize("name", ["ucrl_mnl", "certified_ucb", "exp_psrl"])
def test_counts_are_refused_under_other_features_and_kept_under_other_rewards(name):
    agent, sale = getattr(mj.agents, name)(), shop(10, 15, 20, swayed_by=(20, 35, 50))
    episode = mj.rollout(KEY, OLD, mj.optimal_policy(OLD))
    state = agent.update(OLD.model, agent.init(OLD.model), episode)
    assert_allclose(agent.estimate(NEW.model, state), agent.estimate(OLD.model, state))
    assert np.isfinite(agent.plan(KEY, sale.model, state).policy).all()
    for use in (
        lambda: agent.plan(KEY, NEW.model, state),
        lambda: agent.update(NEW.model, state, episode),
        lambda: mj.run(KEY, NEW, agent, 1, state=state),
    ):
        with pytest.raises(ValueError, match="counts of outcomes under other features"):
            use()
    traced, fresh = (jax.jit(agent.plan)(KEY, NEW.model, x) for x in (state, agent.init(NEW.model)))
    if agent.certifies:
        assert traced.certificate == fresh.certificate
    else:
        assert np.isnan(traced.policy).all()


@pytest.mark.usually(every=3)
@pytest.mark.parametrize("name", ["ucbvi", "ucrl_vtr", "ucrl_mnl_ll"])
def test_a_stored_plan_follows_new_rewards(name):
    first, agent = written.random_written(0, S=2, A=2, U=2, d=1, H=2), getattr(mj.agents, name)()
    old, new = (
        x.env().model for x in (first, first._replace(rewards=7 * first.rewards[..., ::-1]))
    )
    plans = [agent.plan(KEY, new, agent.init(model)) for model in (old, new)]
    assert_allclose(plans[0].q, plans[1].q, rtol=1e-4)


@pytest.mark.parametrize("name", ["logit_ucb", "ucrl_mnl"])
def test_a_state_of_another_size_is_refused(name):
    small, big = (written.random_written(0, d=d).env() for d in (3, 4))
    agent, episode = getattr(mj.agents, name)(), mj.rollout(KEY, big, mj.optimal_policy(big))
    state = agent.init(small.model)
    for use in (
        lambda: agent.plan(KEY, big.model, state),
        lambda: agent.estimate(big.model, state),
        lambda: agent.update(big.model, state, episode),
        lambda: mj.run(KEY, big, agent, 1, state=state),
    ):
        with pytest.raises(ValueError, match="state is for d = 3, but this model has d = 4"):
            use()


@pytest.mark.parametrize(
    ("maker", "user", "other", "message"),
    [
        ("logit_ucb", "psrl", {}, "another kind of agent"),
        ("psrl", "logit_ucb", {}, "another kind of agent"),
        ("rrl_mnl", "ucrl_mnl_ol", {}, "another kind of agent"),
        ("psrl", "psrl", {"S": 5}, "a model of other sizes"),
        ("greedy", "greedy", {"shared": False}, "a model of other sizes"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(maker, user, other, message):
    state = getattr(mj.agents, maker)().init(written.random_written(0).env().model)
    with pytest.raises(ValueError, match=message):
        getattr(mj.agents, user)().plan(KEY, written.random_written(0, **other).env().model, state)


def test_intervals_of_another_delta_are_refused():
    state = mj.agents.certified_ucb(0.5).init(OLD.model)
    with pytest.raises(ValueError, match="proved for another delta or bound"):
        mj.agents.certified_ucb(0.01).plan(KEY, OLD.model, state)
    trained = state.replace(intervals=state.intervals._replace(high=state.intervals.low))
    plan = jax.jit(mj.agents.certified_ucb(0.01).plan)
    assert plan(KEY, OLD.model, trained).certificate == plan(KEY, OLD.model, state).certificate


def test_a_table_with_other_actions_allowed_has_another_theta():
    table, agent = np.random.default_rng(0).dirichlet([1, 1], (2, 2)), mj.agents.greedy()
    old, new = (
        mj.envs.from_tabular(table, np.eye(2), 3, available=allowed).model
        for allowed in ([[0, 1], [1, 1]], [[1, 1], [0, 1]])
    )
    with pytest.raises(ValueError, match="other transitions or actions allowed"):
        agent.plan(KEY, new, agent.init(old))


def test_a_huge_entry_hides_no_change_to_the_others():
    first, agent = written.random_written(0), mj.agents.ucrl_mnl()
    first.offsets[0, 0, 0, 1], first.features[0, 0, 0, 1, 0] = -1e9, 1e6
    state = agent.init(first.env().model)
    for table in first.offsets, first.features[..., 0]:
        table[0, 1, 1, 0] += 1
        with pytest.raises(ValueError, match="counts of outcomes under other features"):
            agent.plan(KEY, first.env().model, state)
        table[0, 1, 1, 0] -= 1
