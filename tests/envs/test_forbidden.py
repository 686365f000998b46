"""Actions that are forbidden, and tables in other tools' forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import mnljax as mj
from mnljax.conformance import Written
from tests.oracles import written

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TABLE, REWARDS = RNG.dirichlet(np.ones(4), (4, 3)), RNG.random((4, 3))
ALLOWED = REWARDS < 0.8
ENV = mj.envs.from_tabular(TABLE, REWARDS, 5, available=ALLOWED)


def best_value(allowed):
    values = np.zeros(4)
    for own in np.broadcast_to(allowed, (5, 4, 3))[::-1]:
        values = np.where(own, REWARDS + TABLE @ values, -np.inf).max(-1)
    return values[0]


@pytest.mark.parametrize(
    "given",
    [
        {"available": ALLOWED},
        {"available": ALLOWED.astype(int).tolist(), "rewards": np.where(ALLOWED, REWARDS, np.nan)},
        {"available": np.tile(ALLOWED, (5, 1, 1))},
        {"rewards": np.where(ALLOWED, REWARDS, -np.inf)},
        {"rewards": np.ma.masked_greater(REWARDS, 0.8)},
        {"available": ALLOWED, "transitions": TABLE * ALLOWED[..., None]},
        {"available": ALLOWED, "transitions": [sparse.csr_matrix(x) for x in TABLE.swapaxes(0, 1)]},
    ],
)
def test_every_way_to_say_it(given):
    env = mj.envs.from_tabular(**{"transitions": TABLE, "rewards": REWARDS} | given, horizon=5)
    assert not ALLOWED.all()
    assert_array_equal(env.model.available[0], ALLOWED)
    assert_allclose(mj.optimal_value(env), best_value(ALLOWED), rtol=1e-6)


def test_sparse_matrices_in_an_array_of_objects_are_by_action_also_when_a_equals_s():
    table = np.random.default_rng(1).dirichlet(np.ones(3), (3, 3))
    boxed = np.empty(3, object)
    boxed[:] = [sparse.csr_matrix(table[:, action]) for action in range(3)]
    assert_array_equal(*(mj.envs.from_tabular(x, REWARDS[:3], 5).theta for x in (boxed, table)))


def test_actions_may_be_forbidden_at_some_stages_only():
    allowed = np.ones((5, 4, 3), bool)
    allowed[::2] = REWARDS.max(-1, keepdims=True) > REWARDS
    env = mj.envs.from_tabular(TABLE, REWARDS, 5, available=allowed)
    assert_allclose(mj.optimal_value(env), best_value(allowed), rtol=1e-6)
    assert env.model.count_shape[1] == 1
    mj.check_env(env)


def test_the_entries_of_a_forbidden_action_are_never_read():
    problem = written.random_written(0)
    problem = problem._replace(rewards=np.where(ALLOWED, problem.rewards, -np.inf))
    gone = ~ALLOWED[..., None]
    spoilt = problem._replace(
        features=np.where(gone[..., None], np.nan, problem.features),
        successors=np.where(gone, -1, problem.successors),
        offsets=np.where(gone, -np.inf, problem.offsets),
        outcome_rewards=np.where(gone, np.nan, problem.outcome_rewards),
    )
    assert_allclose(mj.optimal_value(spoilt.env()), written.value(problem), rtol=1e-6)


def test_uniform_play_keeps_to_what_is_allowed():
    plan = mj.agents.uniform().plan(KEY, ENV.model, ())
    assert_allclose(plan.policy[0], ALLOWED / ALLOWED.sum(-1, keepdims=True))
    expected = best_value(ALLOWED) - written.value(Written.of(ENV), plan.policy)
    assert_allclose(mj.run(KEY, ENV, mj.agents.uniform(), 1).regret, expected, rtol=1e-5)


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("name", ["ucrl_mnl_ol", "ucbvi"])
def test_values_that_are_all_clipped_tie_only_allowed_actions(name):
    agent = getattr(mj.agents, name)(constants="theory")
    played = mj.run(KEY, ENV, agent, 5, diagnostics=True)
    plan = agent.plan(KEY, ENV.model, played.state)
    assert_array_equal(plan.policy > 0, np.broadcast_to(ALLOWED, (5, 4, 3)))
    assert_array_equal(plan.q > -np.inf, plan.policy > 0)
    assert np.isfinite(list(played.diagnostics.values())).all()
    assert played.diagnostics["clipped_share"].all()


class Reckless(mj.agents.Agent):
    def init(self, model):
        return ()

    def plan(self, key, model, state):
        return mj.Plan(np.zeros((5, 4, 3)), jax.numpy.full((5, 4, 3), 1 / 3))

    def update(self, model, state, trajectory):
        return state


def test_playing_one_is_never_passed_over():
    with pytest.warns(RuntimeWarning, match="forbidden"):
        assert mj.sweep(ENV, Reckless(), 1, 2)["failed"].all()
    with pytest.raises(AssertionError, match=r"0 where model\.available is false"):
        mj.check_agent(Reckless(), ENV)
    with pytest.raises(ValueError, match="that action is forbidden"):
        mj.policy_value(ENV, np.full((5, 4, 3), 1 / 3))
    state, action = np.argwhere(~ALLOWED)[0]
    with pytest.raises(ValueError, match=f"row 0: the model forbids action {action} in state"):
        mj.logged(ENV.model, [state], [action], [0])
    with pytest.raises(ValueError, match="truth forbids it"):
        mj.envs.misspecified(ENV, mj.envs.from_tabular(TABLE, REWARDS, 5).model)


def test_gymnasium_gets_an_action_mask():
    state, action = np.argwhere(~ALLOWED)[0]
    env = mj.envs.from_tabular(TABLE, REWARDS, 5, available=ALLOWED, initial_state=state)
    gym = mj.interop.to_gymnasium(env)
    mask = gym.reset(seed=0)[1]["action_mask"]
    assert_array_equal(mask, ALLOWED[state])
    with pytest.raises(ValueError, match="forbidden"):
        gym.step(action)
    (_, state), *_, info = gym.step(gym.action_space.sample(mask))
    assert_array_equal(info["action_mask"], ALLOWED[state])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"available": np.arange(12).reshape(4, 3) > 2}, r"available\[0\] leaves this state no"),
        ({"rewards": np.full((4, 3), -np.inf)}, r"rewards\[0\] leaves this state no action"),
        ({"rewards": np.full((4, 3), np.inf)}, r"rewards\[0, 0\] is inf"),
        ({"available": np.full((4, 3), 2)}, "use True or False"),
        ({"available": np.ones(3)}, r"pass \[S, A\] = \(4, 3\)"),
        ({"transitions": TABLE.swapaxes(0, 1)}, r"looks like \[A, S, S\].* \(4, 3, 4\)"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(ValueError, match=message):
        mj.envs.from_tabular(**{"transitions": TABLE, "rewards": REWARDS} | given, horizon=5)
