"""Rewards and supports that learners are not told."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import rel_entr

import mnljax as mj
from mnljax.agents.estimators.rewards import RewardCounts
from mnljax.envs import from_arrays, from_tabular, unknown_rewards
from tests.agents.catalogue import EVERY_AGENT
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)
BASE = random_problem(0, shared=True).arguments
EVEN = np.full((4, 4, 3), 1 / 3)
COLUMNS = np.random.default_rng(1).normal(size=(4, 3, 2))
LINEAR = from_arrays(**BASE | {"rewards": 0.5 + COLUMNS @ [0.1, -0.05]})


def log_of(env, episodes):
    return jax.vmap(lambda key: mj.rollout(key, env, EVEN))(jax.random.split(KEY, episodes))


def test_no_true_reward_reaches_a_learner():
    """The last has a ruinous action, which known rewards leave out of the whitening."""
    sure = np.broadcast_to([1.0, 0.99, 0.0], (4, 3)) - [[0], [0.01], [0], [0]] * np.array([1, 1, 0])
    paid = np.random.default_rng(0).uniform(0, 0.3, (4, 3, 3))
    first, *others = (
        unknown_rewards(from_arrays(**BASE | change)).model
        for change in ({}, {"rewards": BASE["rewards"][::-1] / 9}, {"outcome_rewards": paid})
    )
    for other in others:
        jax.tree.map(assert_array_equal, other, first)
    penalised = unknown_rewards(from_arrays(**BASE | {"rewards": sure})).model
    assert abs(from_arrays(**BASE | {"rewards": sure}).model.spread - first.spread).max() > 0.01
    jax.tree.map(assert_array_equal, penalised.payoffs, first.payoffs)
    assert_allclose(penalised.features, first.features, atol=1e-5)
    assert_allclose(penalised.spread, first.spread, atol=1e-5)
    assert set(np.unique(log_of(unknown_rewards(from_arrays(**BASE)), 50).rewards)) == {0, 1}


@pytest.mark.parametrize("noise", ["bernoulli", 0.0, 3.0])
def test_rewards_have_the_true_mean_and_the_stated_noise(noise):
    means = 10 * BASE["rewards"] - 2
    env = unknown_rewards(from_arrays(**BASE | {"rewards": means}), noise, reward_range=(-2, 8))
    log = log_of(env, 4000)
    true = means[log.states[:, :-1], log.actions]
    spread = np.sqrt(((true + 2) * (8 - true)).mean()) if noise == "bernoulli" else noise
    assert_allclose((log.rewards - true).std(), spread, rtol=0.03, atol=1e-6)
    assert abs((log.rewards - true).mean()) <= 4 * spread / true.size**0.5 + 1e-6
    assert_allclose(mj.optimal_value(env), mj.optimal_value(env.truth))


def test_logged_and_live_rewards_give_the_least_squares_fit_however_they_are_written():
    env, agent = unknown_rewards(LINEAR, 0.2, COLUMNS), mj.agents.psrl()
    log = jax.device_get(log_of(env, 300))
    states, actions, rewards = log.states[:, :-1].ravel(), log.actions.ravel(), log.rewards.ravel()
    design = np.insert(COLUMNS, 0, 1, axis=-1)
    expected = design @ np.linalg.lstsq(design[states, actions], rewards)[0]
    years = 2024 + COLUMNS @ [[1, 1], [0, 1e-2]]
    model = unknown_rewards(LINEAR.model, 20, years, reward_range=(1000, 1100))
    rows = mj.logged(
        model, states, actions, outcomes=log.outcomes.ravel(), rewards=1000 + 100 * rewards
    )
    state = mj.replay(agent, model, rows).state
    assert_allclose(agent.estimated_rewards(model, state)[0], 1000 + 100 * expected, atol=0.02)

    wider, state = unknown_rewards(LINEAR.model, 0, reward_range=(-1, 3)), None
    for model, paid in (unknown_rewards(LINEAR.model, 0), 0.25), (wider, 2.75):
        step = mj.Trajectory([0, BASE["successors"][0, 1, 0]], [1], [0], [paid])
        state = agent.update(model, agent.init(model) if state is None else state, step)
    assert_allclose(agent.estimated_rewards(wider, state)[0, 0, 1], 1.5, atol=1e-5)


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(1e-6, 0.5))
def test_bernoulli_bounds_hold_the_exact_ones_and_are_close(visits, share, delta):
    model = unknown_rewards(from_tabular(np.ones((1, 1, 1)), [[0.5]], 1)).model
    share = round(share * visits) / visits
    counts = RewardCounts.none(model).replace(sums=np.float32([[[visits]], [[share * visits]]]))
    low, high = (float(x[0, 0]) for x in counts.belief(model).bounds(delta))

    def reach(f):
        def excess(p):
            return visits * (rel_entr(f, p) + rel_entr(1 - f, 1 - p)) - np.log(
                2 * visits**0.5 / delta
            )

        return 1 - f if excess(1 - 1e-15) <= 0 or f == 1 else brentq(excess, f, 1 - 1e-15) - f

    for found, exact in (
        (min(high, 1) - share, reach(share)),
        (share - max(low, 0), reach(1 - share)),
    ):
        assert exact - 2e-7 <= found <= 2.5 * exact + 2e-7


@pytest.mark.parametrize("features", [None, COLUMNS], ids=["by pair", "linear"])
def test_normal_bounds_hold_at_all_times_and_shrink(features):
    env = unknown_rewards(LINEAR, 0.3, features)
    truth = (0.5 + COLUMNS @ [0.1, -0.05]).reshape(1, -1)

    def step(counts, key):
        counts = counts.learnt(env.model, mj.rollout(key, env, EVEN), None)
        low, high = counts.belief(env.model).bounds(0.1)
        return counts, (((low <= truth) & (truth <= high)).all(), (high - low).min())

    keys = jax.random.split(KEY, (200, 300))
    holds, widths = jax.vmap(lambda own: jax.lax.scan(step, RewardCounts.none(env.model), own)[1])(
        keys
    )
    assert holds.all(axis=1).mean() >= 0.9
    assert widths[:, -1].max() < 0.25


@pytest.mark.usually("certified_ucb", "psrl", "ucbvi")
@pytest.mark.parametrize("name", [x for x in EVERY_AGENT if x not in ("greedy", "uniform")])
def test_every_agent_learns_them(name):
    """With known rewards there would be nothing to learn: the action decides the next state."""
    env = unknown_rewards(from_tabular(np.tile(np.eye(2), (2, 1, 1)), [[0.4, 0], [0.2, 0.9]], 3))
    played = mj.run(KEY, env, EVERY_AGENT[name](), 1500)
    assert played.regret[:100].sum() > 0.5
    assert played.regret[-500:].mean() < 0.06
    if name == "certified_ucb":
        bounds = played.diagnostics["certificate"]
        assert (bounds >= played.regret).all()
        assert 0.05 < bounds[-1] < 0.6


def test_a_change_of_rewards_is_hidden_too():
    envs = [from_arrays(**BASE | {"rewards": x}) for x in (BASE["rewards"], 1 - BASE["rewards"])]
    for env in (
        unknown_rewards(mj.envs.switching(envs, [2])),
        mj.envs.switching(list(map(unknown_rewards, envs)), [2]),
    ):
        before, after = (mj.envs.in_episode(env, KEY, episode) for episode in (1, 2))
        jax.tree.map(assert_array_equal, before.model, after.model)
        assert env.model.changes == ("truth",)
        assert_allclose(mj.optimal_value(after), mj.optimal_value(envs[1]), rtol=1e-6)


def test_a_log_that_contradicts_known_rewards_is_refused():
    env = from_arrays(**BASE)
    log = jax.device_get(log_of(env, 3))
    columns = {"states": log.states, "actions": log.actions, "outcomes": log.outcomes}
    assert_allclose(
        mj.logged(env.model, **columns, rewards=log.rewards.round(3)).rewards,
        log.rewards,
        atol=1e-6,
    )
    with pytest.raises(ValueError, match=r"episode 2, step 0: rewards is .* but the model pays"):
        mj.logged(env.model, **columns, rewards=log.rewards + np.array([[0], [0], [0.1]]))
    wrong = mj.envs.misspecified(env, LINEAR.model).model  # whose rewards are known to differ
    assert abs(mj.logged(wrong, **columns, rewards=log.rewards).rewards - log.rewards).max() > 0.1
    hidden = unknown_rewards(env).model
    with pytest.raises(ValueError, match="pass rewards"):
        mj.logged(hidden, **columns)
    with pytest.raises(ValueError, match="outside the reward_range"):
        mj.logged(hidden, **columns, rewards=log.rewards + 1)
    agent = mj.agents.psrl()
    with pytest.raises(ValueError, match="state is for known rewards"):
        agent.plan(KEY, hidden, agent.init(env.model))


def test_an_exported_environment_pays_the_noisy_rewards():
    gym = mj.interop.to_gymnasium(unknown_rewards(from_tabular(np.ones((1, 1, 1)), [[0.5]], 40)))
    gym.reset(seed=0)
    assert {gym.step(0)[1] for _ in range(40)} == {0, 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_range": (0, 0.5)}, r"rewards\[.*Bernoulli rewards cannot have that mean"),
        ({"noise": 1, "reward_range": (0.5, 1)}, "no mean within the reward_range"),
        ({"reward_range": (1, 0)}, "lesser end first"),
        ({"reward_range": 1}, "least, greatest"),
        ({"reward_range": (1e9, 1e9 + 1)}, "rounding"),
        ({"noise": "normal"}, "or a standard deviation"),
        ({"noise": -1}, "at least 0"),
        ({"features": COLUMNS[..., :1]}, "not linear in features"),
        ({"features": COLUMNS[:2]}, "features has shape"),
        ({"features": COLUMNS * np.nan}, r"features\[.*is nan"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        unknown_rewards(LINEAR, **options)


TABLE = np.array([[[1, 0, 0], [0.4, 0.6, 0]], [[1, 0, 0], [0, 0.5, 0.5]], [[0, 1, 0], [0, 0, 1]]])
PAID = [[0.1, 0], [0, 0], [0, 1]]


def test_an_unknown_support_is_not_told_and_changes_no_value():
    known = from_tabular(TABLE, PAID, 6)
    env, other = (from_tabular(x, PAID, 6, known_support=False) for x in (TABLE, TABLE[::-1]))
    jax.tree.map(assert_array_equal, env.model, other.model)
    assert env.model.mask.all()
    assert_allclose(mj.optimal_value(env), mj.optimal_value(known), rtol=1e-6)
    policy = np.full((6, 3, 2), 0.5)
    log = jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, 500))
    assert (TABLE[log.states[:, :-1], log.actions, log.outcomes] > 0).all()
    assert mj.envs.switching([env, other], [5]).model.changes == ("truth",)


def test_with_an_unknown_support_the_certificate_rests_on_frequencies_alone():
    """A bound this small is false, and would refute any set for θ."""
    env = from_tabular(TABLE, PAID, 6, known_support=False, bound=0.01)
    played = mj.run(KEY, env, mj.agents.certified_ucb(), 1000, diagnostics=["refuted"])
    assert not played.diagnostics["refuted"].any()
    assert (played.diagnostics["certificate"] >= played.regret).all()
    assert played.diagnostics["certificate"][-1] < 1.5
