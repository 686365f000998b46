import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from tests.agents.replay import replay
from tests.oracles.likelihood import LikelihoodLearner
from tests.oracles.problem import SHAPES, Problem, random_problem

KEY = jax.random.key(0)


@pytest.mark.usually("blocks, shared, tight", "everything by stage")
@pytest.mark.parametrize("shape", [name for name in SHAPES if name not in ("tight ball", "shared")])
def test_ucrl_mnl_and_its_mle_match_scipy(shape):
    problem, constants = random_problem(**SHAPES[shape]), {"radius": 0.05, "regularization": 0.2}
    agent = mj.agents.ucrl_mnl(kappa=0.5, **constants)
    oracle = LikelihoodLearner(problem, kappa=0.5, **constants)
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4, rtol=0)
    estimates = np.atleast_2d(model.unpack(state.theta))
    assert_allclose(estimates, [oracle.mle(h) for h in range(len(estimates))], atol=2e-5)


def test_the_mle_converges_from_afar_on_separable_data():
    env = mj.envs.from_arrays([[[[0], [1]]]], [[[0, 0]]], [[0]], [1.0], horizon=1)
    estimator = mj.agents.MaximumLikelihood(1e-3)
    state = estimator.init(env.model).replace(counts=np.array([0, 10**6]).reshape(2, 1, 1))
    stored, _ = estimator.likelihood(env.model, state).minimise(env.model.pack(np.array([-30.0])))
    theta = env.model.unpack(stored).item()
    assert_allclose(1e6 / (1 + np.exp(theta)), 1e-3 * theta, rtol=1e-3)


SMALL = {"S": 3, "A": 2, "H": 3, "extras": True}
SETS = {
    "wide set, four outcomes": ({"d": 3, "U": 4, "norm": 3.0}, 6.0, 0.1),
    "set cut by the ball": ({"d": 2, "shared": True, "norm": 1.0, "slack": 1.0}, 2.0, 0.1),
    "blocks, ragged": ({"blocks": (1, 2), "shared": True, "ragged": True, "slack": 1.0}, 2.0, 1.0),
    "one dimension": ({"d": 1, "U": 4, "staged": True}, 0.7, 0.3),
}


@pytest.mark.usually("blocks, ragged")
@pytest.mark.parametrize("case", SETS)
def test_equation_6_matches_brute_force_at_feasible_points(case):
    shape, radius, ridge = SETS[case]
    problem, constants = (
        random_problem(**SMALL | shape),
        {"radius": radius, "regularization": ridge},
    )
    agent, oracle = mj.agents.ucrl_mnl_ll(**constants), LikelihoodLearner(problem, **constants)
    for key, model, state in replay(problem, agent, oracle, episodes=10):
        q = agent.plan(key, model, state).q
        assert_allclose(q, oracle.brute_force_q(5000), atol=1e-3, rtol=0, equal_nan=False)
        for h, stored in enumerate(state.solution.details.points):
            points = np.asarray(model.replace(shared=False).unpack(stored), float)
            assert np.linalg.norm(points, axis=-1).max() <= problem.B
            assert oracle.distance(h, points).max() <= radius
    assert (q < problem.H).any()


@pytest.mark.usually
def test_an_empty_set_gives_the_ball_point_nearest_to_the_mle():
    problem = Problem(
        {
            "features": np.array([[[[0.0], [1.0]]]]),
            "successors": np.zeros((1, 1, 2), int),
            "rewards": np.zeros((1, 1)),
            "outcome_rewards": np.array([[[0.0, 1.0]]]),
            "theta": np.zeros(1),
            "horizon": 1,
            "bound": 0.5,
        }
    )
    model = mj.envs.from_arrays(**problem.arguments).model
    agent = mj.agents.ucrl_mnl_ll(radius=0.5, regularization=0.1)
    state, success = agent.init(model), mj.Trajectory(*map(np.array, ([0, 0], [0], [1], [1.0])))
    for _ in range(30):
        state = agent.update(model, state, success)
    assert agent.estimate(model, state) > 3
    assert agent.diagnose(KEY, model, state, model.pack(np.zeros(1)))["empty_share"] == 1
    assert_allclose(agent.plan(KEY, model, state).q, 1 / (1 + np.exp(-0.5)), atol=1e-4)


def test_theory_constants_are_the_papers():
    env = mj.envs.random_mnl(KEY, bound=3)
    ridge = 8 * np.log(50 * 10 / 0.1)
    likelihood, gram = (
        factory(constants="theory", delta=0.1).constants(env.model, 50)
        for factory in (mj.agents.ucrl_mnl_ll, mj.agents.ucrl_mnl)
    )
    assert_allclose([likelihood["regularization"], gram["regularization"]], ridge, rtol=1e-6)
    assert_allclose(likelihood["radius"], 6 * np.sqrt(ridge), rtol=1e-6)
    kappa = mj.analysis.kappa_bound(env)
    assert_allclose(gram["radius"], np.sqrt(ridge) / kappa + 3 * np.sqrt(ridge / kappa), rtol=1e-5)


def test_equation_2_covers_a_large_parameter_of_small_features():
    features = [[[[0], [0.01]]]]
    env = mj.envs.from_arrays(features, [[[0, 0]]], [[0]], [100.0], 1, bound=100)
    played = mj.run(KEY, env, mj.agents.ucrl_mnl(constants="theory"), 500, diagnostics=["covered"])
    assert played.diagnostics["covered"].all()


def test_the_mle_converges_beside_an_outcome_that_costs_9999():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 1, 3, 2))
    features[0, 0, 1, 0] = 9999
    chosen = (features[:, 0] @ [-0.5, 1] + rng.gumbel(size=(60, 3))).argmax(1)
    model = mj.envs.model_from_arrays(features, np.zeros((60, 1, 3)), np.zeros((60, 1)), 1, bound=9)
    log = mj.logged(model, np.arange(60), np.zeros(60), outcomes=chosen)
    agent = mj.agents.exp_psrl(regularization=1)
    found = agent.estimate(model, mj.replay(agent, model, log).state)
    assert_allclose(found, mj.fit(model, log, regularization=1).theta, rtol=1e-4)


def test_a_vanishing_kappa_clips_every_value_and_stays_finite():
    env, agent = mj.envs.blind_river(3, 4, bound=500), mj.agents.ucrl_mnl(constants="theory")
    assert (agent.plan(KEY, env.model, mj.run(KEY, env, agent, 5).state).q == 4).all()
