"""Gymnasium environments whose `step` or `reset` is the user's."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv, TaxiEnv

import mnljax as mj


def changed(change, parent=FrozenLakeEnv, **options):
    """A subclass that passes each step's (state, reward, terminated) through `change`."""

    class Changed(parent):
        def reset(self, **arguments):
            self.time = 0
            return super().reset(**arguments)

        def step(self, action):
            self.time += 1
            *result, truncated, info = super().step(action)
            return *change(self.time, *result), truncated, info

    return Changed(**options)


def patched(env):
    step = env.step
    env.step = functools.wraps(step)(lambda action: step((action + 1) % 4))
    return env


class Surefooted(FrozenLakeEnv):
    """Every step is one that the table lists, but it slips less often."""

    def step(self, action):
        slip = (0, 1, 1, 2)[self.np_random.integers(4)]
        _, self.s, reward, ends = self.P[self.s][action][slip]
        return self.s, reward, ends, False, {}


class HeadStart(FrozenLakeEnv):
    def reset(self, **arguments):
        super().reset(**arguments)
        self.s = 14
        return self.s, {}


class Truncating(FrozenLakeEnv):
    def __init__(self, when):
        super().__init__()
        self.when = when

    def reset(self, **arguments):
        self.time = 0
        return super().reset(**arguments)

    def step(self, action):
        self.time += 1
        return *super().step(action)[:3], self.when(self), {}


class Corridor(gymnasium.Env):
    """A user's own class that follows its table, with a time limit of its own."""

    observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(1)
    initial_state_distrib = (0.5, 0.5, 0)
    P = tuple([[(0.75, s, 0.1, False), (0.25, min(s + 1, 2), 0.1, s > 0)]] for s in range(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.integers(2), 0
        return self.place, {}

    def step(self, action):
        _, self.place, paid, ends = self.P[self.place][0][int(self.np_random.random() > 0.75)]
        self.time += 1
        return self.place, np.float32(paid), ends or self.time == 2, False, {}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: changed(lambda t, s, r, ends: (s, r - 0.1, ends)), r"-0.1, False\), but P\[0\]"),
        (lambda: changed(lambda t, s, r, ends: (s, 2 * r, ends), map_name="8x8"), r"\(63, 2"),
        (
            lambda: changed(lambda t, s, r, ends: (s, r + (r == 20 and s == 475), ends), TaxiEnv),
            "21",
        ),
        (lambda: changed(lambda t, s, r, ends: (s, r, ends and r > 0)), "lists only"),
        (lambda: changed(lambda t, s, r, ends: (s, r - (t > 90), ends)), "lists only"),
        (lambda: patched(FrozenLakeEnv()), "lists only"),
        (lambda: patched(gymnasium.make("FrozenLake-v1")), "the wrapper TimeLimit may change"),
        (lambda: Truncating(lambda env: env.s == 9), "truncated an episode after 3 steps"),
        (Surefooted, "does not follow the probabilities of P"),
        (HeadStart, r"reset does not follow initial_state_distrib.*\(14, "),
    ],
)
def test_play_that_departs_from_the_table_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        mj.envs.from_gymnasium(make(), 100)


def test_a_faithful_class_is_imported_and_left_as_it_was():
    gym = Corridor()
    gym.reset(seed=5)
    before, draws = dict(vars(gym)), gym.np_random.bit_generator.state
    env = mj.envs.from_gymnasium(gym, 2)
    assert (vars(gym), gym.np_random.bit_generator.state) == (before, draws)
    assert mj.optimal_value(env) == pytest.approx(0.1 + 0.1 * (1 - 0.5 * 0.25))


def test_a_given_start_replaces_that_of_reset():
    assert mj.envs.from_gymnasium(HeadStart(), 5, initial_state=14).model.states == 16


def test_only_a_given_horizon_replaces_an_environment_s_own_time_limit():
    gym = gymnasium.wrappers.TimeLimit(Truncating(lambda env: env.time == 3), 5)
    assert mj.envs.from_gymnasium(gym, 5).model.horizon == 5
    with pytest.raises(ValueError, match="pass horizon=3"):
        mj.envs.from_gymnasium(gym)
