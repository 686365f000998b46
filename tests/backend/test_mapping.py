"""`vmap(run)` takes another route than `run`, and must give the same."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.agents.base import Uniform
from mnljax.backend.mapping import with_runs_last

KEY = jax.random.key(0)
small = partial(mj.envs.random_mnl, states=4, actions=2, outcomes=3, dim=2, horizon=3)


def assert_maps(function, *arguments, checked=(0, -1)):
    mapped = jax.jit(jax.vmap(function))(*arguments)
    for run in checked:
        own, found = jax.tree.map(lambda x, run=run: x[run], (arguments, mapped))
        jax.tree.map(partial(assert_allclose, rtol=1e-3, atol=1e-4), found, function(*own))


@pytest.mark.parametrize(("runs", "widest", "width"), [(5, 64, 16), (9, 64, 32), (70, 32, 32)])
def test_tiles_get_the_runs_last_and_lose_none(runs, widest, width):
    rows, factors = np.arange(runs * 14.0).reshape(2, runs, 7), np.array([2.0, 3.0])
    one = partial(with_runs_last, lambda rows, factor: jnp.exp2(factor) * rows, widest)
    mapped = jax.jit(jax.vmap(jax.vmap(one, (0, None))))
    assert_allclose(mapped(rows, factors), rows * [[[4]], [[8]]], rtol=1e-6)
    traced = mapped.trace(rows, factors)
    on_cpu, on_gpu = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("cpu", "cuda"))
    assert f"tensor<7x{2 * runs}xf32>" in on_gpu
    assert f"tensor<7x{width}xf32>" in on_cpu


@pytest.mark.usually
@pytest.mark.parametrize(
    "name", ["ucrl_mnl_ol", "logit_ucb", "orrl_mnl", "ucrl_mnl", "ucbvi", "ucrl_vtr"]
)
def test_one_key_maps_over_radii(name):
    env, factory = small(KEY), getattr(mj.agents, name)
    assert_maps(lambda r: mj.run(KEY, env, factory(radius=r), 8), jnp.linspace(0.01, 0.4, 19))


@pytest.mark.usually
def test_instances_and_diagnostics_map():
    def run(key):
        return mj.run(key, small(key), mj.agents.ucrl_mnl_ol(), 8, diagnostics=True)

    assert_maps(run, jax.random.split(KEY, 9))


@pytest.mark.usually("linear")
@pytest.mark.parametrize(
    "env", [small(KEY), mj.envs.laplacian(2, horizon=4)], ids=["MNL", "linear"]
)
def test_the_true_parameter_maps_alone(env):
    def regret(factor):
        own = env.replace(parameter=factor * env.parameter)
        return mj.run(KEY, own, mj.agents.exp_psrl(), 4).regret

    assert_maps(regret, jnp.linspace(0.5, 1, 9))


@pytest.mark.usually
def test_runs_at_different_episodes_each_refit_on_time():
    env, agent = small(KEY), mj.agents.certified_ucb(refit=5)
    states = [agent.init(env.model)]
    for episode in range(1, 9):
        states.append(mj.run(KEY, env, agent, 1, state=states[-1], first_episode=episode).state)

    def more(state):
        return mj.run(KEY, env, agent, 6, state=state, first_episode=state.episodes + 1)

    assert_maps(more, jax.tree.map(lambda *x: jnp.stack(x), *states), checked=(0, 3, 8))


@pytest.mark.usually
def test_derivatives_pass_through_the_map_in_either_order(float64):
    env, keys = small(KEY), jax.random.split(KEY, 9)

    def size(step_size, key):
        state = mj.run(key, env, mj.agents.ucrl_mnl_ol(step_size=step_size), 4).state
        return jnp.square(state.theta).sum()

    sizes = jax.jit(jax.vmap(size, (None, 0)))
    slopes = (sizes(1 + 1e-6, keys) - sizes(1 - 1e-6, keys)) / 2e-6
    assert_allclose(jax.vmap(jax.grad(size), (None, 0))(1.0, keys), slopes, rtol=1e-5)
    assert_allclose(jax.grad(lambda x: sizes(x, keys).sum())(1.0), slopes.sum(), rtol=1e-5)


def test_a_function_may_close_over_what_is_mapped_or_differentiated():
    def scaled(factor):
        return with_runs_last(lambda x: x * factor, 16, jnp.float32(3))

    assert_allclose(jax.vmap(scaled)(jnp.arange(3.0)), [0, 3, 6])
    assert jax.grad(scaled)(1.0) == 3


def test_a_function_may_use_the_name_of_the_mapped_axis():
    centred = partial(with_runs_last, lambda x: x - jax.lax.pmean(x, "runs"), 16)
    assert_allclose(jax.vmap(centred, axis_name="runs")(jnp.arange(3.0)), [-1, 0, 1])


def test_no_keys_give_no_runs():
    regrets = jax.vmap(lambda key: mj.run(key, small(KEY), mj.agents.uniform(), 2).regret)
    assert regrets(jax.random.split(KEY)[:0]).shape == (0, 2)


def test_a_users_agent_maps_too():
    class Counting(Uniform):
        def init(self, model):
            return 0

        def update(self, model, state, trajectory):
            return state + 0.5

    count = jax.vmap(lambda key: mj.run(key, small(KEY), Counting(), 4).state)
    assert count(jax.random.split(KEY, 9)).tolist() == [2] * 9
