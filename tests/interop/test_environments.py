import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit
from numpy.testing import assert_allclose

import mnljax as mj
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
TOY_TEXT = [
    spec.id
    for spec in gymnasium.registry.values()
    if "toy_text" in str(spec.entry_point) and "Blackjack" not in spec.id
]


def best_policy(env):
    return mj.optimal_policy(env).argmax(axis=-1)


def assert_mean_is(returns, value):
    error = 4 * np.std(returns) / len(returns) ** 0.5
    assert abs(np.mean(returns) - value) <= error + 1e-3


def test_frozen_lake_has_its_reference_value():
    env = mj.envs.from_gymnasium("FrozenLake-v1")
    assert (env.model.states, env.model.outcomes, env.model.horizon) == (16, 3, 100)
    assert_allclose(mj.optimal_value(env), 0.744190, atol=1e-5)


def test_a_cliff_far_below_the_other_rewards_costs_no_digits():
    assert_allclose(
        mj.optimal_value(mj.envs.from_gymnasium("CliffWalking-v1", 500)), -13, atol=1e-4
    )


@pytest.mark.parametrize("name", [*TOY_TEXT, "rain"])
def test_the_best_policy_earns_its_value_in_gymnasium(name):
    gym = gymnasium.make(TOY_TEXT[-1], is_rainy=True) if name == "rain" else gymnasium.make(name)
    env, returns = mj.envs.from_gymnasium(gym, horizon=60), []
    policy = np.asarray(best_policy(env))
    for seed in range(400):
        state, earned = gym.reset(seed=seed)[0], 0
        for actions in policy:
            state, reward, terminated, *_ = gym.step(actions[state])
            earned += reward
            if terminated:
                break
        returns.append(earned)
    assert_mean_is(returns, mj.optimal_value(env))


class Gamble(gymnasium.Env):
    """One state, from which play goes on or ends, with repeated and impossible entries."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    initial_state_distrib = (1.0,)
    P = (([(0.25, 0, 1, False), (0.5, 0, -3, True), (0.25, 0, 1, False), (0, 0, 99, False)],),)


def test_termination_in_a_live_state_adds_an_absorbing_one():
    env = mj.envs.from_gymnasium(TimeLimit(TimeLimit(Gamble(), 3), 9))
    assert (env.model.states, env.model.outcomes) == (2, 2)
    assert_allclose(mj.optimal_value(env), -1 * (1 + 0.5 + 0.25), rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CartPole-v1", "CartPoleEnv has no transition table"),
        (lambda: "Blackjack-v1", "BlackjackEnv has no transition table"),
        (lambda: "FrozenLak-v1", "Did you mean"),
        (lambda: "CliffWalking-v1", "no time limit; pass horizon"),
        (lambda: gymnasium.make(TOY_TEXT[-1], fickle_passenger=True), "fickle"),
        (lambda: gymnasium.wrappers.ClipReward(Gamble(), 0, 1), "the wrapper ClipReward"),
    ],
)
def test_what_cannot_be_imported_says_why(make, message):
    with pytest.raises(ValueError, match=message):
        mj.envs.from_gymnasium(make())


@pytest.mark.parametrize("name", ["gymnasium", "gymnax"])
def test_a_missing_extra_gives_its_install_command(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf'pip install ".\[{name}\]"'):
        getattr(mj.interop, f"to_{name}")(None)


@pytest.fixture(scope="module", params=["finite", "factored", "linear"])
def solved(request):
    """An environment, and its best action for an observation."""
    if request.param == "linear":
        env = mj.envs.laplacian(2, 4)
        gains = mj.optimal_policy(env).gains
        return env, gains, lambda gains, seen: gains[seen[0].astype(int)] @ seen[1:]
    env = mj.envs.sysadmin(2, 3)
    if request.param == "finite":
        env = mj.envs.from_arrays(**random_problem(**SHAPES["everything by stage"]).arguments)
    return env, best_policy(env), lambda table, seen: table[seen[0], seen[1]]


@pytest.mark.filterwarnings("ignore:.*Box")
def test_exports_pass_gymnasium_s_check_and_pay_the_optimal_value(solved):
    env, table, act = solved
    gym, returns, table = mj.interop.to_gymnasium(env), [], np.asarray(table)
    check_env(gym, skip_render_check=True)
    for seed in range(400):
        seen, earned, terminated = gym.reset(seed=seed)[0], 0, False
        while not terminated:
            seen, reward, terminated, *_ = gym.step(action := act(table, seen))
            earned += reward
        returns.append(earned)
    assert_mean_is(returns, mj.optimal_value(env))
    with pytest.raises(gymnasium.error.ResetNeeded):
        gym.step(action)
    gym.reset()
    with pytest.raises(ValueError, match="action is 99"):
        gym.step(99)


def test_a_jitted_vmapped_gymnax_rollout_pays_the_optimal_value(solved):
    pytest.importorskip("gymnax")
    (env, table, act), horizon = solved, solved[0].model.horizon
    exported, params = mj.interop.to_gymnax(env)

    def two_episodes(key):
        def step(carry, key):
            seen, state, reward, ended, *_ = exported.step(
                key, carry[1], act(table, carry[0]), params
            )
            return (seen, state), (reward, ended, exported.observation_space(params).contains(seen))

        keys = jax.random.split(key, 2 * horizon + 1)
        return jax.lax.scan(step, exported.reset(keys[0], params), keys[1:])[1]

    rewards, ended, valid = jax.jit(jax.vmap(two_episodes))(jax.random.split(KEY, 4000))
    assert valid.all()
    assert (ended == (jnp.arange(2 * horizon) % horizon == horizon - 1)).all()
    assert_mean_is(np.reshape(rewards, (-1, horizon)).sum(axis=1), mj.optimal_value(env))


def test_gymnax_s_spaces_sample_finite_members():
    pytest.importorskip("gymnax")
    exported, params = mj.interop.to_gymnax(mj.envs.laplacian(2, 4))
    spaces = [getattr(exported, f"{x}_space")(params) for x in ("action", "observation", "state")]
    draw = jax.jit(jax.vmap(lambda key: [space.sample(key) for space in spaces]))
    actions, seen, states = jax.device_get(draw(jax.random.split(KEY, 200)))
    assert_allclose([x.std() for x in (actions, seen[:, 1:], states["position"])], 1, atol=0.15)
    assert set(seen[:, 0]) == {0, 1, 2, 3, 4}
    assert spaces[1].contains(seen)
