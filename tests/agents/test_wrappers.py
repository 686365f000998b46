import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax.agents import Wrapper, replanning
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)
PROBLEM = random_problem()
ENV = mj.envs.from_arrays(**PROBLEM.arguments)
AGENT = mj.agents.ucrl_mnl_ol(radius=0.2, regularization=0.1)


def episodes(agent, count):
    """The plans, and the states before them, in a user's own loop with the keys of `run`."""
    state, update = agent.init(ENV.model), jax.jit(agent.update)
    for episode in range(1, count + 1):
        own, others = jax.random.split(jax.random.fold_in(KEY, episode))
        plan = agent.plan(own, ENV.model, state)
        yield plan, state
        state = update(ENV.model, state, mj.rollout(others, ENV, plan.policy))


def test_a_plan_stands_until_a_determinant_has_doubled():
    agent, last, planned_at, regrets, plans = replanning(AGENT), None, 0, [], 0
    for plan, state in episodes(agent, 40):
        hessians = np.asarray(state.state.iterate.hessian, float)[:, :, 0]
        sizes = np.linalg.det(np.moveaxis(hessians, -1, 0))
        if (sizes >= 2 * planned_at).any():
            last, planned_at, plans = AGENT.plan(KEY, ENV.model, state.state), sizes, plans + 1
        assert_allclose(plan.q, last.q, atol=1e-5)
        regrets.append(mj.optimal_value(ENV) - mj.policy_value(ENV, plan.policy))
    assert 3 < plans < 25

    first = mj.run(KEY, ENV, agent, 20, state=agent.init(ENV.model))
    second = mj.run(KEY, ENV, agent, 20, state=first.state, first_episode=21)
    assert_allclose(np.append(first.regret, second.regret), regrets, atol=1e-5)
    assert second.state.plans == plans


@pytest.mark.usually
def test_runs_of_a_batch_replan_each_in_their_own_time():
    agents = {str(factor): replanning(AGENT, factor) for factor in (1, 2, 1e30)}
    results = mj.sweep(ENV, agents, 4, 40, batch_size=12, diagnostics="plans")
    plans = results["plans"][:, 0, :, -1]
    assert (plans[0] == 40).all()
    assert (plans[2] == 1).all()
    assert len(np.unique(results["plans"][1, 0], axis=0)) == 4
    for row, agent in enumerate([AGENT, agents["2"]]):
        alone = mj.run(mj.run_key(KEY, 0, 3), ENV, agent, 40).regret
        assert_allclose(results["regret"][row, 0, 3], alone, atol=1e-5)


@pytest.mark.usually("ucrl_vtr")
@pytest.mark.parametrize("name", ["psrl", "ucbvi", "ucrl_vtr"])
def test_a_factor_of_one_changes_nothing(name):
    agent = getattr(mj.agents, name)()
    plain, wrapped = (mj.run(KEY, ENV, x, 12).regret for x in (agent, replanning(agent, 1)))
    assert_allclose(wrapped, plain, atol=1e-5)


def test_new_rewards_bring_a_new_plan():
    agent = replanning(AGENT)
    *_, state = (state for _, state in episodes(agent, 40) if not state.due)
    repriced = mj.envs.from_arrays(
        **PROBLEM.arguments | {"rewards": 1 - PROBLEM.arguments["rewards"]}
    )
    found, fresh = (
        x.plan(KEY, repriced.model, own) for x, own in [(agent, state), (AGENT, state.state)]
    )
    assert_allclose(found.q, fresh.q, atol=1e-5)


def test_what_cannot_replan_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        replanning(AGENT, 0.5)
    with pytest.raises(ValueError, match="no matrix"):
        replanning(mj.agents.uniform()).init(ENV.model)
    with pytest.raises(ValueError, match="another kind of agent"):
        replanning(AGENT).plan(KEY, ENV.model, AGENT.init(ENV.model))


class Counting(Wrapper):
    def init(self, model):
        return self.agent.init(model), 0

    def inner(self, state):
        return state[0]

    def with_inner(self, state, inner):
        return inner, state[1]

    def update(self, model, state, trajectory):
        return super().update(model, state, trajectory)[0], state[1] + 1


def test_a_wrapper_passes_on_all_that_it_does_not_override():
    plain, wrapped = (mj.run(KEY, ENV, x, 40) for x in (AGENT, Counting(AGENT)))
    assert wrapped.state[1] == 40
    assert_array_equal(wrapped.regret, plain.regret)
    estimate = Counting(AGENT).estimate(ENV.model, wrapped.state)
    assert_array_equal(estimate, AGENT.estimate(ENV.model, plain.state))
    assert not Counting(AGENT).takes_pieces
    hooks = {name for name in vars(mj.agents.Agent) if not name.startswith("_")}
    assert hooks - vars(Wrapper).keys() == {"standard_units", "begun"}  # which follow from others


class Forgetful(mj.agents.ModelBasedAgent):
    def update(self, model, state, trajectory):
        return state


def test_replanning_calls_an_update_that_is_overridden():
    forgetful = Forgetful(AGENT.estimator, AGENT.confidence, AGENT.exploration)
    step = mj.rollout(KEY, ENV, np.full((4, 4, 3), 1 / 3))
    agent = replanning(Counting(forgetful))
    inner, count = agent.update(ENV.model, agent.init(ENV.model), step).state
    assert (inner.episodes, count) == (0, 1)
    agent = replanning(Wrapper(forgetful))
    assert agent.update(ENV.model, agent.init(ENV.model), step).state.episodes == 0


def test_an_experiment_file_names_the_wrapped_agent(tmp_path):
    text = 'seeds = 1\nepisodes = 1\n[envs.riverswim]\n[agents.replanning]\nagent = "ucbvi"\n'
    (file := tmp_path / "e.toml").write_text(text + "factor = [2, 3]\nradius = 0.5")
    expected = [replanning(mj.agents.ucbvi(radius=0.5), factor) for factor in (2, 3)]
    assert list(mj.load_experiment(file).agents.values()) == expected
    file.write_text(text + "raduis = 0.5")
    with pytest.raises(ValueError, match="did you mean 'radius'"):
        mj.load_experiment(file)


def test_a_certificate_is_recorded_only_for_the_policy_that_it_bounds():
    class Meddling(Wrapper):
        def plan(self, key, model, state):
            plan = super().plan(key, model, state)
            return plan.replace(policy=plan.policy[..., ::-1])

    agent = mj.agents.certified_ucb()
    assert [x(agent).certifies for x in (Counting, replanning, Meddling)] == [True, True, False]
