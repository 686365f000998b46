import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mnljax as mj
from mnljax.solvers.dirichlet import dirichlet
from tests.agents.replay import noise_of, replay
from tests.oracles import peers
from tests.oracles.likelihood import ImplicitLearner
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
ONLINE = {"radius": 0.1, "step_size": 1.7, "regularization": 0.8}
shapes = pytest.mark.parametrize(
    "shape", ["ragged", "blocks, shared, tight", "everything by stage"]
)


def assert_same_plans(problem, agent, oracle):
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4, rtol=0)
    assert (oracle.q() < problem.H).any()


def test_ucrl_mnl_plus():
    problem = random_problem()
    oracle = peers.PlusLearner(problem, **ONLINE | {"radius": 0.3})
    assert_same_plans(problem, mj.agents.ucrl_mnl_plus(**ONLINE | {"radius": 0.3}), oracle)
    assert (oracle.q() > problem.H).any()


@pytest.mark.usually("blocks, shared, tight")
@shapes
def test_implicit_mirror_descent(shape):
    problem, parts = random_problem(**SHAPES[shape]), mj.agents
    estimator = parts.ImplicitMirrorDescent(step_size=6.0, regularization=0.5)
    agent = parts.ModelBasedAgent(estimator, parts.Ellipsoid(0.1), parts.TaylorBonus())
    oracle = ImplicitLearner(problem, radius=0.1, step_size=6.0, regularization=0.5)
    assert_same_plans(problem, agent, oracle)


RANDOMISED = {
    "rrl_mnl": (peers.RrlLearner, {"radius": 0.2, "kappa": 0.3, "regularization": 1}),
    "orrl_mnl": (peers.OrrlLearner, ONLINE),
}


@pytest.mark.usually("rrl_mnl-ragged", "orrl_mnl-blocks, shared, tight")
@shapes
@pytest.mark.parametrize("name", RANDOMISED)
def test_randomised_agents_with_the_same_noise(name, shape):
    problem, (learner, constants) = random_problem(**SHAPES[shape]), RANDOMISED[name]
    agent, oracle = getattr(mj.agents, name)(**constants), learner(problem, **constants)
    noise = jax.jit(noise_of)
    for key, model, state in replay(problem, agent, oracle):
        oracle.noise = np.asarray(noise(agent, key, model, state))
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4, rtol=0)

    draws = jax.vmap(noise, (None, 0, None, None))(agent, jax.random.split(KEY, 2000), model, state)
    chances = problem.H * (problem.U if name == "orrl_mnl" else 1)
    assert draws.shape[1] == np.ceil(1 - np.log(chances) / stats.norm.logcdf(1))
    roots = np.linalg.cholesky(oracle.matrix[[problem.owner(h) for h in range(problem.H)]])
    whitened = np.einsum("hij,nmhi->nmhj", roots, draws) / constants["radius"]
    covariance = np.cov(whitened.reshape(-1, problem.H * problem.d).T)
    assert_allclose(covariance, np.eye(len(covariance)), atol=0.05)


@pytest.mark.usually(
    "hoeffding-0.1-ragged",
    "bernstein-0.4-everything by stage",
    "hoeffding-None-everything by stage",
    "bernstein-None-blocks, shared, tight",
)
@shapes
@pytest.mark.parametrize(
    ("bonus", "radius"),
    [("hoeffding", 0.1), ("bernstein", 0.4), ("hoeffding", None), ("bernstein", None)],
)
def test_ucbvi(shape, bonus, radius):
    problem = random_problem(**SHAPES[shape])
    agent = mj.agents.ucbvi(bonus=bonus, radius=radius, constants="tuned" if radius else "theory")
    oracle = peers.UcbviLearner(problem, bonus, radius)
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4, rtol=0)


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("bonus", ["hoeffding", "bernstein"])
def test_ucbvi_with_the_papers_bonus_once_it_is_under_the_cap(bonus):
    problem = random_problem(S=2, A=1, H=3, shared=True)
    env, agent = (
        mj.envs.from_arrays(**problem.arguments),
        mj.agents.ucbvi(bonus=bonus, constants="theory"),
    )
    state, oracle = mj.run(KEY, env, agent, 99_999).state, peers.UcbviLearner(problem, bonus)
    oracle.last, oracle.episode = np.asarray(agent.plan(KEY, env.model, state).q), 100_001
    state = mj.run(KEY, env, agent, 1, state=state).state
    oracle.counts = lambda h, s, a: np.asarray(state.counts)[:, 0, s]
    assert state.counts.sum() == 300_000
    assert oracle.q()[-1].max() < 3
    assert_allclose(agent.plan(KEY, env.model, state).q, oracle.q(), atol=1e-4)


@pytest.mark.usually("0.3-ragged", "0.3-blocks, shared, tight", "None-everything by stage")
@shapes
@pytest.mark.parametrize("radius", [0.3, None])
def test_ucrl_vtr(shape, radius):
    problem, constants = random_problem(**SHAPES[shape]), {"radius": radius, "regularization": 0.5}
    agent = mj.agents.ucrl_vtr(constants="tuned" if radius else "theory", **constants)
    assert_same_plans(problem, agent, peers.VtrLearner(problem, **constants))


@pytest.mark.usually("ragged")
@shapes
def test_psrl_plans_in_a_draw_from_the_posterior(shape):
    problem = random_problem(**SHAPES[shape])
    agent, oracle = mj.agents.psrl(concentration=0.7), peers.CountingLearner(problem)
    *_, (key, model, state) = replay(problem, agent, oracle)
    draws = jax.vmap(agent.draw, (0, None, None))(jax.random.split(KEY, 4000), model, state)

    def at(table, h, s, a):
        return np.asarray(table)[..., h % state.shape[1], s * problem.A + a][
            ..., problem.mask[h, s, a]
        ]

    for h, s, a in np.ndindex(problem.H, problem.S, problem.A):
        assert_array_equal(at(state, h, s, a), oracle.counts(h, s, a))
        posterior = oracle.counts(h, s, a) + 0.7
        assert_allclose(at(draws, h, s, a).mean(0), posterior / posterior.sum(), atol=0.025)
    drawn = agent.draw(key, model, state)
    expected = problem.backward(lambda h, s, a, values: at(drawn, h, s, a) @ values)
    assert_allclose(agent.plan(key, model, state).q, expected, atol=1e-5)


@pytest.mark.parametrize("concentration", [(0.3, 0.5), (1, 1), (4, 0.9), (3e5, 1e6)])
def test_dirichlet_marginals_are_beta(concentration):
    keys = jax.random.split(KEY, 50_000)
    draw = jax.vmap(dirichlet, (0, None, None), -1)
    draws = jax.jit(draw)(keys, np.array([*concentration, 5.0]), np.array([True, True, False]))
    assert not draws[2].any()
    assert stats.kstest(draws[0], stats.beta(*concentration).cdf).pvalue > 0.001


def test_dirichlet_draws_are_distributions_at_a_tiny_concentration():
    draws = jax.jit(dirichlet)(KEY, np.full((3, 3000), 1e-8), np.ones((3, 1), bool))
    assert_allclose(draws.sum(0), 1, atol=1e-6)
    assert_allclose(draws.mean(1), 1 / 3, atol=0.04)


def test_theory_constants_are_refused_where_the_paper_has_none():
    with pytest.raises(ValueError, match="the paper of psrl gives no value"):
        mj.agents.psrl(constants="theory")


@pytest.mark.parametrize("name", ["rrl_mnl", "orrl_mnl", "ucrl_mnl_plus"])
def test_the_theory_constants_of_cho_et_al_are_wired_in(name):
    model = mj.envs.random_mnl(KEY, bound=3).model
    found = getattr(mj.agents, name)(constants="theory").constants(model, 1000)
    eta = np.log(4) / 2 + 4
    expected = (1, 1) if name == "rrl_mnl" else (eta, 96 * eta * 8)
    assert_allclose([found["step_size"], found["regularization"]], expected, rtol=1e-5)
    assert found["radius"] > 1000


@pytest.mark.parametrize(
    ("name", "constant"), [("ucbvi", "radius"), ("ucrl_vtr", "regularization")]
)
def test_gradients_are_finite_with_no_data(name, constant):
    model = mj.envs.riverswim(3, 4).model

    def optimism(value):
        agent = getattr(mj.agents, name)(**{constant: value})
        return agent.plan(KEY, model, agent.init(model)).q.sum()

    assert np.isfinite(jax.grad(optimism)(0.5))


def test_how_a_reward_is_split_between_pair_and_outcomes_changes_no_plan():
    arguments, agent = random_problem(extras=True).arguments, mj.agents.ucrl_vtr()
    moved = {
        "rewards": arguments["rewards"] + 10,
        "outcome_rewards": arguments["outcome_rewards"] - 10,
    }
    envs = [mj.envs.from_arrays(**arguments | change) for change in ({}, moved)]
    assert_allclose(
        *(agent.plan(KEY, env.model, agent.init(env.model)).q for env in envs), atol=1e-4
    )


def test_a_smaller_delta_widens_a_tuned_radius():
    model = mj.envs.riverswim().model
    usual, cautious = (
        mj.agents.orrl_mnl(delta=d).constants(model)["radius"] for d in (None, 0.05**4)
    )
    assert_allclose(cautious, 2 * usual)
