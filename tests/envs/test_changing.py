"""Problems that change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax.envs import changing, from_arrays, in_episode, switching
from tests.oracles.online import OnlineLearner
from tests.oracles.problem import Problem, random_problem

KEY = jax.random.key(3)
BASE = random_problem(0, extras=True, slack=4).arguments
EVEN = np.full((4, 4, 3), 1 / 3)
CONSTANTS = {"radius": 0.1, "step_size": 1.0, "regularization": 0.5}


def arguments(key, episode):
    """All of θ, the features, the rewards and the start change."""
    keys = jax.random.split(jax.random.fold_in(key, episode))
    return BASE | {
        "features": BASE["features"] * jax.random.uniform(keys[0], BASE["features"].shape),
        "theta": BASE["theta"] * jnp.cos(episode / 3),
        "rewards": jnp.roll(BASE["rewards"], episode),
        "initial_state": jax.random.randint(keys[1], (), 0, 4),
    }


def problem(key, episode):
    given = jax.tree.map(np.asarray, arguments(key, episode))
    return Problem(given | {"horizon": 4})


@pytest.fixture(scope="module")
def restless():
    return changing(lambda key, episode: from_arrays(**arguments(key, episode)))


class Recorder(mj.agents.Wrapper):
    """Its diagnostics are its policy."""

    def diagnose(self, key, model, state, truth):
        return {f"p{n}": x for n, x in enumerate(self.plan(key, model, state).policy.ravel())}


def test_regret_is_against_each_episodes_own_optimum(restless):
    played = mj.run(KEY, restless, Recorder(mj.agents.greedy()), 8, diagnostics=True)
    policies = np.transpose([played.diagnostics[f"p{n}"] for n in range(EVEN.size)])
    problems = [problem(KEY, episode) for episode in range(1, 9)]
    expected = [x.value() - x.value(y.reshape(4, 4, 3)) for x, y in zip(problems, policies)]  # noqa: B905
    assert max(expected) > 0.01
    assert_allclose(played.regret, expected, atol=2e-6)


def test_each_run_of_a_sweep_meets_its_own_episodes(restless):
    results = mj.sweep(restless, mj.agents.uniform(), 16, 3, key=KEY)
    for seed in 0, 15:
        problems = [problem(mj.run_key(KEY, 0, seed), episode) for episode in (1, 2, 3)]
        expected = [x.value() - x.value(EVEN) for x in problems]
        assert_allclose(results["regret"][0, 0, seed], expected, atol=2e-6)
    assert np.isnan(results["optimal_value"]).all()


def test_an_online_agent_reads_each_episode_with_that_episodes_features(restless):
    agent = mj.agents.ucrl_mnl_ol(**CONSTANTS)
    oracle, state = OnlineLearner(problem(KEY, 1), **CONSTANTS), agent.init(restless.model)
    for episode in range(1, 7):
        env, oracle.problem = in_episode(restless, KEY, episode), problem(KEY, episode)
        trajectory = mj.rollout(jax.random.key(episode), env, EVEN)
        state = agent.update(env.model, state, trajectory)
        oracle.update(jax.device_get(trajectory))
    assert_allclose(agent.estimate(env.model, state), oracle.theta, atol=1e-5)


def test_a_constant_one_is_the_plain_environment():
    plain = mj.envs.decoy_chain(KEY)
    for env in (
        changing(lambda key, episode: mj.envs.decoy_chain(KEY)),
        switching([plain, plain], at=[5]),
    ):
        assert jax.tree.structure(env) == jax.tree.structure(plain)
        jax.tree.map(assert_array_equal, env, plain)


def test_a_switch_comes_at_its_episode_whatever_the_tables():
    """They differ in their blocks, in having stages, and in paying for outcomes."""
    shapes = {"blocks": (1, 2)}, {"staged": True, "extras": True}, {"ragged": True}
    problems = [random_problem(seed, **shape) for seed, shape in enumerate(shapes)]
    env = switching([from_arrays(**x.arguments) for x in problems], at=[3, 4])
    expected = [problems[n].value() - problems[n].value(EVEN) for n in (0, 0, 1, 2, 2)]
    assert_allclose(mj.run(KEY, env, mj.agents.uniform(), 5).regret, expected, atol=2e-6)
    assert_allclose(in_episode(env, KEY, 3).theta, problems[1].theta, atol=1e-6)


def test_the_learner_is_not_told_that_theta_has_changed():
    first = from_arrays(**BASE | {"bound": None})
    turned = changing(lambda key, episode: first.with_theta(first.theta * (1 + episode % 2 / 2)))
    for env in switching([first, first.with_theta(-first.theta / 2)], [2]), turned:
        before, after = (in_episode(env, KEY, episode) for episode in (1, 2))
        assert abs(before.theta - after.theta).max() > 0.1
        jax.tree.map(assert_array_equal, before.model, after.model)
    far = switching([first, first.with_theta(5 * first.theta)], [2])
    assert in_episode(far, KEY, 2).bound >= 7.5


def test_an_agent_that_holds_a_plan_makes_a_new_one_for_new_rewards():
    stay = np.ones((1, 2, 1))
    env = switching([mj.envs.from_tabular(stay, [paid], 2) for paid in ([1, 0], [0, 1])], [4])
    agents = {"ucbvi": mj.agents.ucbvi(), "held": mj.agents.replanning(mj.agents.greedy(), 1e9)}
    assert not mj.sweep(env, agents, 1, 6)["regret"].any()


@pytest.mark.usually
def test_a_run_goes_on_across_a_switch_and_a_certificate_claims_nothing():
    env, agent = mj.envs.abrupt_switch(KEY, at=250, states=3, horizon=4), mj.agents.certified_ucb()
    whole, half = (mj.run(KEY, env, agent, n) for n in (300, 200))
    rest = mj.run(KEY, env, agent, 100, state=half.state, first_episode=201)
    assert_array_equal(rest.regret, whole.regret[200:])
    assert (whole.diagnostics["certificate"] == 4).all()


@pytest.mark.usually("certified_ucb")
@pytest.mark.parametrize("name", ["certified_ucb", "exp_ucrl"])
def test_plans_are_for_the_start_that_is_shown(name):
    """Each start is a bandit of its own, and state 2 leaves nothing to choose."""
    features = np.zeros((3, 2, 2, 1))
    features[:2, 1, 1, 0] = 1, -1
    paid = np.zeros((3, 2, 2))
    paid[:2, :, 1] = 1
    given = {"outcome_rewards": paid, "initial_state": np.full(3, 1 / 3)}
    plain = from_arrays(features, np.full((3, 2, 2), 2), np.zeros((3, 2)), [1.0], 1, **given)
    env, agent = mj.envs.shown_start(plain), getattr(mj.agents, name)()
    starts = np.array([in_episode(env, KEY, k).model.initial.argmax() for k in range(1, 41)])
    assert set(starts) == {0, 1, 2}
    if name == "exp_ucrl":
        for start, sign in (0, 1), (1, -1):
            model = in_episode(env, KEY, 1 + int((starts == start).argmax())).model
            assert sign * agent.chosen_theta(KEY, model, agent.init(model)) > 0
        return
    played = mj.run(KEY, env, agent, 40)
    bounds = np.asarray(played.diagnostics["certificate"])
    assert (bounds >= played.regret).all()
    assert bounds[starts == 2].max() < 1e-5 < 0.1 < bounds[starts < 2].min()


def test_an_environment_that_draws_from_the_key_does_not_meet_the_draws_of_play():
    def make(key, episode):
        _, second = jax.random.split(jax.random.fold_in(key, episode))
        luck = jax.random.uniform(second, (3,))[2]  # what would decide the first outcome
        return from_arrays([[[[0], [1]]]], [[[0, 0]]], [[0]], [1e-3 * luck], 1, bound=1)

    class Agreement(mj.agents.Agent):
        def init(self, model):
            return jnp.int32(0), jnp.zeros(400, int)

        def plan(self, key, model, state):
            return mj.Plan(jnp.zeros((1, 1, 1)), jnp.ones((1, 1, 1)))

        def update(self, model, state, trajectory):
            return state[0] + 1, state[1].at[state[0]].set(trajectory.outcomes[0])

    env = changing(make)
    luck = jax.vmap(lambda episode: in_episode(env, KEY, episode).theta[0])(jnp.arange(1, 401))
    assert abs(np.corrcoef(luck, mj.run(KEY, env, Agreement(), 400).state[1])[0, 1]) < 0.2


@pytest.mark.usually
def test_changing_features_are_whitened_however_they_are_written():
    turn = np.array([[1e3, 1, 0], [0, 1, 0], [0, 30, 1e-2]])

    def rewritten(key, episode):
        given = arguments(key, episode)
        theta = given["theta"] @ np.linalg.inv(turn).T
        return from_arrays(
            **given | {"features": given["features"] @ turn, "theta": theta, "bound": 1e6}
        )

    model = in_episode(changing(rewritten), KEY, 77).model.centred(evenly=True)
    rows = np.moveaxis(model.features, 1, -1).reshape(-1, 3)
    assert np.linalg.cond(rows.T @ rows) < 8
    assert_allclose(
        mj.optimal_value(in_episode(changing(rewritten), KEY, 77)),
        problem(KEY, 77).value(),
        atol=1e-3,
    )


def test_a_linear_system_can_switch():
    systems = [mj.envs.linear_quadratic(a, 1, 1, 1, horizon=3) for a in (0.5, 1.5)]
    dynamics = switching(systems, [2]).dynamics()
    found = [dynamics.in_episode(KEY, episode).optimal_value for episode in (1, 2)]
    assert_allclose(found, list(map(mj.optimal_value, systems)), rtol=1e-6)


@pytest.mark.parametrize("name", ["ucrl_mnl_ll", "certified_ucb", "exp_ucrl", "exp_psrl"])
def test_counts_are_refused_where_features_change(restless, name):
    with pytest.raises(ValueError, match="old data with today's features"):
        mj.run(KEY, restless, getattr(mj.agents, name)(), 2)


def test_a_new_penalty_is_no_change_of_features():
    costly = BASE["rewards"] - 1e6 * (np.arange(3) == 0)
    env = switching([from_arrays(**BASE), from_arrays(**BASE | {"rewards": costly})], [2])
    assert "features" not in env.model.changes
    expected = Problem(BASE | {"rewards": costly}).value()
    assert_allclose(mj.optimal_value(in_episode(env, KEY, 2)), expected, rtol=1e-6)


RIVER = mj.envs.riverswim(3, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: switching([RIVER, mj.envs.riverswim(4, 4)], [5]), "states = 4, and envs.0. 3"),
        (lambda: switching([RIVER, mj.envs.blind_river(3, 4)], [5]), "known_support=False"),
        (lambda: switching([RIVER, mj.envs.unknown_rewards(RIVER)], [5]), "not built alike"),
        (lambda: switching([RIVER] * 3, [9, 5]), r"at\[1\] is 5, which is not after 9"),
        (lambda: switching([RIVER] * 3, [5]), "1 entries for 3 environments"),
        (lambda: switching([RIVER] * 2, [1]), "at least 2"),
        (lambda: switching([RIVER, RIVER.model], [5]), "not an environment"),
        (lambda: switching(RIVER, []), "a list of environments"),
        (lambda: changing(RIVER), "a function of a key and an episode"),
        (lambda: changing(lambda key, episode: None), "not an environment"),
        (lambda: changing(lambda key, k: RIVER if k < 5 else RIVER), "cannot branch"),  # noqa: RUF034
        (lambda: changing(lambda key, k: mj.envs.riverswim(2 + k)), "cannot be traced"),
        (lambda: mj.optimal_value(mj.envs.abrupt_switch(KEY)), "in_episode"),
        (lambda: mj.rollout(KEY, mj.envs.abrupt_switch(KEY), EVEN), "in_episode"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_learner_may_have_a_wrong_model_of_a_problem_that_changes():
    env = mj.envs.abrupt_switch(KEY, at=2, states=2, actions=3, horizon=3)
    blind = mj.envs.with_features(env, np.ones((2, 3, 2, 1)), bound=1)
    assert blind.model.changes == ("truth",)
    assert_array_equal(in_episode(blind, KEY, 2).truth.theta, in_episode(env, KEY, 2).theta)
