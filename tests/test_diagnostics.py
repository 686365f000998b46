import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from tests.agents.replay import replay
from tests.oracles.online import OnlineLearner
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)


@pytest.mark.parametrize("radius", [0.02, 0.5, 5.0])
def test_each_diagnostic_matches_numpy(radius):
    problem = random_problem(**SHAPES["everything by stage"])
    constants = {"radius": radius, "step_size": 1.0, "regularization": 1.0}
    agent, oracle = mj.agents.ucrl_mnl_ol(**constants), OnlineLearner(problem, **constants)
    *_, (_, _, state) = replay(problem, agent, oracle)
    env = mj.envs.from_arrays(**problem.arguments)
    found = mj.run(KEY, env, agent, 1, state=state, diagnostics=True).diagnostics

    q, errors = oracle.q(), oracle.theta - problem.theta
    best = problem.backward(lambda h, s, a, v: problem.p(h, s, a, problem.theta[h]) @ v)
    bonuses = [
        oracle.bonus(h, s, a, problem.p(h, s, a, oracle.theta[h]), oracle.matrix[h])
        for h, s, a in np.ndindex(q.shape)
    ]
    expected = {
        "covered": np.einsum("hi,hij,hj->h", errors, oracle.matrix, errors).max() <= radius**2,
        "optimistic": q[0].max(-1) @ problem.arguments["initial_state"] >= problem.value(),
        "optimistic_share": (q >= best - 1e-9).mean(),
        "clipped_share": (q == problem.H)[:-1][problem.mask[:-1].sum(-1) > 1].mean(),
        "estimation_error": np.linalg.norm(errors, axis=1).mean(),
        "bonus": np.mean(bonuses),
    }
    assert expected["covered"] == (radius == 5)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(found[name], float(value), rtol=1e-4, err_msg=name)


@pytest.mark.usually
def test_a_sweep_records_what_each_agent_has_and_changes_no_result():
    env = mj.envs.blind_river(3, 4)
    names = "ucrl_mnl_ol", "ucrl_mnl_ll", "ucrl_mnl", "ucrl_vtr", "ucbvi"
    agents = {name: getattr(mj.agents, name)(constants="theory") for name in names}
    results = mj.sweep(env, agents, 4, 20, diagnostics=True, batch_size=4)
    assert (results["optimistic_share"] == 1).all()
    assert (results["covered"].drop_sel(agent="ucbvi") == 1).all()
    assert results["covered"].sel(agent="ucbvi").isnull().all()
    assert (results["bonus"] > 0).all()
    assert (results["planner_residual"].sel(agent="ucrl_mnl_ll") < 1e-3).all()
    assert (results["estimator_residual"].sel(agent="ucrl_mnl") < 1e-3).all()
    plain = mj.sweep(env, agents["ucrl_mnl_ol"], 4, 20, batch_size=4)
    assert_array_equal(plain["regret"][0], results["regret"][0])
    assert "covered" not in plain


@pytest.mark.usually("ucrl_mnl", "ucrl_vtr")
@pytest.mark.parametrize("name", ["ucrl_mnl_ll", "ucrl_mnl", "ucrl_vtr"])
def test_a_tiny_set_is_seen_to_miss_the_truth(name):
    agent = getattr(mj.agents, name)(radius=1e-3)
    found = mj.run(KEY, mj.envs.blind_river(3, 4), agent, 5, diagnostics=["covered"]).diagnostics
    assert list(found) == ["covered"]
    assert not found["covered"].any()


def test_clipping_is_seen_in_the_users_units():
    arguments = random_problem().arguments
    env = mj.envs.from_arrays(**arguments | {"rewards": 37 * arguments["rewards"] - 1000})
    for radius, share in (0, 0), (100, 1):
        run = mj.run(KEY, env, mj.agents.ucrl_mnl_ol(radius=radius), 2, diagnostics="clipped_share")
        assert_allclose(run.diagnostics["clipped_share"], share)


def test_diagnostics_that_are_off_are_never_traced():
    class Secretive(mj.agents.base.Uniform):
        def diagnose(self, *arguments):
            raise RuntimeError("traced")

    assert mj.run(KEY, mj.envs.riverswim(), Secretive(), 2).diagnostics == {}
    with pytest.raises(RuntimeError, match="traced"):
        mj.run(KEY, mj.envs.riverswim(), Secretive(), 2, diagnostics=True)


def test_an_unknown_diagnostic_is_refused():
    with pytest.raises(ValueError, match="did you mean 'covered'"):
        mj.sweep(mj.envs.riverswim(), mj.agents.greedy(), 1, 10**6, diagnostics=["coverd"])


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("name", ["ucrl_mnl_ol", "ucrl_vtr"])
def test_the_summary_says_when_an_agent_is_clipped_although_some_steps_are_certain(name):
    agents = {
        "theory": getattr(mj.agents, name)(constants="theory"),
        "uniform": mj.agents.uniform(),
    }
    results = mj.sweep(
        mj.envs.needle(KEY, actions=4, dim=2), agents, 1, 3, diagnostics="clipped_share"
    )
    text = mj.analysis.summary_text(results)
    assert "theory: 100% of its Q-values are still clipped" in text
    assert text.count("still clipped") == 1


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1, -100)])
def test_uniform_play_is_neither_optimistic_nor_clipped_at_any_scale(scale, shift):
    arguments = random_problem().arguments
    env = mj.envs.from_arrays(**arguments | {"rewards": scale * arguments["rewards"] + shift})
    found = mj.run(KEY, env, mj.agents.uniform(), 1, diagnostics=True).diagnostics
    assert found["optimistic"] == found["clipped_share"] == 0
