"""`from_function`, held to plain recursion, and the labels that it keeps."""

import io
import itertools
import math
import pickle
import random
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

import mnljax as mj
from mnljax.envs import Outcome, from_function
from mnljax.envs.importers import outcomes as limits

KEY = jax.random.key(0)
NAMES = [None, "a", 7, (1, "x"), frozenset({2}), 2.5]


def recursion(outcomes, actions, thetas, policy=None):
    """The value of (stage, state): the best, or that of a policy."""

    def q(stage, listed):
        weights = softmax([np.dot(x.features, thetas[stage]) + x.offset for x in listed])
        paid = [x.reward + value(stage + 1, x.next_state) for x in listed]
        return np.average(paid, weights=weights)

    @cache
    def value(stage, state):
        if stage == len(thetas):
            return 0
        tried = actions if policy is None else [policy(stage, state)]
        return max(q(stage, listed) for action in tried if (listed := outcomes(state, action)))

    return value


def random_problem(seed, states, actions):
    """Each has the same sizes, so that few programs are compiled."""

    def outcomes(state, action):
        rng, first = random.Random(f"{seed} {state} {action}"), states.index(state)
        count = 3 if action == actions[0] else rng.randrange(4)
        ends = (
            [first + 1, first + 2, first + 3]
            if action == actions[0]
            else rng.choices(range(6), k=3)
        )
        return [
            Outcome(
                states[end % 6],
                [rng.gauss(), 2020 + rng.gauss()],
                rng.uniform(-50, 50),
                rng.gauss(),
            )
            for end in ends[:count]
        ]

    return outcomes


@given(st.integers(0, 10**6), st.permutations(NAMES), st.permutations(NAMES), st.booleans())
def test_values_match_plain_recursion(seed, states, actions, shared):
    outcomes, actions = random_problem(seed, states, actions), actions[:3]
    thetas = np.random.default_rng(seed).normal(size=(4, 2)) * [1, 0.2]
    thetas = thetas[[0] * 4] if shared else thetas
    starts = {states[0]: 0.25, states[1]: 0.75}
    env = from_function(outcomes, starts, actions, thetas[0] if shared else thetas, 4)

    def rule(stage, state):
        allowed = [action for action in actions if outcomes(state, action)]
        return allowed[stage % len(allowed)]

    best, own = (recursion(outcomes, actions, thetas, x) for x in (None, rule))
    table = mj.labelled(env, mj.optimal_policy(env))
    found = mj.optimal_value(env), mj.policy_value(env, table), mj.policy_value(env, rule)
    wanted = [sum(p * value(0, s) for s, p in starts.items()) for value in (best, best, own)]
    assert_allclose(found, wanted, atol=2e-4)
    assert set(env.model.labels.states) == set(states)


def queue(length, price):
    """It has no cap, so only the horizon makes it finite."""
    if price == 0 and length == 0:
        return []
    return [
        Outcome(max(length - 1, 0), 0, reward=-length),
        Outcome(length + 1, {"price": price, "one": 1}, reward=price - length),
    ]


TASTES = {"one": 2.0, "price": -0.3}


def test_only_states_within_the_horizon_are_asked_about_and_each_once():
    asked = []
    env = from_function(lambda *x: asked.append(x) or queue(*x), 0, [0, 5, 10], TASTES, 3)
    assert sorted(asked) == list(itertools.product(range(3), [0, 5, 10]))
    assert pickle.loads(pickle.dumps(env)).model.labels == env.model.labels
    assert env.model.labels.states == (0, 1, 2, 3)
    assert env.model.available[0, 0].tolist() == [False, True, True]

    def plain(length, price):
        listed = queue(length, price)
        return [x._replace(features=[1, price] if x.features else [0, 0]) for x in listed]

    value = recursion(plain, [0, 5, 10], [[2, -0.3]] * 3)
    assert mj.optimal_value(env) == pytest.approx(value(0, 0))
    with pytest.raises(ValueError, match="row 0: the model never acts in state 3"):
        mj.logged(env.model, [3], [0], [3])


def test_with_no_resets_the_states_beyond_the_horizon_count_too():
    def capped(length, price):
        return [x._replace(next_state=min(x.next_state, 4)) for x in queue(length, price)]

    short, long = (from_function(capped, 0, [5, 10], TASTES, horizon) for horizon in (1, 9))
    found = [mj.envs.continuing(env) for env in (short, long)]
    assert found[0].model.labels.states == (0, 1, 2, 3, 4)
    assert_allclose(*map(mj.optimal_value, found), rtol=1e-5)
    with pytest.raises(ValueError, match="apply continuing directly"):
        mj.envs.continuing(mj.envs.unknown_rewards(short, 0, reward_range=(-20, 20)))


def walk(place, step):
    if place == "home":
        return Outcome(place, 0)
    there = "home" if place[0] + step > 2 else (place[0] + step, "road")
    return [(there, np.array([1.0, step]), 1 / step), (place, 0)]


def test_logs_keep_their_labels_also_through_a_file():
    env = from_function(walk, (0, "road"), [2, 1], [1, -0.5], 3)
    even = np.full((3, 4, 2), 0.5)
    episodes = jax.vmap(lambda key: mj.rollout(key, env, even))(jax.random.split(KEY, 40))
    table = mj.labelled(env, episodes)
    assert table["state"][3] == (0, "road")
    assert set(table.query("action == 2")["reward"]) == {0, 0.5}
    for own in table, pd.read_csv(io.StringIO(table.to_csv())):
        columns = own["state"], own["action"], own["next_state"]
        log = mj.logged(env.model, *columns, stages=own["stage"], ordered=True)
        assert np.array_equal(log.actions, episodes.actions)
        assert np.array_equal(log.states, episodes.states)
    by_hand = mj.Trajectory([(0, "road"), (2, "road"), "home"], [2, 1])
    assert mj.labelled(env.model, by_hand)["reward"].tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="row 1: actions is 0, which is none of the model's"):
        mj.logged(env.model, ["home", "home"], [1, 0], ["home", "home"])
    with pytest.raises(
        ValueError, match=r"next state 'home' impossible after action 1 in state \(0,"
    ):
        mj.logged(env.model, [(0, "road")], [1], ["home"])


def test_a_model_needs_no_theta_and_its_fit_has_the_names():
    model = from_function(queue, 0, [5, 10], None, 2, bound=5)
    log = mj.logged(model, [0] * 8, [5] * 4 + [10] * 4, [1, 1, 1, 0, 1, 0, 0, 0])
    table = mj.fit(model, log).table()["coefficient"]
    assert table.to_dict() == pytest.approx({"price": -0.4 * math.log(3), "one": 3 * math.log(3)})


def test_problems_whose_labels_differ_are_not_mixed():
    first, second = (from_function(queue, 0, x, TASTES, 2) for x in ([5, 10], [10, 5]))
    with pytest.raises(ValueError, match="different actions"):
        mj.envs.misspecified(first, second.model)
    with pytest.raises(ValueError, match="different actions"):
        mj.envs.switching([first, second], at=[5])


@pytest.mark.parametrize(
    ("policy", "message"),
    [({0: 5}, "no action for state 1 at stage 1"), ({0: 0}, "forbidden"), ({0: 7}, "none of")],
)
def test_a_policy_by_labels_is_checked(policy, message):
    with pytest.raises(ValueError, match=message):
        mj.policy_value(from_function(queue, 0, [0, 5], TASTES, 2), policy)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "gives None; return a list"),
        ([Outcome([1], 0)], "cannot be hashed"),
        ([Outcome(0, [1, 2, 3])], "3 features, but theta has 2"),
        ([Outcome(0, {"prize": 1})], "did you mean 'price'"),
        ([Outcome(0, [1, math.nan])], "nan in its features"),
        ([Outcome(0, 0, reward=math.inf)], "inf in its reward"),
        ([Outcome(0, 0, reward="1")], "with numbers"),
        (itertools.repeat(Outcome(0, 0)), "over 10,000 outcomes"),
    ],
)
def test_a_bad_outcome_is_named_by_its_state_and_action(result, message):
    with pytest.raises(ValueError, match=rf"outcomes\(2, 10\) .*{message}"):
        from_function(lambda *x: result if x == (2, 10) else queue(*x), 0, [5, 10], TASTES, 4)


def test_other_bad_input_is_refused():
    with pytest.raises(ValueError, match="forbids every action in state 0"):
        from_function(queue, 0, [0], TASTES, 2)
    with pytest.raises(ValueError, match="actions has 5 2 times"):
        from_function(queue, 0, [5, 5.0], TASTES, 2)
    with pytest.raises(ValueError, match="pass bound"):
        from_function(queue, 0, [5], None, 2)
    with pytest.raises(TypeError, match=r"happened in outcomes\('x', 5\)"):
        from_function(queue, "x", [5], TASTES, 2)


@pytest.mark.parametrize(("limit", "most"), [("MOST_STATES", 1000), ("MOST_ENTRIES", 6000)])
def test_a_limit_stops_the_search_at_once(monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    asked = []

    def doubling(state, action):
        asked.append(state)
        return [Outcome(2 * state, 0), Outcome(2 * state + 1, 1)]

    with pytest.raises(ValueError, match=f"more than {most:,}"):
        from_function(doubling, 1, ["go"], [1], 100)
    assert len(asked) == 500


def test_an_experiment_file_names_the_function(tmp_path):
    (tmp_path / "e.toml").write_text(
        "seeds = 1\nepisodes = 1\n[agents.greedy]\n[env]\nname = 'from_function'\n"
        "horizon = [2, 3]\noutcomes = 'tests.envs.test_function:walk'\n"
        "initial_state = [0, 'road']\nactions = [2, 1]\ntheta = [1, -0.5]"
    )
    envs = mj.load_experiment(tmp_path / "e.toml").envs
    assert [env.model.labels.actions for env in envs] == [(2, 1)] * 2


def test_a_state_is_not_read_under_features_in_another_order(tmp_path):
    first, second = (
        from_function(queue, 0, [5], dict(x), 2).model
        for x in (TASTES.items(), reversed(TASTES.items()))
    )
    agent = mj.agents.greedy()
    state = agent.init(first)
    mj.save_state(tmp_path / "state", agent, first, state)
    with pytest.raises(ValueError, match="different features"):
        agent.plan(KEY, second, state)
    with pytest.raises(ValueError, match="different features"):
        mj.load_state(tmp_path / "state", agent, second)
    assert mj.load_state(tmp_path / "state", agent, first).episodes == 0


def test_numbers_that_are_labels_are_never_taken_for_indices():
    env = from_function(lambda s, a: [Outcome(s % 3 + 1, 0, reward=s)], 1, [1], [0], 3)
    assert mj.rollout(KEY, mj.envs.continuing(env), np.ones((3, 1)), start=3).rewards[0] == 3
    log = mj.logged(env.model, np.array([2]), np.array([1]), np.array([3]))
    assert mj.labelled(env, log)["reward"].tolist() == [2]
    with pytest.raises(ValueError, match="could mean either"):
        mj.labelled(env, mj.Trajectory(np.array([1, 2]), [1]))


def test_a_set_is_known_by_its_text_in_any_order():
    model = from_function(lambda s, a: [Outcome(s, 0)], frozenset("ab"), ["x"], [0], 1).model
    texts = ["frozenset({'a', 'b'})", "frozenset({'b', 'a'})"]
    assert mj.logged(model, texts, ["x", "x"], texts).states.shape == (2, 2)
