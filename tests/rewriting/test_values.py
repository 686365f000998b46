"""Exact values, policies and regret agree with float64, however a problem is written."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.conformance import REWRITINGS, Written
from mnljax.conformance.rewriting import PENALTY
from tests.oracles import cases, written

# Each new shape compiles anew, so those that change it come together.
RESHAPING = ["forbidden action", "ruinous action", "unreachable state", "masked outcome"]
OTHERS = [name for name in REWRITINGS if name not in RESHAPING]
seeds = st.integers(0, 2**32)


def assert_exact(env, problem):
    errors = written.errors(env, problem)
    assert errors["V*"] < 1e-6
    assert errors["optimal_policy"] < 1e-5
    assert errors["regret"] < 1e-5
    assert errors["policy_value"] < 1e-6


@settings(max_examples=200)
@given(seeds, st.booleans(), st.booleans(), st.sets(st.sampled_from(OTHERS)))
def test_from_arrays(seed, staged, reshaped, names):
    first = written.random_written(seed, shared=not staged, staged=staged)
    problem = written.rewritten(first, names | set(RESHAPING * reshaped), seed)
    assert_allclose(written.value(problem) / problem.unit, written.value(first), atol=1e-5)
    assert_exact(problem.env(), problem)


@settings(max_examples=8)
@given(seeds, st.sets(st.sampled_from(OTHERS)))
def test_from_function(seed, names):
    first = written.random_written(seed, shared=True, staged=False)
    problem = written.rewritten(first, names | set(RESHAPING), seed)
    tables = problem.successors[0], problem.features[0], problem.outcome_rewards[0]

    def outcomes(*pair):
        listed = zip(*(x[pair] for x in tables), problem.offsets[0][pair], strict=True)
        return [(s, x, paid + problem.rewards[0][pair], offset) for s, x, paid, offset in listed]

    starts, actions = dict(enumerate(problem.initial)), range(problem.rewards.shape[-1])
    env = mj.envs.from_function(outcomes, starts, actions, problem.theta, problem.horizon)
    assert_exact(env, problem)


def over_states(seed, names):
    """A problem whose outcome u is state u, as importers of whole tables need."""
    first = written.random_written(seed, U=4)
    first = first._replace(
        successors=np.indices(first.successors.shape)[-1],
        offsets=np.where(first.offsets > -np.inf, first.offsets, -9),
        outcome_rewards=0 * first.outcome_rewards,
    )
    problem = written.rewritten(first, names, seed)
    chances = written.probabilities(problem)[0]
    table = np.einsum("sau,saut->sat", chances, np.eye(len(chances))[problem.successors[0]])
    return problem, table


def from_tabular(problem, table):
    return mj.envs.from_tabular(table, problem.rewards[0], 5, initial_state=problem.initial)


def from_factored(problem, table):
    return mj.envs.from_factored(
        [table], [[0]], problem.rewards[0], 5, initial_state=problem.initial
    )


def flattened(problem, table):
    return mj.envs.flattened(from_factored(problem, table))


def from_exponential_family(problem, table):
    states, actions, _ = table.shape
    rng = np.random.default_rng(0)
    psi, phi = 1e4 + rng.normal(size=(states, 1)), rng.normal(size=(states, actions, 2)) * [1e3, 1]
    theta = np.array([1e-3, -1])
    base = 1e-30 * table * np.exp(-(phi @ theta)[..., None] * (psi[:, 0] - 1e4))
    return mj.envs.from_exponential_family(
        psi, phi, np.eye(2)[:, None], problem.rewards[0], theta, 5,
        base=base, initial_state=problem.initial,
    )  # fmt: skip


def from_gymnasium(problem, table):
    env = gymnasium.Env()
    env.observation_space, env.action_space = map(gymnasium.spaces.Discrete, table.shape[:2])
    env.P = [
        [[(p, t, reward, False) for t, p in enumerate(row)] for row, reward in zip(*x, strict=True)]
        for x in zip(table, problem.rewards[0], strict=True)
    ]
    return mj.envs.from_gymnasium(env, 5, initial_state=problem.initial)


@pytest.mark.usually("from_tabular", "from_factored", "from_exponential_family", "from_gymnasium")
@pytest.mark.parametrize(
    "importer", [from_tabular, from_factored, flattened, from_exponential_family, from_gymnasium]
)
@settings(max_examples=8)
@given(seeds, st.sets(st.sampled_from(OTHERS)))
def test_importers_of_tables(importer, seed, names):
    problem, table = over_states(seed, names | set(RESHAPING))
    assert_exact(importer(problem, table), problem)


@settings(max_examples=8)
@given(seeds)
def test_shops_and_bandits_with_mapped_features(seed):
    rng = np.random.default_rng(seed)
    rows, theta, prices = rng.normal(size=(3, 3)), rng.normal(size=3), rng.random(3)
    tame = written.random_written(0)._replace(features=rows, theta=theta)
    mapped, unit = REWRITINGS["mapped features"](tame, rng), 10 ** rng.uniform(-9, 9)
    for make, scale in (
        (lambda x, u: mj.envs.from_logistic_bandit(x.features, x.theta, 4), 1),
        (
            lambda x, u: mj.envs.from_assortment(
                x.features, u * prices, x.theta, 4, inventory=1, shelf=2
            ),
            unit,
        ),
    ):
        expected = written.value(Written.of(make(tame, 1)))
        assert_allclose(mj.optimal_value(make(mapped, unit)), scale * expected, rtol=1e-6)


def test_a_grid_with_a_shifted_state_and_a_forbidden_action():
    def build(year, actions):
        return mj.envs.on_grid(
            lambda s: s, lambda s, a: a, [[[1]]], lambda s, a: s - year if a < 2 else -np.inf,
            [0.7], 4, grid=year + np.linspace(-1, 1, 5), actions=actions, initial_state=year,
        )  # fmt: skip

    expected = written.value(Written.of(build(0, [-1, 1])))
    assert_allclose(mj.optimal_value(build(2024, [-1, 1, 2])), expected, rtol=1e-6)


@settings(max_examples=8)
@given(seeds, st.sets(st.sampled_from(OTHERS)))
def test_a_new_theta_and_new_features_are_as_exact(seed, names):
    problem = written.rewritten(written.random_written(seed), names, seed)
    env = problem._replace(theta=0 * problem.theta).env().with_theta(problem.theta)
    assert_exact(env, problem)
    assert_allclose(env.theta, problem.theta, rtol=1e-6)
    features = problem.features[0] if len(problem.features) == 1 else problem.features
    seen = mj.envs.with_features(env, features, bound=1).model
    assert_allclose(
        seen.probabilities(seen.pack(problem.theta)), env.dynamics().probabilities, atol=1e-6
    )


@settings(max_examples=10)
@given(seeds, st.sets(st.sampled_from([x for x in OTHERS if x != "another order"])))
def test_fit(seed, names):
    first = written.random_written(seed)
    problem, rng = written.rewritten(first, names, seed), np.random.default_rng(seed)
    states, actions = rng.integers(4, size=600), rng.integers(3, size=600)
    ends = written.probabilities(first)[0, states, actions].cumsum(-1)
    outcomes = (rng.random((600, 1)) > ends).sum(-1)
    fits = [
        mj.fit(model, mj.logged(model, states, actions, outcomes=outcomes))
        for model in (first.env().model, problem.env().model)
    ]
    assert_allclose(fits[1].log_likelihood, fits[0].log_likelihood, rtol=1e-6)
    fitted = [x._replace(theta=fit.theta) for x, fit in zip((first, problem), fits, strict=True)]
    assert_allclose(*map(written.probabilities, fitted), atol=1e-5)


def test_an_environment_that_is_traced_keeps_its_digits_too():
    problem = written.rewritten(written.random_written(1), list(REWRITINGS), 1)
    env, policy = problem.env(), written.sensible_policy(problem)
    regret = jax.jit(lambda env: env.dynamics().regret(policy.astype("f")))(env)
    expected = written.value(problem) - written.value(problem, policy)
    assert_allclose(regret, expected, atol=1e-5 * problem.unit)


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("penalty", [1e5, 1e6, 1e9, 1e30, np.finfo(float).max, np.inf])
def test_two_penalised_actions(penalty):
    rng = np.random.default_rng(0)
    table, rewards = rng.dirichlet(np.ones(4), (4, 3)), rng.random((4, 3))
    rewards[0, 2] = rewards[3, 1] = -penalty
    env, agent, key = (
        mj.envs.from_tabular(table, rewards, 20),
        mj.agents.logit_ucb(),
        jax.random.key(0),
    )
    assert_allclose(mj.optimal_value(env), 11.093627, rtol=1e-6)
    played, problem = mj.run(key, env, agent, 300), Written.of(env)
    policy = agent.plan(key, env.model, agent.init(env.model)).policy
    assert_allclose(played.regret[0], 11.093627 - written.value(problem, policy), atol=1e-5)
    assert played.regret[-100:].mean() < 0.01


@pytest.mark.usually(every=2)
@pytest.mark.parametrize(
    ("rewards", "horizon"),
    [
        ([0.9, 0.5, -1e5], 100),
        ([0.9, 0.85, -1000], 100),
        ([1e9 + 1, 1e9, 1e9], 100),
        ([0.9, 0.899, 0], 2000),
    ],
)
def test_one_state_with_nothing_to_learn(rewards, horizon):
    env = mj.envs.from_tabular(np.ones((1, 3, 1)), [rewards], horizon)
    assert_allclose(mj.optimal_value(env), horizon * rewards[0], rtol=1e-7)
    assert (mj.optimal_policy(env)[..., 0] == 1).all()
    assert not mj.run(jax.random.key(0), env, mj.agents.logit_ucb(), 3).regret.any()
    even = np.broadcast_to(np.float32([0.5, 0.5, 0]), (horizon, 1, 3))
    assert_allclose(env.dynamics().regret(even), horizon * (rewards[0] - rewards[1]) / 2, rtol=1e-4)


@pytest.mark.parametrize("absorbing", [False, True])
def test_a_long_horizon_beside_a_state_that_pays_nothing(absorbing):
    table = np.zeros((2, 3, 2))
    table[0, :2, 0] = table[0, 2, 1] = table[1, :, int(absorbing)] = 1
    gap = 1e-3 if absorbing else 2e-5
    env = mj.envs.from_tabular(
        table, [[0.9, 0.9 - gap, 0], [0, 0, 0]], 3000, initial_state=[0.5, 0.5]
    )
    assert (mj.optimal_policy(env)[:, 0, 0] == 1).all()
    assert not mj.run(jax.random.key(0), env, mj.agents.logit_ucb(), 2).regret.any()


def test_symmetric_actions_stay_tied():
    features = np.array([[[[1, 0], [0, 0]], [[0, 1], [0, 0]], [[0.3, 0.7], [0, 0]]]] * 2)
    successors, rewards = np.broadcast_to([1, 0], (2, 3, 2)), [[0] * 3, [1] * 3]
    env = mj.envs.from_arrays(features, successors, rewards, [0.7, 0.7], 5)
    assert_allclose(mj.optimal_policy(env), 1 / 3)


def test_a_shift_of_one_stage_costs_no_digits():
    first = written.random_written(0, staged=True)
    problem = first._replace(rewards=first.rewards + PENALTY * np.eye(5)[2][:, None, None])
    assert_allclose(problem.env().dynamics().gaps, first.env().dynamics().gaps, atol=1e-6)


def test_actions_that_float32_cannot_tell_apart_are_refused():
    table, rewards = np.full((2, 2, 2), 0.5), np.array([[0, 1], [1e9, 1e9 + 1]])
    with pytest.raises(ValueError, match=r"span 1e\+09, but no action .* float32 cannot"):
        mj.envs.from_tabular(table, rewards, 5)
    with jax.enable_x64():
        assert (mj.optimal_policy(mj.envs.from_tabular(table, rewards, 5))[..., 1] == 1).all()
    table[:, 0] = 0.4, 0.6  # now actions change how often the large reward comes
    assert (mj.optimal_policy(mj.envs.from_tabular(table, rewards, 5))[:-1, :, 0] == 1).all()


def wreck(loss, logit):
    """A machine that may be wrecked whether or not it is serviced, at a cost of 3."""
    features = np.zeros((2, 2, 2, 1))
    features[0, 1, 1] = 1
    return Written(
        features[None], np.broadcast_to([0, 1], (1, 2, 2, 2)),
        np.broadcast_to([0, logit], (1, 2, 2, 2)), np.array([[[0, -3], [-loss, -loss]]]),
        np.zeros((1, 2, 2, 2)), np.array([-1.0]), np.eye(2)[0], 10,
    )  # fmt: skip


def test_a_rare_loss_that_cannot_be_avoided_is_no_reason_to_refuse():
    for loss, logit in (1e6, -12), (1e9, -20):
        assert_exact(wreck(loss, logit).env(), wreck(loss, logit))


def test_a_sink_that_would_make_the_other_rewards_underflow_is_refused():
    problem = wreck(1e38, -3)
    offsets = problem.offsets.astype(float)
    offsets[0, 0, 1, 1] = -np.inf
    with pytest.raises(ValueError, match="use a smaller penalty, or forbid"):
        problem._replace(offsets=offsets).env()


def test_a_penalty_of_a_few_ranges_sets_no_scale():
    first = written.random_written(0, H=40)
    problem = first.with_copy(2, np.random.default_rng(0))
    problem.rewards[:, :, -1] -= 5
    assert_allclose(*(x.env().model.payoffs.standard.span for x in (first, problem)))


@pytest.mark.parametrize("dtype", [int, np.float32, float])
def test_a_quadratic_trend_in_calendar_years(dtype):
    first, year = written.random_written(0), 2017 + np.arange(12).reshape(4, 3)
    features = np.zeros_like(first.features)
    features[0, :, :, 1] = np.stack([year**0, year, year**2], -1)
    problem = first._replace(features=features, theta=np.array([1 - 2020**2 / 4, 1010, -1 / 4]))
    assert_exact(problem._replace(features=features.astype(dtype)).env(), problem)


def test_the_gradient_in_a_feature_that_is_zero_so_far_and_in_rewards_beside_unread_entries():
    first, allowed = written.random_written(0), np.arange(12).reshape(4, 3) != 1
    first = first._replace(rewards=np.where(allowed, first.rewards, -np.inf))

    def problem(x, xp=np):
        return first._replace(
            features=first.features * xp.array([1, 1, x]), rewards=(1 + x) * first.rewards
        )

    def value(x):
        features = jnp.where(allowed[..., None, None], problem(x, jnp).features[0], np.nan)
        rewards = (1 + x) * np.where(allowed, first.rewards[0], 0)
        env = mj.envs.from_arrays(
            features, first.successors[0], rewards, first.theta, 5, available=allowed,
            offsets=first.offsets[0], outcome_rewards=first.outcome_rewards[0],
            initial_state=first.initial,
        )  # fmt: skip
        return mj.optimal_value(env)

    expected = (written.value(problem(1e-6)) - written.value(problem(-1e-6))) / 2e-6
    assert_allclose(jax.jit(jax.grad(value))(0.0), expected, rtol=1e-4)


def test_family_formulas_are_in_the_users_coordinates():
    given = cases.family_arguments()
    env = mj.envs.from_exponential_family(**given | {"phi": given["phi"] * [1e3, 1e-2]})
    roots = given["matrices"] @ (given["phi"][1, 0] * [1e3, 1e-2])
    assert_allclose(mj.family.gram(env.model, 1, 0), roots @ roots.T, rtol=1e-4)
