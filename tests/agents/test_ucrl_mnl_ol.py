import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from tests.agents.replay import replay
from tests.oracles.online import OnlineLearner
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
CONSTANTS = {"radius": 0.1, "step_size": 1.7, "regularization": 0.8}


@pytest.mark.usually(
    "dense", "tight ball", "ragged", "blocks, shared, tight", "everything by stage", "ones"
)
@pytest.mark.parametrize("shape", SHAPES)
def test_q_values_match_algorithm_2(shape):
    problem = random_problem(**SHAPES[shape])
    agent, oracle = mj.agents.ucrl_mnl_ol(**CONSTANTS), OnlineLearner(problem, **CONSTANTS)
    for key, model, state in replay(problem, agent, oracle, episodes=60):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4, rtol=0)
    assert (oracle.q() < problem.H).any()
    assert_allclose(model.unpack(state.theta), oracle.theta[0 if model.shared else ...], atol=1e-4)
    if SHAPES[shape].get("slack") == 1:
        assert oracle.projections > 10


def test_float64_matches_to_rounding(float64):
    problem = random_problem(**SHAPES["blocks, shared, tight"])
    agent, oracle = mj.agents.ucrl_mnl_ol(**CONSTANTS), OnlineLearner(problem, **CONSTANTS)
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-10, rtol=0)


def test_theory_constants_are_the_papers():
    model = mj.envs.random_mnl(KEY, bound=3).model
    found = mj.agents.ucrl_mnl_ol(constants="theory", delta=0.1).constants(model, episode=50)
    eta = np.log(5) / 2 + 4
    lam, log = 84 * np.sqrt(2) * eta * 11, np.log(2 * 10 * np.sqrt(101) / 0.1)
    inner = (3 * np.log(251) + 3) * (17 * lam / 16 + 2 * np.sqrt(lam) * log + 16 * log**2) + 2
    inner += np.sqrt(6) * 7 * eta / 6 * 8 * np.log(1 + 51 / (2 * lam))
    assert_allclose(found["step_size"], eta, rtol=1e-6)
    assert_allclose(found["regularization"], 6278, atol=1)
    assert_allclose(found["radius"], np.sqrt(2 * eta * inner + 4 * lam * 9), rtol=1e-5)


@pytest.mark.parametrize("constants", ["tuned", "theory"])
def test_explicit_constants_override_either_set(constants):
    arguments = random_problem().arguments
    small = arguments | {name: arguments[name] / 100 for name in ("features", "rewards")}
    agent = mj.agents.ucrl_mnl_ol(constants=constants, **CONSTANTS)
    for episode in 1, 1000:
        found = agent.constants(mj.envs.from_arrays(**small).model, episode)
        assert {name: float(value) for name, value in found.items()} == pytest.approx(CONSTANTS)


def test_with_theory_constants_every_value_is_clipped_and_play_is_uniform():
    env, agent = mj.envs.decoy_chain(KEY), mj.agents.ucrl_mnl_ol(constants="theory")
    plan = agent.plan(KEY, env.model, mj.run(KEY, env, agent, 20).state)
    assert (plan.q == 12).all()
    assert_allclose(plan.policy, 1 / 6)


@pytest.mark.parametrize(
    ("feature_scale", "reward_scale", "shift"), [(1e4, 1, 0), (1, 250, -1000), (1, 1e12, 0)]
)
def test_large_scales_come_back_in_the_users_units(feature_scale, reward_scale, shift):
    base = random_problem().arguments
    base["features"] /= np.linalg.norm(base["features"], axis=-1).max()
    base["rewards"] = (base["rewards"] - base["rewards"].min()) / np.ptp(base["rewards"])
    scaled = base | {
        "features": base["features"] * feature_scale,
        "theta": base["theta"] / feature_scale,
        "bound": base["bound"] / feature_scale,
        "rewards": base["rewards"] * reward_scale + shift,
    }
    agent = mj.agents.ucrl_mnl_ol()
    envs = [mj.envs.from_arrays(**arguments) for arguments in (base, scaled)]
    runs = [mj.run(KEY, env, agent, 20) for env in envs]
    q = [agent.plan(KEY, env.model, run.state).q for env, run in zip(envs, runs, strict=True)]
    assert_allclose(runs[1].regret / reward_scale, runs[0].regret, atol=1e-5)
    assert_allclose(
        q[1], q[0] * reward_scale + shift * np.arange(4, 0, -1)[:, None, None], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"radius": -1}, "radius is -1.0"),
        ({"radius": float("nan")}, "radius is nan"),
        ({"radius": [0.1, 0.2]}, "radius has shape"),
        ({"step_size": 0}, "step_size is 0.0; pass a finite number above 0"),
        ({"regularization": "big"}, "regularization must hold real numbers"),
        ({"delta": 1}, "delta is 1.0; pass a finite number above 0 and below 1"),
        ({"constants": "theroy"}, "did you mean 'theory'"),
    ],
)
def test_bad_constants_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mj.agents.ucrl_mnl_ol(**arguments)
