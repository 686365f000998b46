"""Bandits: exact regret, logs, and the store of rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import mnljax as mj
from mnljax.experiments import run_key
from tests.oracles import bandits, choices

KEY, THETA = jax.random.key(0), np.array([1.0, -0.5])
arms, items = mj.envs.logistic_bandit, mj.envs.assortment_bandit


def draw(key):
    return jax.random.normal(key, (5, 2))


def prices(key):
    return jnp.abs(draw(key)[:, 0])


class FirstTwo(mj.agents.Agent):
    def init(self, model):
        return ()

    def plan(self, key, model, state):
        return mj.Plan(jnp.zeros(model.size), jnp.array([0, 1, -1]))

    def update(self, model, state, trajectory):
        return state


def test_regret_is_exact_in_every_round_of_a_sweep():
    env = items(draw, prices, THETA, shelf=3)
    regret = mj.sweep(env, FirstTwo(), 16, 6)["regret"].values[0, 0, 3]
    for number, found in enumerate(regret, 1):
        key = jax.random.fold_in(run_key(KEY, 0, 3), number)
        u, r = np.asarray(draw(key)) @ THETA, np.asarray(prices(key))
        wanted = bandits.best_revenue(u, r, 3) - bandits.revenue(u[:2], r[:2])
        assert found == pytest.approx(wanted, abs=1e-5)


def test_a_shelf_larger_than_the_catalogue_is_the_catalogue():
    env = items(np.eye(2), 2, THETA, shelf=10)
    assert sorted(mj.optimal_policy(env).tolist()) == [0, 1]
    assert mj.optimal_value(env) == pytest.approx(bandits.revenue(THETA, np.full(2, 2)))


@pytest.mark.usually("shelves")
@pytest.mark.parametrize("kind", ["arms", "ball", "shelves"])
def test_samples_match_values(kind):
    given = np.eye(2) if kind == "arms" else "ball"
    mj.check_env(
        items(draw(KEY), prices(KEY), THETA, 3) if kind == "shelves" else arms(given, THETA)
    )


def test_a_log_of_shelves_is_fitted():
    rng = np.random.default_rng(0)
    offered = rng.normal(size=(200, 4, 2)) * [1, 100]
    shelves = np.argsort(rng.uniform(size=(200, 4)))[:, :2]
    shown = np.pad(np.take_along_axis(offered, shelves[..., None], 1), ((0, 0), (1, 0), (0, 0)))
    places = (shown @ [1, 0.01] + rng.gumbel(size=(200, 3))).argmax(1)
    bought = np.column_stack([np.full(200, -1), shelves])[np.arange(200), places]
    model = items(offered[0], 1, None, shelf=3, bound=5)
    found = mj.fit(model, mj.logged(model, offered, pd.Series(shelves.tolist()), outcomes=bought))
    np.testing.assert_allclose(found.theta, choices.fit(shown, places)[0], rtol=1e-4)
    with pytest.raises(ValueError, match="not on the shelf"):
        mj.logged(model, None, [[0, 1]], outcomes=[2])
    with pytest.raises(ValueError, match="shows item 1 twice"):
        mj.logged(model, None, [[1, 1]], outcomes=[1])


@pytest.mark.usually
@pytest.mark.parametrize("name", ["ucb_mnl"])
def test_a_sweep_that_keeps_rows_is_extended_past_its_room(name, tmp_path, capsys):
    env, agent = arms(draw, THETA), getattr(mj.agents, name)()
    mj.sweep(env, agent, 4, 40, out=tmp_path)
    longer = mj.sweep(env, agent, 4, 1200, out=tmp_path)
    assert "again" not in capsys.readouterr().err
    assert not longer["failed"].any()
    np.testing.assert_array_equal(longer["regret"], mj.sweep(env, agent, 4, 1200)["regret"])


@pytest.mark.usually
@pytest.mark.parametrize("shared", [False, True])
def test_ucrl_mnl_has_one_estimate_from_rows_and_from_counts(shared):
    env = mj.envs.random_mnl(KEY, states=4, dim=3, horizon=3, shared=shared)
    policy, agent = np.full((3, 4, 4), 0.25), mj.agents.ucrl_mnl(regularization=1)
    log = jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, 50))
    models = env.model, env.model.replace(changes=("features",))
    found = [agent.plan(KEY, x, mj.replay(agent, x, log).state).q for x in models]
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: arms(lambda key: jnp.ones(3), THETA), r"arms\(key\) has shape \(3,\)"),
        (lambda: arms(lambda key: jnp.log(draw(key)), THETA), r"arms\(key\).*nan"),
        (lambda: arms(np.eye(3), THETA), "theta has shape"),
        (lambda: arms(np.eye(2), None), "pass bound"),
        (lambda: items(np.eye(2), [1, -1], THETA, 1), "must not be negative"),
        (lambda: items(draw, lambda key: draw(key)[:, 0], THETA, 1), "must not be negative"),
        (lambda: items(np.eye(2), [1, 1, 1], THETA, 1), "prices has shape"),
        (lambda: items(np.eye(2), 1, THETA, 0), "shelf is 0"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
