"""The bandit agents play live, beside their transcriptions in NumPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import mnljax as mj
from mnljax.experiments.catalogue import BANDIT_AGENTS, PLAIN_AGENTS
from mnljax.solvers import sublevel
from tests.oracles import bandits

KEY, THETA, BOUND = jax.random.key(0), np.array([1.2, -1.5]), 2.5
PRICES = np.array([1, 0.9, 0.7, 0.5, 0.2])
STEPS = {"radius": 0.7, "step_size": 3.5, "regularization": 0.5}
THEORY = {"constants": "theory"}
CASES = {
    "ofuglb": (THEORY, bandits.Ofuglb, 1),
    "ofuglb_e": (THEORY, bandits.OfuglbE, 1),
    "ecolog": (THEORY, bandits.Ecolog, 1),
    "glb_omd": (THEORY, bandits.GlbOmd, 1),
    "ofu_mnl_plus": (STEPS, partial(bandits.MirrorDescent, **STEPS), 3),
    "ucb_mnl": (THEORY, bandits.UcbMnl, 3),
}


def on_circle(rng):
    angles = rng.uniform(0, 2 * np.pi, 5)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def live_model(shelf):
    first = on_circle(np.random.default_rng(1))
    if shelf == 1:
        return mj.envs.logistic_bandit(first, None, BOUND)
    return mj.envs.assortment_bandit(first, PRICES, None, shelf, BOUND)


def played(agent, oracle, shelf, rounds, check):
    rng, model = np.random.default_rng(0), live_model(shelf)
    state = agent.init(model)
    for number in range(rounds):
        items = on_circle(rng) * rng.uniform(0.5, 1, (5, 1))
        today = model.with_items(items)
        plan = agent.plan(jax.random.fold_in(KEY, number), today, state)
        chosen = np.ravel(plan.policy)[np.ravel(plan.policy) >= 0]
        check(number, items, np.asarray(plan.q), chosen)
        outcome = rng.choice(len(chosen) + 1, p=softmax(np.append(0, items[chosen] @ THETA)))
        told = outcome if shelf == 1 else [-1, *chosen][outcome]
        state = agent.update(today, state, mj.Trajectory(None, plan.policy, told))
        oracle.learn(items[chosen], outcome)
    return model, state


@pytest.mark.usually("ofuglb", "ofu_mnl_plus")
@pytest.mark.parametrize("name", CASES)
def test_choices_match_a_transcription(name):
    options, learner, shelf = CASES[name]
    oracle, prices = learner(2, BOUND, shelf), PRICES if shelf > 1 else np.ones(5)

    def check(number, items, q, chosen):
        if number < 5 or number % 10 == 9:
            wanted = oracle.utilities(items)
            np.testing.assert_allclose(q, wanted, rtol=2e-3, atol=5e-3)
            earned = bandits.revenue(wanted[chosen], prices[chosen])
            assert earned > bandits.best_revenue(wanted, prices, shelf) - 1e-3

    agent = BANDIT_AGENTS[name](**options)
    model, state = played(agent, oracle, shelf, 200 if name == "ofuglb" else 50, check)
    np.testing.assert_allclose(agent.estimate(model, state), oracle.theta, atol=1e-3)


@pytest.mark.usually
@pytest.mark.parametrize("shelf", [3])
def test_ts_mnl_draws_from_its_normal(shelf):
    agent, oracle = mj.agents.ts_mnl(radius=2, regularization=1), bandits.UcbMnl(2, BOUND, shelf)
    model, state = played(agent, oracle, shelf, 20, lambda *_: None)
    q = jax.vmap(lambda key: agent.plan(key, model, state).q)(jax.random.split(KEY, 4000))
    draws = np.linalg.lstsq(np.asarray(model.items).T, np.asarray(q).T)[0]
    white = np.linalg.cholesky(oracle.matrix).T @ (draws - oracle.theta[:, None]) / 2
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(2), atol=0.08)


@pytest.mark.usually
@pytest.mark.parametrize("shelf", [1, 3])
def test_the_certified_bounds_hold_the_whole_mixture_set(shelf):
    """The set is found on a grid, with its evidence by quadrature."""
    oracle, prices = bandits.Learner(2, BOUND, shelf), PRICES if shelf > 1 else np.ones(5)
    oracle.step = lambda *_: None
    agent = mj.agents.certified_ucb()
    model, state = played(agent, oracle, shelf, 300, lambda *_: None)
    axis = np.linspace(-5, 5, 101)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    losses, squares = np.array([oracle.loss(x)[0] for x in grid]), (grid**2).sum(1)
    prior = np.exp(-squares / BOUND**2) / (np.pi * BOUND**2) * 0.1**2
    level = -np.log(np.exp(-losses) @ prior * 0.05)
    utilities = grid[(losses <= level) & (squares <= BOUND**2)] @ np.asarray(model.items)
    plan = agent.plan(KEY, model, state)
    slack = plan.q - utilities.max(0)
    assert (slack > 0).all()
    assert (
        slack < np.ptp(utilities, axis=0)
    ).all()  # an ellipsoid around it is up to twice as wide
    own = np.ravel(plan.policy)[np.ravel(plan.policy) >= 0]
    for x in utilities[::5]:
        regret = bandits.best_revenue(x, prices, shelf) - bandits.revenue(x[own], prices[own])
        assert regret <= plan.certificate


@pytest.mark.usually
@pytest.mark.parametrize(
    "name", [*BANDIT_AGENTS, "logit_ucb", "certified_ucb", "greedy", "uniform"]
)
def test_conformance(name):
    mj.check_agent(PLAIN_AGENTS[name](), mj.envs.random_arms(KEY, arms=4))


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("psrl", lambda: mj.envs.logistic_bandit(np.eye(2), THETA), "a logistic bandit"),
        ("ucrl_mnl_ol", lambda: mj.envs.logistic_bandit(np.eye(2), THETA), "a logistic bandit"),
        ("ofuglb", lambda: mj.envs.logistic_bandit("ball", THETA), "no ellipsoid"),
        ("ecolog", lambda: mj.envs.assortment_bandit(np.eye(2), 1, THETA, 2), "use ofu_mnl_plus"),
        ("glb_omd", mj.envs.riverswim, "is for bandits"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(name, env, message):
    with pytest.raises(ValueError, match=message):
        mj.run(KEY, env(), PLAIN_AGENTS[name](), 2)


@pytest.mark.usually
@pytest.mark.parametrize("shelf", [1, 2])
def test_features_in_raw_units_do_not_void_the_certificate(shelf):
    rng = np.random.default_rng(0)
    rooms = np.column_stack([np.ones(8), rng.uniform(60, 300, 8), rng.integers(1, 6, 8)])
    theta, keys = [-0.5, -0.01, 0.6], jax.random.split(KEY, 4000)
    env = (
        mj.envs.logistic_bandit(rooms, theta)
        if shelf == 1
        else mj.envs.assortment_bandit(rooms, 1, theta, shelf)
    )
    log = jax.vmap(
        lambda key: mj.rollout(key, env, env.model.any_choice(jax.random.fold_in(key, 1)))
    )(keys)
    agent = mj.agents.certified_ucb()
    plan = agent.plan(KEY, env.model, mj.replay(agent, env.model, log).state)
    assert mj.optimal_value(env) - mj.policy_value(env, plan.policy) <= plan.certificate < 0.5


@pytest.mark.parametrize(("bound", "level"), [(30, 15.5), (100, 15.0), (100, 4.2)])
def test_the_search_keeps_its_digits_where_the_loss_is_steep_and_straight(bound, level):
    """After one failed pull the loss is softplus(θ)."""

    def moments(theta):
        p = jax.nn.sigmoid(theta)
        return jax.nn.softplus(theta[0]), p, (p * jax.nn.sigmoid(-theta))[None]

    levels, centre = level + np.linspace(0, 1, 40, dtype="float32"), jnp.zeros((1, 1))
    region = sublevel.Sublevel(moments, levels, jnp.float32(bound), jnp.float32(1))
    found = jax.jit(lambda x: sublevel.highest(region, x, centre, moments(centre)))(
        jnp.ones((1, 40))
    )
    np.testing.assert_array_less(abs(found - np.log(np.expm1(levels)) - 0.005), 0.005 + 1e-6)


def rewritten_shop(shelf, count=12):
    """As it is; in another order, with prices in cents; and with its features mixed and scaled."""
    rng = np.random.default_rng(0)
    items, theta = np.c_[np.ones(count), rng.normal(size=(count, 2))], np.array([-1.5, 1, -0.5])
    prices, order = rng.uniform(1, 5, count), rng.permutation(count)
    left, right = np.linalg.qr(rng.normal(size=(2, 3, 3)))[0]
    mixing = left * [0.01, 1, 100] @ right
    forms = [
        (items, prices, theta),
        (items[order], 100 * prices[order], theta),
        (items @ mixing, prices, np.linalg.solve(mixing, theta)),
    ]
    if shelf == 1:
        return [mj.envs.logistic_bandit(x, theta) for x, _, theta in forms], np.ones(3)
    return [mj.envs.assortment_bandit(*form, shelf) for form in forms], np.array([1, 100, 1])


@pytest.mark.usually
@pytest.mark.parametrize("name", [*BANDIT_AGENTS, "logit_ucb", "certified_ucb"])
def test_defaults_learn_as_well_after_rewriting(name, as_users_compile):
    """The last form's ball is loose. It is all that restrains OFUGLB's MLE, so that is left out."""
    envs, units = rewritten_shop(3 if name not in BANDIT_AGENTS or "mnl" in name else 1)
    if name == "ofuglb":
        envs, units = envs[:2], units[:2]
    results = mj.sweep(envs, {name: PLAIN_AGENTS[name](), "even": mj.agents.uniform()}, 48, 300)
    own, uniform = np.median(results["cumulative_regret"][..., -1], axis=-1) / units
    assert own.max() < uniform.min() / 3
    assert own.max() < (2.5 if name == "certified_ucb" else 1.6) * own.min()


@pytest.mark.usually
def test_many_items_get_the_choice_of_a_search_of_all(monkeypatch):
    (env, *_), _ = rewritten_shop(3, count=200)
    agent = mj.agents.certified_ucb()
    state = mj.run(KEY, env, agent, 100).state
    lazy = agent.plan(KEY, env.model, state)
    monkeypatch.setattr("mnljax.agents.exploration.certified_utilities._MOST_SEARCHES", 200)
    jax.clear_caches()
    whole = agent.plan(KEY, env.model, state)
    assert set(lazy.policy.tolist()) == set(whole.policy.tolist())
    assert (lazy.q > whole.q + 0.01).any()
    np.testing.assert_allclose(lazy.certificate, whole.certificate, rtol=1e-3)


@pytest.mark.usually
def test_data_that_refute_the_bound_void_the_certificate():
    model, agent = mj.envs.logistic_bandit([[1], [-1]], None, bound=0.5), mj.agents.certified_ucb()
    log = mj.logged(model, None, np.zeros(500, int), outcomes=np.arange(500) % 20 > 0)
    plan = agent.plan(KEY, model, mj.replay(agent, model, log).state)
    assert (plan.policy, plan.certificate) == (0, 1)
