"""Exact values with no resets, against a linear programme."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import rel_entr

import mnljax as mj
from mnljax.conformance import REWRITINGS
from mnljax.kernels import balls
from mnljax.solvers import markov
from tests.oracles import long_run, written

KEY = jax.random.key(0)
SEEDS, DISCOUNTS = st.integers(0, 10**6), st.sampled_from([None, None, 0.5, 0.99])


def as_env(moves, rewards, discount=None):
    """Every state is listed as an outcome, so that all problems have one shape."""
    successors = np.broadcast_to(np.arange(len(moves)), moves.shape)
    offsets, start = np.log(np.where(moves > 0, moves, 1)), np.ones(len(moves)) / len(moves)
    tables = np.zeros((*moves.shape, 1)), successors, rewards, [0], 1
    env = mj.envs.from_arrays(*tables, mask=moves > 0, offsets=offsets, initial_state=start)
    return mj.envs.continuing(env, discount)


@settings(max_examples=150)
@given(SEEDS, DISCOUNTS)
def test_the_exact_solver(seed, discount):
    moves, rewards = long_run.random_problem(seed)
    mdp = markov.Mdp.of(np.arange(6)[:, None], moves.reshape(12, 6).T, rewards, np.eye(6)[0])
    leak = 1 - (discount or 1)
    policy = np.random.default_rng(seed).choice([1e-3, 1], (6, 2)) * (rewards > -np.inf)
    policy = (policy == policy.max(axis=1, keepdims=True)) * 1.0
    policy /= policy.sum(axis=1, keepdims=True)
    for found, wanted in (
        (markov.optimise(mdp, leak, 1)[2], long_run.optimal_values(moves, rewards, discount)),
        (
            markov.evaluate(mdp, policy, leak),
            long_run.policy_values(moves, rewards, policy, discount),
        ),
    ):
        assert_allclose(found.values if discount else found.gains, wanted, atol=1e-6)


@settings(max_examples=40)
@given(SEEDS, DISCOUNTS)
def test_values_policies_and_the_planner(seed, discount):
    moves, rewards = long_run.random_problem(seed)
    wanted = long_run.optimal_values(moves, rewards, discount)
    if not discount and np.ptp(wanted) > 1e-6:
        with pytest.raises(ValueError, match="gain depends on the start state"):
            as_env(moves, rewards)
        return
    env = as_env(moves, rewards, discount)
    plan = jax.jit(mj.planning.optimal_plan)(env.model, env.parameter)
    assert plan.converged
    values = [mj.policy_value(env, x) for x in (mj.optimal_policy(env), plan.policy)]
    values += [mj.optimal_value(env), plan.q[0].max(axis=1).mean()]
    assert_allclose(values, wanted.mean(), rtol=1e-4, atol=1e-4)
    own = np.asarray(mj.state_values(env))
    best = (rewards + (discount or 1) * moves @ own).max(axis=1)
    assert_allclose(best, own + (0 if discount else wanted), rtol=1e-5, atol=1e-5)


def test_riverswim_whatever_its_horizon_and_length():
    short, long = (mj.envs.continuing(mj.envs.riverswim(horizon=n)) for n in (1, 20))
    assert_allclose(mj.optimal_value(short), 0.428622, atol=1e-6)
    jax.tree.map(
        lambda x, y: assert_allclose(x, y, atol=1e-6), short.model.payoffs, long.model.payoffs
    )
    river = mj.envs.continuing(mj.envs.riverswim(200))
    assert_allclose(mj.optimal_value(river), 3 / 7, atol=1e-6)
    trap = np.eye(2)[np.minimum(np.arange(200), 1)]  # it takes about 7^200 steps to fall in
    assert_allclose(mj.policy_value(river, trap), 0.005, rtol=1e-6)


@pytest.mark.usually("mapped features", "shifted rewards", "unreachable state")
@pytest.mark.parametrize("name", REWRITINGS)
def test_rewritings(name):
    first = written.random_written(1)
    problem = written.rewritten(first, [name], 0)
    envs = [mj.envs.continuing(x.env()) for x in (first, problem)]
    gaps = [np.sort(np.ravel(x.optimum.gaps))[::-1] for x in envs]
    own = gaps[1][gaps[1] < 10 * problem.unit][:8] / problem.unit
    assert name == "unreachable state" or np.allclose(own, gaps[0][:8], atol=1e-4)
    gain = mj.optimal_value(envs[0]) * problem.unit + problem.shift
    assert_allclose(mj.optimal_value(envs[1]), gain, rtol=1e-5)


@pytest.mark.parametrize("discount", [None, 0.9])
def test_derivatives_of_a_value(discount):
    """The chain ends in one of two closed classes."""
    successors = np.array([[[0, 1, 2]], [[1, 3, 3]], [[2, 2, 2]], [[1, 3, 1]]]).repeat(2, axis=1)
    rng = np.random.default_rng(0)
    features, policy = rng.normal(size=(4, 2, 3, 1)), np.full((4, 2), 0.5)
    rewards = [[0, 0], [1, 0], [1, 0.2], [1, 0.5]]
    env = mj.envs.continuing(mj.envs.from_arrays(features, successors, rewards, [0.3], 1), discount)

    def value(theta):
        return mj.policy_value(env.with_theta(theta[None], 1), policy)

    slope = (value(np.array(0.32)) - value(np.array(0.28))) / 0.04
    assert abs(slope) > 1e-3
    assert_allclose(jax.grad(value)(0.3), slope, rtol=5e-3)


def test_the_mean_sum_of_gaps_is_the_shortfall_of_the_rewards():
    env, even = mj.envs.continuing(mj.envs.blind_river(3)), np.full((3, 2), 0.5)
    regret = mj.run(KEY, env, mj.agents.uniform(), 16_000).regret

    def step(state, key):
        played = mj.rollout(key, env, even, state)
        return played.states[1], played.rewards[0]

    rewards = jax.lax.scan(step, 0, jax.random.split(KEY, 16_000))[1]
    assert_allclose(regret.mean(), mj.optimal_value(env) - rewards.mean(), rtol=0.03)
    assert_allclose(regret.mean(), mj.optimal_value(env) - mj.policy_value(env, even), rtol=0.03)


@given(SEEDS, st.sampled_from([1e-5, 0.01, 0.5, 5]))
def test_the_best_mean_on_a_ball(seed, radius):
    rng = np.random.default_rng(seed)
    p, values = rng.multinomial(6, np.ones(4) / 4) / 6, rng.normal(size=4)
    ball = np.append(p, 0), radius, np.arange(5) < 4
    found = [jax.jit(f)(ball, np.append(values, 9)) for f in (balls.best_in_l1, balls.best_in_kl)]
    within = [
        {"type": "ineq", "fun": lambda q: 1 - rel_entr(p, q).sum() / radius},
        {"type": "eq", "fun": lambda q: q.sum() - 1},
    ]
    options = {"constraints": within, "bounds": [(1e-12, 1)] * 4, "tol": 1e-10}
    in_kl = -minimize(lambda q: -q @ values, p + 1e-9, **options).fun
    assert_allclose(found, [long_run.best_in_l1(p, radius, values), in_kl], atol=2e-4)


@pytest.mark.usually("queue")
@pytest.mark.parametrize("name", ["queue", "two states", "factored", "discounted"])
def test_instances(name):
    env = {
        "queue": lambda: mj.envs.priced_queue(capacity=4),
        "two states": lambda: mj.envs.two_states(KEY, dim=3),
        "factored": lambda: mj.envs.continuing(mj.envs.sysadmin(3)),
        "discounted": lambda: mj.envs.continuing(mj.envs.blind_river(3), 0.9),
    }[name]()
    mj.check_env(env)
    assert name != "two states" or np.isclose(mj.optimal_value(env), 0.3 / 0.4)


def test_gymnasium_never_ends_the_path():
    env = mj.interop.to_gymnasium(mj.envs.continuing(mj.envs.riverswim()))
    env.reset(seed=0)
    steps = [env.step(1) for _ in range(100)]
    assert not any(terminated or truncated for _, _, terminated, truncated, _ in steps)
    assert max(observation[1] for observation, *_ in steps) == 5


STAYING = np.eye(2)[:, None]


@pytest.mark.parametrize(
    ("build", "discount", "message"),
    [
        (mj.envs.riverswim, 1, "discount is 1; .* between 0 and 1"),
        (mj.envs.riverswim, 0, "between 0 and 1"),
        (mj.envs.riverswim, np.nan, "between 0 and 1"),
        (lambda: written.random_written(0, shared=False).env(), None, "θ .* differ by stage"),
        (
            lambda: mj.envs.from_tabular(STAYING, np.eye(2)[..., None], 2),
            0.5,
            "rewards differ by stage",
        ),
        (
            lambda: mj.envs.from_tabular(STAYING, [[0], [1]], 2, initial_state=[0.5, 0.5]),
            None,
            "state 1 it is 1 more",
        ),
        (lambda: mj.envs.logistic_bandit(np.eye(2), [1, 0]), None, "finite states"),
    ],
)
def test_refusals(build, discount, message):
    with pytest.raises(ValueError, match=message):
        mj.envs.continuing(build(), discount)


@pytest.mark.parametrize("wrap", [mj.envs.shown_start, lambda x: mj.envs.switching([x, x], at=[5])])
def test_it_cannot_change(wrap):
    with pytest.raises(ValueError, match="no resets"):
        wrap(mj.envs.continuing(mj.envs.riverswim()))
