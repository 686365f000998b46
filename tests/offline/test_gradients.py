from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.backend import loops as scan
from tests.offline.logs import played
from tests.oracles.online import OnlineLearner
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)


def test_gradients_through_100_updates_and_a_plan_match_finite_differences(float64):
    problem = random_problem(norm=0.6, slack=1.0, U=2, d=2, H=3, ragged=True)
    given = problem.arguments | {"features": np.nan_to_num(problem.arguments["features"])}
    episodes = played(mj.envs.from_arrays(**given), 100)
    del given["theta"]
    start = {"features": 3 * given.pop("features"), "theta": np.full((3, 2), 0.03)}
    start |= {"step_size": 1.3, "regularization": 0.7, "radius": 0.05}
    del given["bound"]

    def objectives(x):
        model = mj.envs.model_from_arrays(x["features"], **given, bound=0.1, shared=False)
        agent = mj.agents.ucrl_mnl_ol(
            **{k: x[k] for k in ("step_size", "regularization", "radius")}
        )
        replayed = mj.replay(agent, model, episodes, state=agent.init_at(model, x["theta"]))
        return replayed.loss.sum() + 10 * agent.plan(KEY, model, replayed.state).q.sum()

    value_and_grad = jax.jit(jax.value_and_grad(objectives))
    slopes, rng = value_and_grad(start)[1], np.random.default_rng(0)
    for name, value in start.items():
        direction = rng.normal(size=np.shape(value)) * 1e-6
        moved = (
            type(value)(value + x) if np.ndim(value) == 0 else value + x
            for x in (direction, -direction)
        )
        up, down = (value_and_grad(start | {name: x})[0] for x in moved)
        assert abs(up - down) > 1e-9
        assert_allclose(np.vdot(slopes[name], direction), (up - down) / 2, rtol=1e-4)


def test_the_loss_is_that_of_the_estimate_before_each_episode():
    problem = random_problem(**SHAPES["shared θ, staged tables"])
    env, constants = mj.envs.from_arrays(**problem.arguments), {"step_size": 2, "regularization": 1}
    episodes, oracle, losses = played(env, 8), OnlineLearner(problem, radius=0, **constants), []
    for k in range(8):
        episode = jax.tree.map(lambda x, k=k: x[k], episodes)
        steps = problem.steps(episode)
        losses.append(-sum(np.log(problem.p(h, s, a, oracle.theta[0])[u]) for h, s, a, u in steps))
        oracle.update(episode)
    agent = mj.agents.greedy(**constants)
    replayed = mj.replay(agent, env.model, episodes)
    assert_allclose(replayed.loss, losses, rtol=1e-5)
    assert_allclose(agent.estimate(env.model, replayed.state), oracle.theta[0], atol=1e-5)


def test_long_scans_store_few_states_and_give_the_same_gradient():
    def final(scanner, start):
        state, outputs = scanner(
            lambda x, y: (jnp.sin(x) + y, x[0]), start, jnp.linspace(0, 1, 900)
        )
        return state.sum() + outputs @ jnp.arange(900.0)

    start, found = jnp.linspace(0, 1, 10_000), []
    for scanner in scan.lean_scan, jax.lax.scan:
        compiled = jax.jit(jax.grad(final, 1), static_argnums=0).lower(scanner, start).compile()
        found.append((compiled(start), compiled.memory_analysis().temp_size_in_bytes))
    assert_allclose(found[0][0], found[1][0], rtol=1e-5)
    assert found[0][1] < found[1][1] / 5


def test_logit_ucb_has_finite_gradients_where_outcomes_tie_or_are_certain():
    env = mj.envs.riverswim(3, 4)

    def optimism(x):
        agent = mj.agents.logit_ucb(**x)
        return agent.plan(KEY, env.model, agent.init(env.model)).q.sum()

    slopes = ravel_pytree(jax.jit(jax.grad(optimism))({"radius": 1.0, "logit_scale": 1.0}))[0]
    assert (slopes > 0).all()


@pytest.mark.parametrize(
    "kind", [mj.agents.MaximumLikelihood, partial(mj.agents.ImplicitMirrorDescent, 2.0)]
)
def test_estimators_that_iterate_have_exact_gradients(float64, kind):
    env = mj.envs.from_arrays(**random_problem(norm=0.3, slack=1.0, U=2, d=2, H=3).arguments)
    episodes = played(env, 10)

    @jax.jit
    @jax.value_and_grad
    def loss(ridge):
        agent = mj.agents.ModelBasedAgent(kind(ridge), mj.agents.Ellipsoid(0.0), mj.agents.Greedy())
        return mj.replay(agent, env.model, episodes).loss.sum()

    assert_allclose(loss(1.0)[1], (loss(1 + 1e-5)[0] - loss(1 - 1e-5)[0]) / 2e-5, rtol=1e-5)
