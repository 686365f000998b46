"""`logit_ucb` and `certified_ucb`."""

from unittest import mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.agents.presets.tuned import TUNED
from tests.agents.replay import replay
from tests.oracles import own
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
VARIED = ["everything by stage", "shared θ, staged tables"]


@pytest.mark.parametrize(
    "shape", [*map(SHAPES.get, VARIED), {"U": 2, "shared": True, "ragged": True}]
)
def test_logit_ucb_plans_as_documented(shape):
    problem, agent = random_problem(**shape), mj.agents.logit_ucb()
    model = mj.envs.from_arrays(**problem.arguments).model
    oracle = own.LogitLearner(problem, model, **TUNED["logit_ucb"])
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4)


def test_logit_ucb_ignores_the_units_of_rewards_and_of_each_feature_and_the_bound():
    given = random_problem(shared=True).arguments
    units, agent = np.array([1e3, 1, 1e-2]), mj.agents.logit_ucb()
    changes = [
        {"features": given["features"] * units + 5 * units, "theta": given["theta"] / units},
        {"features": given["features"] * 1e-4, "theta": given["theta"] * 1e4},
        {"rewards": given["rewards"] * 1e-6},
        {"rewards": given["rewards"] * 1e6 - 3e6},
    ]
    plain = mj.run(KEY, mj.envs.from_arrays(**given), agent, 30).regret
    assert plain.sum() > 0.01
    for change, unit in zip(changes, [1, 1, 1e-6, 1e6], strict=True):
        env = mj.envs.from_arrays(**given | change | {"bound": None})
        assert_allclose(mj.run(KEY, env, agent, 30).regret / unit, plain, atol=1e-4)


def bandit(features, theta, prizes, sure, **others):
    """One step in one state. The last arm pays `sure` whatever happens."""
    features = np.array([*features, np.zeros_like(features[0])], float)[None]
    paid = np.array([*prizes, np.full(len(prizes[0]), sure)])[None]
    rewards = np.zeros(paid.shape[:2])
    return mj.envs.from_arrays(
        features, 0 * paid, rewards, theta, 1, outcome_rewards=paid, **others
    )


def test_logit_ucb_tries_arms_that_its_prior_or_slope_would_rule_out():
    line, nothing = np.array([[-1], [0], [1]]), [0, 0, 0]
    symmetric = bandit([line, line], [3], [[1, 0, 1], nothing], 0.8)
    dwarfed = bandit([line, 100 * line], [3], [[0, 0, 1], nothing], 0.7)
    rare = np.broadcast_to([0, 0, -4], (1, 3, 3))
    unlikely = bandit([line, line], [5], [[0, 0, 1], nothing], 0.5, offsets=rare)
    for env in symmetric, dwarfed, unlikely:
        assert mj.run(KEY, env, mj.agents.logit_ucb(), 1000).regret[500:].sum() < 5


def test_logit_ucb_finds_a_scale_far_from_its_first_guess():
    line, prize, nothing = np.array([[-1], [0], [1]]), [0, 0, 1], [0, 0, 0]

    def arms(theta, offset, others):
        offsets = np.broadcast_to([0, 0, offset], (1, 4, 3))
        features = [line, others * line, others * line]
        return bandit(features, [theta], [prize, nothing, nothing], 0.7, offsets=offsets)

    # The logits that matter are 30 times the first guess; those of most pairs are; or the arm is
    # hopeless, and trying it teaches nothing.
    envs = [arms(30, -26, 1), arms(3, 0, 10), arms(0, -14, 1)]
    agents = {"found": mj.agents.logit_ucb(), "fixed": mj.agents.logit_ucb(logit_scale=1)}
    curves = mj.sweep(envs, agents, 8, 2000, batch_size=24)["cumulative_regret"].mean("seed")
    late = curves.sel(episode=2000) - curves.sel(episode=1000)
    assert (late.sel(agent="found") < [15, 1, 0.7 * 4 * (2000**0.5 - 1000**0.5) + 1]).all()
    assert (late.sel(agent="fixed")[:2] > 50).all()


def test_collinear_features_outlast_the_ridge_and_nan_is_not_hidden():
    arms = [np.roll(np.eye(3), shift, axis=0) for shift in range(2)]
    env = bandit(arms, [1, -0.5, 0.3], [[0, 0.5, 1]] * 2, 0)
    agent = mj.agents.logit_ucb(logit_scale=1e3)
    played = mj.run(KEY, env, agent, 30_000)
    assert np.isfinite(played.state.theta).all()
    broken = played.state.replace(
        iterate=played.state.iterate._replace(theta=np.nan * played.state.theta)
    )
    assert np.isnan(agent.plan(KEY, env.model, broken).policy).all()


def test_rounding_neither_refutes_a_true_model_nor_beats_the_certificate():
    arms, same = [np.eye(3), np.eye(3)[::-1]], np.array([[1, 0, 0]] * 3)
    theta, prizes = [1, -0.5, 0.3], [[0, 0.5, 1]] * 3
    envs = [
        bandit(
            [*arms, same],
            theta,
            prizes,
            0,
            offsets=np.broadcast_to(offsets, (1, 4, 3)),
            bound=bound,
        )
        for offsets, bound in [([128, 129.3, 126], 3), ([0, 1.3, -2], 1000), ([0, -25, -25], 3)]
    ]
    results = mj.sweep(envs, mj.agents.certified_ucb(1e-3), 16, 2000, diagnostics=["refuted"])
    assert not results["refuted"].any()
    assert (results["certificate"] >= results["regret"]).all()


def test_the_certificate_holds_with_uncentred_features_and_a_rare_ruinous_outcome():
    def problem(year):
        return mj.envs.from_arrays(
            [[[[year], [year + 1]], [[0], [0]]]], np.zeros((1, 2, 2)), [[0, -1]], [-1], 1,
            offsets=[[[0, -9], [0, -np.inf]]], outcome_rewards=[[[0, -1e4], [0, 0]]],
        )  # fmt: skip

    envs, asked = [problem(0), problem(2024), problem(1e4)], ["covered", "refuted"]
    results = mj.sweep(envs, mj.agents.certified_ucb(), 64, 1000, diagnostics=asked)
    assert (results["certificate"] >= results["regret"]).all()
    assert (results["covered"].all("episode").mean("seed") >= 0.95).all()
    assert results["refuted"].any("episode").mean() <= 0.05


@pytest.mark.usually
def test_a_refutation_is_kept_for_good():
    line = np.array([[0], [1]])
    good, bad = (bandit([line], [theta], [[0, 1]], 0.5, bound=5) for theta in (2, -2))
    agent, model = mj.agents.certified_ucb(), bad.model
    trained = mj.run(KEY, good, agent, 3000).state
    refuted = mj.run(KEY, bad, agent, 3000, state=trained, first_episode=3001).state
    for state, rows in (refuted, 1), (trained, 3000):
        log = mj.logged(model, [0] * rows, [0] * rows, outcomes=[0] * rows)
        after = mj.replay(agent, model, log, state=state).state
        assert after.refuted
        assert agent.plan(KEY, model, after).certificate == 1
    assert not trained.refuted


def test_logit_ucb_takes_explicit_constants():
    agent = mj.agents.logit_ucb(radius=2, regularization=3)
    constants = agent.constants(mj.envs.riverswim().model)
    assert constants == {"radius": 2, "radius_growth": 0, "regularization": 3, "step_size": 1}
    with pytest.raises(ValueError, match="pass one of them"):
        mj.agents.logit_ucb(logit_scale=1, regularization=1)


def by_stage(problem, table):
    stages = np.moveaxis(np.asarray(table, float), 0, -1)
    stages = stages.reshape(-1, problem.S, problem.A, problem.U)
    return np.broadcast_to(stages, problem.mask.shape)


@pytest.mark.parametrize("shape", VARIED)
def test_certified_values_enclose_the_truth_and_match_linear_programmes(shape):
    problem, agent = random_problem(**SHAPES[shape]), mj.agents.certified_ucb()
    key, model, state = list(replay(problem, agent, mock.Mock(), episodes=150))[-1]
    plan, ends = agent.plan(key, model, state), [by_stage(problem, x) for x in state.intervals]
    policy = np.asarray(plan.policy, float)
    most = own.interval_values(problem, *ends)
    least = own.interval_values(problem, *ends, sign=-1, policy=policy)
    assert_allclose(plan.q, most, atol=3e-5)
    assert (plan.q >= most - 1e-6).all()
    gap = problem.arguments["initial_state"] @ (policy * (most - least))[0].sum(-1)
    assert_allclose(plan.certificate, gap, atol=2e-4)
    assert problem.value() - problem.value(policy) < gap


def test_a_refit_gives_the_documented_intervals():
    problem = random_problem(U=2, d=2, H=2)
    env, agent = mj.envs.from_arrays(**problem.arguments), mj.agents.certified_ucb(0.1)
    before = mj.run(KEY, env, agent, 320).state
    trajectory = mj.rollout(KEY, env, np.full((2, 4, 3), 1 / 3))
    after = agent.update(env.model, before, trajectory)
    unfitted = agent.update(env.model, before.replace(episodes=before.episodes + 1), trajectory)
    features, centre = (
        problem.features[1].reshape(12, 2, 2),
        np.asarray(agent.estimate(env.model, after)[1]),
    )
    counts, low, high = (np.asarray(x[:, 1].T, float) for x in (after.counts, *unfitted.intervals))
    level = np.log(2 * 2 / 0.1)
    radius, metric = own.ellipsoid_radius(features, [0] * 12, counts, low, centre, problem.B, level)
    lead = features[:, 0] - features[:, 1]
    fitted = 1 / (1 + np.exp(-lead @ centre - radius * own.norms(lead, metric)))
    assert (fitted < high[:, 0]).any()
    assert_allclose(after.intervals.high[0, 1], np.minimum(fitted, high[:, 0]), rtol=1e-4)


def test_frequency_intervals_share_half_of_delta():
    # RiverSwim's first and last states have two outcomes for swimming right, and the rest three.
    state = mj.agents.certified_ucb(0.1).init(mj.envs.riverswim(5).model)
    assert_allclose(np.exp(-state.level) * (2 + 3 * 3), 0.05, rtol=1e-5)


def test_sweeps_always_record_a_certificate_and_the_guarantee_holds():
    given = random_problem(**SHAPES["blocks, shared, tight"], extras=True).arguments
    idle = given["features"].copy()
    idle[..., given["features"].any(axis=(0, 1, 2)).argmax()] *= 1e-6
    envs = [
        mj.envs.from_arrays(**given | change)
        for change in (
            {},
            {"features": idle, "bound": 1e6, "rewards": given["rewards"] * 50 - 100},
            {"theta": given["theta"] * 100, "bound": None},
        )
    ]
    agents = {"certified": mj.agents.certified_ucb(), "uniform": mj.agents.uniform()}
    results = mj.sweep(envs, agents, 16, 600, diagnostics=["covered", "optimistic_share"])
    assert results["certificate"].sel(agent="uniform").isnull().all()
    ours = results.sel(agent="certified")
    holds = (ours.covered == 1) & (ours.optimistic_share == 1) & (ours.certificate >= ours.regret)
    assert (holds.all("episode").mean("seed") >= 0.9).all()
    assert (ours.certificate.isel(episode=-1) < ours.certificate.isel(episode=0) / 3).all()


def test_a_wrong_model_is_refuted_and_the_certificate_turns_trivial():
    env, agent = mj.envs.decoy_chain(KEY, states=3, actions=2, horizon=4), mj.agents.certified_ucb()
    # The hidden action's logit is 3, which this bound denies.
    env = env.replace(model=env.model.replace(bound=env.model.bound / 100))
    played = mj.run(KEY, env, agent, 200)
    assert played.state.refuted
    assert played.diagnostics["certificate"][-1] == 4
    assert np.isfinite(played.regret).all()


@pytest.mark.parametrize("options", [{"delta": 0}, {"delta": 1}, {"refit": 0}, {"refit": 1.5}])
def test_certified_ucb_refuses_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mj.agents.certified_ucb(**options)
