import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)


def test_regret_is_the_value_gap_of_the_policy_played():
    problem = random_problem(**SHAPES["everything by stage"])
    env, agent = mj.envs.from_arrays(**problem.arguments), mj.agents.ucrl_mnl_ol(radius=0.5)
    state, gaps = agent.init(env.model), []
    for episode in range(1, 11):
        gaps.append(
            problem.value() - problem.value(np.asarray(agent.plan(KEY, env.model, state).policy))
        )
        state = mj.run(KEY, env, agent, 1, state=state, first_episode=episode).state
    assert min(gaps) > 0
    assert_allclose(mj.run(KEY, env, agent, 10).regret, gaps, atol=1e-5)


def test_two_half_runs_equal_one_whole():
    env, agent = mj.envs.decoy_chain(KEY), mj.agents.ucrl_mnl_ol()
    whole, first = mj.run(KEY, env, agent, 20), mj.run(KEY, env, agent, 10)
    second = mj.run(KEY, env, agent, 10, state=first.state, first_episode=11)
    assert_array_equal(np.concatenate([first.regret, second.regret]), whole.regret)
    jax.tree.map(assert_array_equal, second.state, whole.state)


def test_the_state_does_not_grow():
    env, agent = mj.envs.decoy_chain(KEY), mj.agents.ucrl_mnl_ol()
    early, late = (
        jax.eval_shape(lambda n=n: mj.run(KEY, env, agent, n).state) for n in (100, 10**5)
    )
    assert early == late


def test_greedy_has_no_regret_on_riverswim_at_first_and_none_is_negative():
    regret = mj.run(KEY, mj.envs.riverswim(), mj.agents.greedy(), 50).regret
    assert regret[0] < 0.01
    assert regret.min() == 0


def test_ties_split_evenly_even_when_rounding_differs():
    rng = np.random.default_rng(0)
    orders = np.array([rng.permutation(7) for _ in range(6)])
    features = np.broadcast_to(rng.uniform(-1, 1, 7)[orders][..., None], (7, 6, 7, 1))
    successors, rewards = np.broadcast_to(orders, (7, 6, 7)), rng.random((7, 1)) * np.ones(6)
    env, agent = mj.envs.from_arrays(features, successors, rewards, [1], 5), mj.agents.ucrl_mnl_ol()
    plan = agent.plan(KEY, env.model, mj.run(KEY, env, agent, 5).state)
    assert np.ptp(plan.q, axis=-1).max() > 0
    assert_allclose(plan.policy, 1 / 6)


def test_relabelling_actions_relabels_the_plan():
    arguments, order = random_problem().arguments, [2, 0, 1]
    relabelled = {name: arguments[name][:, order] for name in ("features", "successors", "rewards")}
    agent = mj.agents.ucrl_mnl_ol(radius=0.3)
    models = [mj.envs.from_arrays(**arguments | change).model for change in ({}, relabelled)]
    before, after = (agent.plan(KEY, model, agent.init(model)).policy for model in models)
    assert 0 < (before == 1).mean() < 1 / 3
    assert_array_equal(after, before[..., order])


def test_new_hyper_parameters_and_instances_compile_nothing(compilations):
    envs = [mj.envs.decoy_chain(key, states=3) for key in jax.random.split(KEY)]
    mj.run(KEY, envs[0], mj.agents.ucrl_mnl_ol(), 7)
    assert compilations
    compilations.clear()
    for constants in {"radius": 1}, {"radius": 1.0}, {"step_size": np.float32(2)}, {"delta": 0.2}:
        mj.run(KEY, envs[1], mj.agents.ucrl_mnl_ol(**constants), 7)
    assert not compilations
    assert mj.run(KEY, envs[1], mj.agents.ucrl_mnl_ol(), 123).regret.shape == (123,)
    assert not any("_run" in program["fun_name"] for program in compilations)


def test_run_maps_over_keys_and_hyper_parameters():
    env, keys, radii = mj.envs.decoy_chain(KEY), jax.random.split(KEY, 3), [0.03, 0.1, 0.3]

    def regret(key, radius):
        return mj.run(key, env, mj.agents.ucrl_mnl_ol(radius=radius), 10).regret

    batched = jax.jit(jax.vmap(regret))(keys, np.array(radii))
    assert_allclose(batched, list(map(regret, keys, radii)), atol=1e-5)


def test_gradients_flow_through_a_run(float64):
    env = mj.envs.from_arrays(**random_problem(**SHAPES["tight ball"]).arguments)

    @jax.jit
    def optimism(step_size):
        agent = mj.agents.ucrl_mnl_ol(step_size=step_size, radius=0.1)
        return agent.plan(KEY, env.model, mj.run(KEY, env, agent, 5).state).q.sum()

    slope = (optimism(1 + 1e-6) - optimism(1 - 1e-6)) / 2e-6
    assert_allclose(jax.grad(optimism)(1.0), slope, rtol=1e-5)


def test_raw_keys_give_the_same_run():
    env, agent = mj.envs.decoy_chain(KEY), mj.agents.ucrl_mnl_ol()
    raw, typed = (mj.run(key, env, agent, 10).regret for key in (jax.random.PRNGKey(0), KEY))
    assert_array_equal(raw, typed)


def test_a_factory_in_place_of_an_agent_is_named():
    with pytest.raises(ValueError, match="call a factory"):
        mj.run(KEY, mj.envs.riverswim(), mj.agents.greedy, 5)


def test_importing_has_no_side_effects():
    program = """
import sys, jax
before = dict(jax.config.values)
import mnljax
assert 'flax' not in sys.modules
from mnljax import *
assert not jax.live_arrays()
assert {name: jax.config.values[name] for name in before} == before
assert not {"xarray", "matplotlib", "pandas", "typer"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.usually
def test_any_name_may_be_the_first_that_is_used():
    program = """
import importlib, sys, mnljax
homes = {getattr(getattr(mnljax, name), "__module__", name): name for name in mnljax.__all__}
for name in {".".join(home.split(".")[:2]): name for home, name in homes.items()}.values():
    for module in [module for module in sys.modules if module.startswith("mnljax")]:
        del sys.modules[module]
    getattr(importlib.import_module("mnljax"), name)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.usually
def test_forward_derivatives_pass_outcomes_that_only_some_stages_have():
    model, agent = (
        mj.envs.random_mnl(KEY, outcomes=2, horizon=3).model,
        mj.agents.ucrl_mnl_ol(radius=0.01),
    )
    offsets = np.zeros((2, 3, 80))
    offsets[1, :, 0] = -np.inf

    def optimism(shift):
        own = model.replace(offsets=offsets + shift * np.arange(2.0)[:, None, None])
        return agent.plan(KEY, own, agent.init(own)).q.sum()

    assert_allclose(jax.jacfwd(optimism)(0.0), (optimism(0.05) - optimism(-0.05)) / 0.1, rtol=0.02)


class Switch(mj.Node):
    """A user's environment, which is also its own dynamics: `second` holds from episode 4 on."""

    first: object
    second: object

    model = property(lambda self: self.first.model)
    bound = property(lambda self: self.first.bound)
    optimal_value = property(lambda self: self.first.optimal_value)

    def dynamics(self):
        return Switch(self.first.dynamics(), self.second.dynamics())

    def checked_policy(self, policy):
        return self.first.checked_policy(policy)

    def in_episode(self, key, episode):
        return jax.lax.cond(episode < 4, lambda: self.first, lambda: self.second)


def test_a_users_environment_may_give_each_episode_its_own_dynamics():
    envs = [mj.envs.from_arrays(**random_problem(seed).arguments) for seed in (0, 1)]
    even, agent = np.full((4, 4, 3), 1 / 3), mj.agents.uniform()
    expected = np.repeat([mj.optimal_value(env) - mj.policy_value(env, even) for env in envs], 3)
    assert_allclose(mj.run(KEY, Switch(*envs), agent, 6).regret, expected, rtol=1e-5)
    assert_allclose(mj.sweep(Switch(*envs), agent, 16, 6)["regret"][0, 0, -1], expected, rtol=1e-5)
