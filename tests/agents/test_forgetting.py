"""Forgetting, and starting afresh."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from tests.agents.replay import replay
from tests.oracles.online import OnlineLearner
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)


def test_forgetting_scales_the_matrix_less_its_prior_before_each_update():
    class Forgetful(OnlineLearner):
        def update(self, trajectory):
            prior = 0.5 * np.eye(self.problem.d)
            self.matrix = prior + 0.8 * (self.matrix - prior)
            super().update(trajectory)

    problem, constants = random_problem(), {"radius": 0.1, "step_size": 1.0, "regularization": 0.5}
    agent, oracle = (
        mj.agents.ucrl_mnl_ol(forgetting=0.8, **constants),
        Forgetful(problem, **constants),
    )
    for key, model, state in replay(problem, agent, oracle):
        assert_allclose(agent.plan(key, model, state).q, oracle.q(), atol=1e-4)


@pytest.mark.parametrize("name", ["ucrl_mnl_plus", "orrl_mnl", "rrl_mnl", "greedy", "logit_ucb"])
def test_every_online_agent_takes_a_factor(name):
    factory, model = getattr(mj.agents, name), mj.envs.riverswim().model
    assert factory(forgetting=0.5).constants(model)["forgetting"] == 0.5
    assert factory(forgetting=1) == factory()
    for bad, message in (1.5, "at most 1"), (0, "above 0"), ("fast", "such as 0.99"):
        with pytest.raises(ValueError, match=message):
            factory(forgetting=bad)


@pytest.mark.usually
def test_forgetting_pays_after_a_switch_and_auto_costs_nothing_before_it(as_users_compile):
    logit_ucb = mj.agents.logit_ucb
    agents = mj.grid("fixed", logit_ucb, forgetting=[1 - 1e-7, 0.98])
    agents["auto"] = logit_ucb(forgetting="auto")
    env = mj.envs.abrupt_switch(KEY, at=1001, states=4, actions=3, horizon=6)
    curves = mj.sweep(env, agents, 16, 1500, batch_size=32)["cumulative_regret"].mean("seed")[:, 0]
    before = curves.sel(episode=1000).values
    never, fixed, auto = curves.sel(episode=1500).values - before
    assert never > 3 * max(fixed, auto)
    assert before[2] < 1.5 * before[0]


def test_a_restart_forgets_everything_also_in_a_live_loop():
    env, inner = mj.envs.blind_river(3, 4), mj.agents.ucbvi()
    agent = mj.agents.restarting(inner, every=20)
    played = mj.run(KEY, env, agent, 40)
    assert_allclose(played.regret[:20], mj.run(KEY, env, inner, 20).regret, atol=1e-6)
    assert_allclose(
        played.regret[20:], mj.run(KEY, env, inner, 20, first_episode=21).regret, atol=1e-6
    )

    agent, policy = mj.agents.restarting(inner, every=2), np.full((4, 3, 2), 0.5)
    state = agent.update(env.model, agent.init(env.model), mj.rollout(KEY, env, policy))
    assert state.state.counts.sum() == 4
    state = agent.update(env.model, state, mj.rollout(KEY, env, policy))
    jax.tree.map(assert_array_equal, state, agent.init(env.model))
    assert not mj.agents.restarting(mj.agents.certified_ucb(), 5).certifies


@pytest.mark.usually("forgetting")
@pytest.mark.parametrize("way", ["forgetting", "restarting"])
def test_replanning_goes_on_when_the_determinant_does_not_grow(way):
    greedy, env = mj.agents.greedy, mj.envs.blind_river(3, 4)
    inner = greedy(forgetting=0.9) if way == "forgetting" else mj.agents.restarting(greedy(), 50)
    plans = mj.run(KEY, env, mj.agents.replanning(inner), 400, diagnostics=["plans"])
    assert plans.diagnostics["plans"][-1] - plans.diagnostics["plans"][200] > 10


@pytest.mark.usually
@pytest.mark.parametrize("name", ["auto", "restarting"])
def test_they_are_agents_like_any_other(name, tmp_path):
    agents = mj.agents
    agent = (
        agents.logit_ucb(forgetting="auto")
        if name == "auto"
        else agents.restarting(agents.psrl(), 4)
    )
    env = mj.envs.unknown_rewards(mj.envs.riverswim(3, 4))
    mj.check_agent(agent, env)
    state = mj.run(KEY, env, agent, 7).state
    mj.save_state(tmp_path / "state.npz", agent, env.model, state)
    jax.tree.map(assert_array_equal, mj.load_state(tmp_path / "state.npz", agent, env.model), state)
