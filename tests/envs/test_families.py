"""Exponential families over finite states: general, factored and on a grid."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from scipy import integrate

import mnljax as mj
from tests.oracles import cases
from tests.oracles.family import Discrete, joint_transitions

KEY = jax.random.key(0)
STRUCTURES = {
    "ragged": {},
    "orphans and unread factors": {
        "sizes": (3, 2, 1, 2),
        "parents": ((), (3, 0), (2,), (0,)),
        "local": ((0, 0, 0), (1, 0, 2), (0, 1, 0), (0, 0, 1)),
    },
    "one factor": {"sizes": (4,), "parents": ((0,),), "local": ((0, 1),)},
}


def tabular_value(transitions, rewards, horizon, start=0):
    with np.errstate(divide="ignore"):
        offsets = np.log(transitions)
    features, initial = np.zeros((*offsets.shape, 1)), np.eye(len(offsets))[start]
    return Discrete.over_states(features, offsets, rewards, horizon, initial).value([0])


@pytest.mark.usually(every=3)
@pytest.mark.parametrize(
    "case",
    [
        cases.family,
        partial(cases.family, blocks=True, q=4, d=5),
        partial(cases.family, S=19, d=2),
        *(partial(cases.factored, **shape) for shape in STRUCTURES.values()),
        partial(cases.mnl, blocks=(2, 1), staged=True, ragged=True, extras=True),
        partial(cases.mnl, shared=True, staged=True, d=9),
        cases.linear,
    ],
)
@pytest.mark.usefixtures("float64")
def test_optimal_value_and_its_gradient_match_brute_force(case):
    env, data, _ = case()
    model, theta = env.model, np.ravel(env.theta)
    assert mj.optimal_value(env) == pytest.approx(data.value(theta))
    gradient = jax.jit(mj.planning.value_and_gradient)(model, env.parameter)[1]
    direction = np.random.default_rng(0).normal(size=theta.size)
    slope = (data.value(theta + 1e-6 * direction) - data.value(theta - 1e-6 * direction)) / 2e-6
    ours = np.vdot(gradient, model.pack(direction.reshape(env.theta.shape)))
    assert ours * model.reward_scale == pytest.approx(slope, rel=1e-5)


def test_general_family_samples_what_it_values():
    mj.check_env(cases.family(blocks=True, q=4, d=5)[0])
    mj.check_env(cases.family()[0])


def test_scale_of_the_base_measure_changes_nothing():
    given = cases.family_arguments()
    tiny = mj.envs.from_exponential_family(**given | {"base": given["base"] * 1e-200})
    np.testing.assert_allclose(*map(mj.optimal_value, (tiny, cases.family()[0])), rtol=1e-6)


def test_factored_steps_follow_the_joint_table_also_with_impossible_values():
    given = cases.factored_arguments(**STRUCTURES["orphans and unread factors"], H=1)
    given["transitions"][0][0] = [0.4, 0, 0.6]
    joint = joint_transitions(given["transitions"], given["parents"], given["local_actions"])
    env = mj.envs.from_factored(**given, initial_state=np.full(12, 1 / 12))
    played = jax.vmap(partial(mj.rollout, env=env, policy=np.full((1, 12, 3), 1 / 3)))(
        jax.random.split(KEY, 72_000)
    )
    counts = np.zeros(joint.shape)
    np.add.at(counts, (played.states[:, 0], played.actions[:, 0], played.states[:, 1]), 1)
    expected = joint * counts.sum(-1, keepdims=True)
    assert (abs(counts - expected) <= 4.5 * np.sqrt(expected) + (joint > 0)).all()


def test_sysadmin_is_the_ring_and_flattens_to_the_same_mdp():
    states, env = list(product((0, 1), repeat=3)), mj.envs.sysadmin(3, 6)

    def running(state, action, i):
        return 1 if action == i else (0.95 if state[i - 1] else 0.7) if state[i] else 0.1

    transitions = np.array(
        [
            [
                [np.prod([abs(1 - t[i] - running(s, a, i)) for i in range(3)]) for t in states]
                for a in range(4)
            ]
            for s in states
        ]
    )
    rewards = np.array([[sum(s) - 0.75 * (a < 3) for a in range(4)] for s in states])
    value = tabular_value(transitions, rewards, 6, start=7)
    assert mj.optimal_value(env) == pytest.approx(value, rel=1e-5)
    assert mj.optimal_value(mj.envs.flattened(env)) == pytest.approx(value, rel=1e-5)
    mj.check_env(env)


def test_what_a_factored_learner_keeps_grows_with_the_factors():
    def size(machines):
        state = jax.eval_shape(mj.agents.exp_psrl().init, mj.envs.sysadmin(machines).model)
        return state.counts.size + state.theta.size

    assert size(12) == 4 * size(3)


def test_grid_values_converge_to_those_of_the_integral():
    def density(following, action):
        return np.exp(-(abs(following) ** 1.7) / 1.7 + np.sin(4 * following) * action)

    def reward(s):
        return np.exp(-10 * (s - np.pi / 8) ** 2) + np.exp(-10 * (s + 3 * np.pi / 8) ** 2)

    def integral(function):
        return integrate.quad(function, -9, 9, points=[0], limit=400)[0]

    exact = reward(0) + max(
        integral(lambda s, a=a: reward(s) * density(s, a)) / integral(partial(density, action=a))
        for a in (-1, 1)
    )
    errors = [abs(mj.optimal_value(mj.envs.sinusoidal(n, 2)) - exact) for n in (25, 49, 193)]
    assert errors[0] > 10 * errors[1] > 100 * errors[2]
    assert errors[2] < 1e-5


def gaussian_walk(**changes):
    arguments = {
        "psi": lambda s: s,
        "phi": lambda s, a: [s, a],
        "matrices": np.eye(2)[:, None],
        "reward": lambda s, a: -s * s - a * a,
        "theta": [0.8, 1.0],
        "horizon": 3,
        "grid": np.sinh(np.linspace(-2.8, 2.8, 150)),
        "actions": [0],
        "base": lambda following, s, a: np.exp(-(following**2) / 2),
        "initial_state": 1.5,
    }
    return mj.envs.on_grid(**arguments | changes)


def test_an_uneven_grid_reproduces_the_linear_gaussian_model():
    exact = mj.envs.linear_quadratic(0.8, 1, 1, 1, horizon=3, initial_state=1.5)
    value = float(mj.policy_value(exact, [[0]]))
    assert mj.optimal_value(gaussian_walk()) == pytest.approx(value, rel=1e-3)


def test_prior_draws_have_the_priors_covariance_and_keep_their_place():
    env, _, penalty = cases.family()
    drawn = mj.envs.from_prior(KEY, env, 600, regularization=4)
    whitened = np.array([one.theta for one in drawn]) @ np.linalg.cholesky(4 * penalty)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.2)
    assert all(np.linalg.norm(one.theta) <= one.bound * 1.00001 for one in drawn[:20])
    fewer = mj.envs.from_prior(KEY, env, 2, regularization=4)
    np.testing.assert_array_equal(fewer[1].theta, drawn[1].theta)


def family_with(**changes):
    return mj.envs.from_exponential_family(**cases.family_arguments() | changes)


def factored_with(**changes):
    return mj.envs.from_factored(**cases.factored_arguments() | changes)


MATRICES, HALVES = cases.family_arguments()["matrices"], np.full((2, 1, 2), 0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            partial(family_with, matrices=MATRICES[[0, 1, 0]] * [[[1]], [[1]], [[3]]]),
            r"matrices \[0, 2\] are linearly dependent",
        ),
        (
            partial(family_with, matrices=MATRICES * [[[1]], [[0]], [[1]]]),
            r"matrices \[1\] are linearly",
        ),
        (partial(family_with, psi=np.ones((5, 2))), r"psi has shape \(5, 2\); pass \[S, p\]"),
        (partial(family_with, base=[0, -1, 0, 0, 0]), r"base\[1\] is -1.0; pass h itself"),
        (partial(family_with, base=np.zeros(5)), "base is 0 for every next state"),
        (partial(factored_with, parents=((1,), (1, 2))), r"parents\[1\]\[1\] is 2"),
        (partial(factored_with, parents=((1,), (1, 1))), "list each parent once"),
        (partial(factored_with, parents=((0,), (1, 0))), r"transitions\[0\] has shape"),
        (partial(factored_with, rewards=np.zeros((5, 2))), "rewards has shape"),
        (partial(mj.envs.from_factored, [HALVES + 0.1], [[0]], [[0], [1]], 2), "sums to 1.2"),
        (partial(mj.envs.from_factored, [HALVES] * 60, [[0]] * 60, 0, 2), "too many to plan in"),
        (partial(mj.envs.sysadmin, 20), "too many to plan in"),
        (partial(mj.envs.sysadmin, 100_000), "too many to plan in"),
        (lambda: mj.envs.flattened(mj.envs.sysadmin(12)), "too many to flatten"),
        (partial(mj.envs.sinusoidal, 10**9), "too large to plan in"),
        (partial(gaussian_walk, grid=[0, 2, 1]), r"grid\[2\] is 1, not above"),
        (partial(gaussian_walk, base=np.ones(150)), "base must be a function"),
        (partial(gaussian_walk, actions=2), "pass the actions themselves"),
        (partial(gaussian_walk, matrices=1), "matrices has shape"),
        (partial(factored_with, parents=None), "a list of parents for each"),
        (partial(gaussian_walk, initial_state=99), "pass a state on the grid"),
    ],
)
def test_bad_input_is_refused_with_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()
