"""The θ that Exp-UCRL and Exp-PSRL plan in, and how they fit the rest of mnljax."""

from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

import mnljax as mj
from tests.oracles import cases
from tests.oracles.family import Discrete, Posterior

KEY = jax.random.key(0)
TWO_FACTORS = partial(cases.factored, sizes=(2, 2), parents=((1,), (0,)), local=((0, 1), (0, 0)))


def thetas(agent, env, state, count):
    draw = jax.vmap(agent.chosen_theta, (0, None, None))
    return np.asarray(draw(jax.random.split(KEY, count), env.model, state), float)


@pytest.mark.usually("family")
@pytest.mark.parametrize(
    "case", [cases.family, TWO_FACTORS, cases.linear, partial(cases.mnl, d=2, H=2, extras=True)]
)
def test_optimistic_theta_is_in_the_set_and_as_good_as_slsqp(case):
    for seed, episodes, radius in [(0, 0, 1.0), (1, 3, 6.0), (2, 40, 3.0)]:
        env, data, matrix = case(seed)
        agent = mj.agents.exp_ucrl(radius=radius, regularization=1, warm_up=0)
        state, posterior = cases.explored(env, data, agent, episodes), Posterior(data, matrix)
        best = posterior.most_optimistic(radius, starts=8)
        for theta in thetas(agent, env, state, 3):
            assert posterior.excess(theta) <= radius * (1 + 1e-4)
            assert data.value(theta.ravel()) >= best - 1e-3


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("case", [cases.family, cases.linear])
def test_plan_is_optimal_for_the_chosen_theta(case):
    (env, data, _), agent = case(), mj.agents.exp_psrl(warm_up=0)
    state = cases.explored(env, data, agent, 2)
    imagined = env.with_theta(agent.chosen_theta(KEY, env.model, state))
    value = mj.policy_value(imagined, agent.plan(KEY, env.model, state).policy)
    assert value == pytest.approx(data.value(np.asarray(imagined.theta, float)), rel=1e-5)


def coin_data(successes, failures):
    """Two actions, whose logits are θ₀ and (θ₀ + θ₁)·0.7."""
    features = np.zeros((1, 2, 2, 2))
    features[0, :, 1] = [[1, 0], [0.7, 0.7]]
    env = mj.envs.from_arrays(features, np.zeros((1, 2, 2)), [[0, 0]], [0, 0], horizon=1)
    data = Discrete.over_states(features, np.zeros((1, 2, 2)), np.zeros((1, 2)), 1, np.ones(1))
    agent = mj.agents.exp_psrl(regularization=0.1)
    state = agent.init(env.model)
    for action, outcome in np.ndindex(2, 2):
        step = mj.Trajectory(np.zeros(2, int), np.array([action]), np.array([outcome]), np.zeros(1))
        for _ in range((failures, successes)[outcome][action]):
            state = agent.update(env.model, state, step)
            data.observe(step)
    return env, state, Posterior(data, 0.1 * np.eye(2))


def distance(draws, posterior):
    """The largest Kolmogorov-Smirnov distance of a coordinate from its grid-integrated law."""
    axis, weights = posterior.on_grid(limit=16, points=201)
    margins = weights.sum(1), weights.sum(0)
    laws = [partial(np.interp, xp=axis, fp=(m.cumsum() - m / 2) / m.sum()) for m in margins]
    return max(stats.kstest(x, law).statistic for x, law in zip(draws.T, laws, strict=True))


@pytest.mark.usually("successes1-failures1-True")
@pytest.mark.parametrize(
    ("successes", "failures", "laplace_is_wrong"),
    [((12, 9), (8, 11), False), ((80, 0), (0, 3), True)],
)
def test_draws_match_the_grid_integrated_posterior(successes, failures, laplace_is_wrong):
    env, state, posterior = coin_data(successes, failures)
    exact, laplace = (
        thetas(mj.agents.exp_psrl(regularization=0.1, sampler=sampler), env, state, 20_000)
        for sampler in ("metropolis", "laplace")
    )
    assert distance(exact, posterior) < 0.015
    assert (distance(laplace, posterior) > 0.1) == laplace_is_wrong


@pytest.mark.parametrize("penalty", [None, np.diag(np.arange(1.0, 7)) + 0.3])
def test_gaussian_draws_are_exactly_the_posterior(penalty):
    env, data, matrix = cases.linear()
    agent = mj.agents.exp_psrl(regularization=2, penalty=penalty)
    state = cases.explored(env, data, agent, 3)
    posterior = Posterior(data, 2 * (matrix if penalty is None else penalty))
    draws = thetas(agent, env, state, 20_000) - posterior.mode
    whitened = draws @ np.linalg.cholesky(posterior.hessian())
    np.testing.assert_allclose(whitened.T @ whitened / len(draws), np.eye(6), atol=0.04)


@pytest.mark.usually
@pytest.mark.parametrize("factory", [mj.agents.exp_ucrl, mj.agents.exp_psrl])
def test_one_sweep_learns_every_kind_of_model(factory):
    envs = {
        "factored": mj.envs.sysadmin(3),
        "LQ": mj.envs.laplacian(),
        "grid": mj.envs.sinusoidal(47),
    }
    agent = factory(evaluations=12) if factory is mj.agents.exp_ucrl else factory()
    results = mj.sweep(envs, agent, 16, 80, diagnostics=True).squeeze("agent")
    regret = results["regret"].mean("seed")
    assert (regret[:, -20:].mean("episode") < regret[:, :10].mean("episode") / 10 + 1e-4).all()
    assert np.isnan(results["states"].sel(instance="LQ"))
    optimism = results["optimistic"].mean(["seed", "episode"])
    if factory is mj.agents.exp_ucrl:
        assert (optimism > 0.8).all()
    else:
        assert (abs(optimism - 0.5) < 0.25).all()
        rates = results["acceptance_rate"].mean(["seed", "episode"])
        assert 0.8 < rates.sel(instance="factored") < 1
        assert np.isnan(rates.sel(instance="LQ"))


@pytest.mark.usually
def test_warm_up_plays_noise_and_is_counted_in_the_regret():
    env = mj.envs.laplacian()
    results = mj.sweep(env, mj.agents.exp_psrl(), 1000, 40).squeeze()
    assert not results["failed"].any()
    length = int(results["warm_up"])
    noise = mj.optimal_value(env) - mj.policy_value(env, mj.LinearPolicy(np.zeros((3, 3)), 1.0))
    np.testing.assert_allclose(results["regret"][:, :length].median("seed"), noise, rtol=1e-5)
    assert results["regret"][:, length].median() < noise / 10


def test_states_too_large_for_float32_do_not_spoil_the_estimate():
    env, agent = mj.envs.linear_quadratic(3, 1, 1, 1, horizon=100), mj.agents.exp_psrl()
    runs = jax.vmap(lambda key: mj.run(key, env, agent, 20))(jax.random.split(KEY, 32))
    assert not np.isfinite(runs.regret[:, 0]).any()  # no control at all overflows
    assert (runs.regret[:, -1] < -0.1 * mj.optimal_value(env)).all()


@pytest.mark.usually
def test_the_chain_mixes_under_a_very_weak_prior():
    """With 28 outcomes never seen, the posterior has a cliff on one side of each."""
    env = mj.envs.from_arrays(np.eye(30)[None, None], np.zeros((1, 1, 30)), [[0]], np.zeros(30), 1)
    agent = mj.agents.exp_psrl(regularization=0.01)
    state = agent.init(env.model)
    state = state.replace(counts=state.counts.at[:2, 0, 0].set(np.array([59, 40])))
    step = mj.Trajectory(np.zeros(2, int), np.zeros(1, int), np.zeros(1, int), np.zeros(1))
    draws = thetas(agent, env, agent.update(env.model, state, step), 400)
    # For an exact draw, E[θ·∇L(θ)] = d, by parts.
    gradients = 100 * special.softmax(draws, axis=1) - np.pad([60, 40], (0, 28)) + 0.01 * draws
    centred = draws - draws.mean(0)
    assert (centred * gradients).sum(1).mean() == pytest.approx(30, rel=0.12)


@pytest.mark.usually
@pytest.mark.parametrize("case", [partial(cases.family, blocks=True, q=4, d=5), cases.linear])
def test_a_full_penalty_conforms(case):
    env = case()[0]
    penalty = cases.definite(np.random.default_rng(0), env.model.dim)
    mj.check_agent(mj.agents.exp_psrl(penalty=penalty, sampler="laplace"), env)


@pytest.mark.usually
def test_tied_actions_are_tried_evenly():
    env, agent = mj.envs.decoy_chain(KEY, states=3, actions=4, horizon=4), mj.agents.exp_ucrl()
    plans = jax.vmap(agent.plan, (0, None, None))(
        jax.random.split(KEY, 600), env.model, agent.init(env.model)
    )
    shares = plans.policy[:, 0, 0, 1:].mean(0)
    assert np.ptp(shares) < 0.1


@pytest.mark.parametrize(
    "name", ["ucrl_mnl_ol", "ucrl_mnl_ll", "ucrl_vtr", "ucbvi", "psrl", "uniform"]
)
def test_agents_for_finite_states_refuse_other_models(name):
    agent, env = getattr(mj.agents, name)(), mj.envs.laplacian()
    for start in (partial(agent.init, env.model), partial(mj.run, KEY, env, agent, 1)):
        with pytest.raises(ValueError, match="needs finite states and actions"):
            start()
    with pytest.raises(ValueError, match=r"agents\['b'\] cannot run on envs\[0\]"):
        mj.sweep(env, {"a": mj.agents.exp_psrl(), "b": agent}, 10**6, 10**6)
    if name not in ("psrl", "uniform"):
        with pytest.raises(ValueError, match="flattened"):
            agent.init(mj.envs.sysadmin(2).model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": np.ones((18, 18))}, "penalty is not positive definite"),
        ({"penalty": [1, 0]}, r"penalty\[1\] is 0"),
        ({"penalty": np.eye(2)}, "penalty is for d = 2, but this model has d = 18"),
        ({"sampler": "laplas"}, "did you mean 'laplace'"),
        ({"warm_up": 1.5}, "warm_up is 1.5"),
        ({"steps": 0}, "steps is 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mj.run(KEY, mj.envs.laplacian(), mj.agents.exp_psrl(**options), 1)


@pytest.mark.usually
@pytest.mark.parametrize(
    "factory", [partial(mj.agents.exp_ucrl, evaluations=6), mj.agents.exp_psrl]
)
def test_a_wide_batch_with_a_parameter_per_stage_matches_single_runs(factory):
    """Such a batch holds its tables in another order."""
    env, agent = (
        cases.mnl(d=9, H=3, ragged=True)[0],
        factory(constants="theory", penalty=np.arange(1.0, 10)),
    )
    recorded = "acceptance_rate" if factory is mj.agents.exp_psrl else "confidence_radius"
    batch = mj.sweep(env, agent, 16, 4, batch_size=16, diagnostics=[recorded]).squeeze()
    for seed in (0, 15):
        alone = mj.run(mj.run_key(KEY, 0, seed), env, agent, 4, diagnostics=[recorded])
        np.testing.assert_allclose(batch[recorded][seed], alone.diagnostics[recorded], rtol=1e-3)
        np.testing.assert_allclose(batch["regret"][seed], alone.regret, atol=1e-5)
