"""Agents with no resets."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from mnljax.backend.target import gpu_form
from mnljax.conformance import Written
from mnljax.experiments.catalogue import CONTINUING_AGENTS, PLAIN_AGENTS
from tests.oracles import long_run, written

KEY = jax.random.key(0)
NAMES = [*CONTINUING_AGENTS, "psrl", "logit_ucb", "certified_ucb", "greedy", "uniform"]
MOVES = np.array([[[1, 0], [0.6, 0.4]], [[1, 0], [0.3, 0.7]]])


def hidden_river():
    told = mj.envs.from_tabular(MOVES, [[0.1, 0], [0, 0.8]], 1, known_support=False)
    return mj.envs.continuing(mj.envs.unknown_rewards(told))


def random_rows(count):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(2, size=(2, count))
    return states, actions, 1 * (rng.uniform(size=count) < MOVES[states, actions, 1])


def test_ucrl2_plans_and_replans_as_in_its_paper():
    """From a long log, since until then every ball holds all distributions."""
    model, agent = hidden_river().model, mj.agents.ucrl2(constants="theory")
    oracle, rng, rows = long_run.Ucrl2(2, 2), np.random.default_rng(1), random_rows(8000)
    paid = 1.0 * (rng.uniform(size=8000) < 0.1 + 0.4 * rows[0] * rows[1])
    for state, action, following, reward in zip(*rows, paid, strict=True):
        oracle.learn(state, action, reward, following)
    state = mj.replay(agent, model, mj.logged(model, *rows, rewards=paid)).state
    q = agent.plan(KEY, model, state).q[0]
    assert_allclose(q - q.max(), oracle.q(), atol=3e-3)

    oracle, state, here = long_run.Ucrl2(2, 2), agent.init(model), 0
    policy, plans = agent.plan(KEY, model, state).policy[0].argmax(axis=1), 1
    for _ in range(150):
        action = int(policy[here])
        following, reward = rng.choice(2, p=MOVES[here, action]), float(rng.integers(2))
        oracle.learn(here, action, reward, following)
        step = mj.Trajectory([here, following], [action], rewards=[reward])
        state, here = agent.update(model, state, step), following
        if oracle.ends_epoch(here, int(policy[here])):
            oracle.begin_epoch()
            policy, plans = agent.plan(KEY, model, state).policy[0].argmax(axis=1), plans + 1
        assert state.plans == plans
        assert_array_equal(agent.plan(KEY, model, state).policy[0], np.eye(2)[policy])
    assert plans > 10


@pytest.mark.usually
def test_ucmnlk_plans_over_its_balls_when_the_determinant_has_doubled():
    rng = np.random.default_rng(0)
    features, rewards = rng.uniform(-0.5, 0.5, (3, 2, 3, 2)), rng.uniform(size=(3, 2))
    features[:, :, 0], successors = 0, np.broadcast_to(np.arange(3), (3, 2, 3))
    env = mj.envs.continuing(mj.envs.from_arrays(features, successors, rewards, [1, -1], 1))
    agent = mj.agents.ucmnlk(discount=0.9, radius=0.5, step_size=1, regularization=1)
    state, here, hessian, planned_at = agent.init(env.model), 0, np.eye(2), 1

    def chances(state):
        weights = np.exp(features @ np.asarray(agent.estimate(env.model, state)))
        return weights / weights.sum(axis=-1, keepdims=True)

    for key in jax.random.split(KEY, 400):
        plans = max(state.plans, 1)
        step = mj.rollout(key, env, agent.plan(key, env.model, state).policy, here)
        state, pair = agent.update(env.model, state, step), (here, int(step.actions[0]))
        here, p = int(step.states[1]), chances(state)
        centred = features - np.einsum("sau,saud->sad", p, features)[:, :, None]
        hessian += centred[pair].T * p[pair] @ centred[pair]
        assert state.plans - plans == (np.linalg.det(hessian) > 2 * planned_at)
        if state.plans > plans:
            planned_at, inverse = np.linalg.det(hessian), np.linalg.inv(hessian)
            first, second = ((x @ inverse * x).sum(axis=-1) for x in (centred, features))
            last = p, 0.5 * (p * first**0.5).sum(axis=-1) + 3 * 0.5**2 * second.max(axis=-1)

    def best(state, action, values):
        return long_run.best_in_l1(*(x[state, action] for x in last), values)

    assert state.plans > 5
    q = state.plan.q[0]
    assert_allclose(q - q.max(), long_run.extended_q(rewards, best, 0.9), atol=0.01)


@pytest.mark.usually("psrl")
@pytest.mark.parametrize("name", NAMES)
def test_a_run_resumes_bit_for_bit_and_is_the_same_in_a_tile(name, tmp_path):
    env, agent, key = hidden_river(), PLAIN_AGENTS[name](), mj.run_key(KEY, 0, 3)
    whole, first = mj.run(key, env, agent, 700), mj.run(key, env, agent, 123)
    state = first.state
    assert name == "uniform" or not state.due
    mj.save_state(tmp_path / "state", agent, env.model, state)
    state = mj.load_state(tmp_path / "state", agent, env.model)
    rest = mj.run(key, env, agent, 577, state=state, first_episode=124)
    assert_array_equal(np.append(first.regret, rest.regret), whole.regret)
    jax.tree.map(assert_array_equal, rest.state, whole.state)
    together = mj.sweep(env, agent, 16, 700, batch_size=16)
    assert_allclose(together["regret"][0, 0, 3], whole.regret, atol=1e-6)
    assert whole.regret.any()


@pytest.mark.usually
def test_a_sweep_is_extended_bit_for_bit_also_in_the_form_for_a_gpu(tmp_path):
    env, agent = hidden_river(), mj.agents.psrl()
    whole = mj.sweep(env, agent, 16, 600, batch_size=16)
    mj.sweep(env, agent, 16, 77, batch_size=16, out=tmp_path)
    assert whole["regret"].equals(
        mj.sweep(env, agent, 16, 600, batch_size=16, out=tmp_path)["regret"]
    )
    with gpu_form():
        other = mj.sweep(env, agent, 16, 600, batch_size=16)
    assert np.isclose(other["regret"], whole["regret"]).all(axis=-1).mean() > 0.8


@pytest.mark.usually
@pytest.mark.parametrize("name", [x for x in NAMES if x not in ("greedy", "uniform")])
def test_defaults_learn_as_well_after_rewriting(name):
    first = Written.of(mj.envs.priced_queue(capacity=3, prices=[1, 4, 8]))._replace(slack=5)
    same_shape = ["shifted features", "shifted offsets", "scaled rewards"]
    same_shape += ["mapped features"] * (name != "certified_ucb")  # which loosens its ball
    problems = [first, written.rewritten(first, same_shape, 0)]
    envs = [mj.envs.continuing(x.env()) for x in problems]
    results = mj.sweep(envs, PLAIN_AGENTS[name](), 32, 4000, batch_size=64)
    regrets = results["cumulative_regret"][0, ..., -1].median("seed") / [x.unit for x in problems]
    uniform = mj.optimal_value(envs[0]) - mj.policy_value(envs[0], np.full((4, 3), 1 / 3))
    assert regrets.max() < 4000 * uniform / 2
    assert regrets.max() < 1.6 * regrets.min()


@pytest.mark.usually
@pytest.mark.parametrize("discount", [None, 0.9])
def test_the_certificate_bounds_the_loss_of_its_policy(discount):
    env = mj.envs.continuing(mj.envs.from_tabular(MOVES, [[5.3, 5], [5, 6]], 1), discount)
    agent, most = mj.agents.certified_ucb(), []
    for count in 10, 10_000:
        state = mj.replay(agent, env.model, mj.logged(env.model, *random_rows(count))).state
        plan = agent.plan(KEY, env.model, state)
        assert mj.optimal_value(env) - mj.policy_value(env, plan.policy) <= plan.certificate
        assert plan.q[0, 0].max() >= mj.optimal_value(env)
        most.append(plan.certificate)
    assert most[1] < most[0] / 4


@pytest.mark.usually
def test_a_ruin_that_can_be_avoided_is_never_risked():
    """A machine wears from 0 to 4, where it explodes, unless it is replaced."""
    wear = 0.7 * np.eye(5) + 0.3 * np.eye(5)[[1, 2, 3, 4, 4]]
    moves = np.stack([wear, np.eye(5)[[0] * 5]], axis=1)
    rewards = [[1000 - 200 * state, -1500] for state in range(4)] + [[-1e12, -1e12]]
    env = mj.envs.continuing(mj.envs.from_tabular(moves, rewards, 1))
    assert mj.run(KEY, env, mj.agents.logit_ucb(), 2000).regret.sum() < 10**5


def test_a_path_is_logged_as_its_steps():
    model, states, actions = mj.envs.continuing(mj.envs.riverswim()).model, [0, 1, 2, 1], [1, 1, 0]
    rows = mj.logged(model, states[:-1], actions, states[1:])
    for path in (states, actions), ([states], [actions]):
        jax.tree.map(assert_array_equal, mj.logged(model, *path), rows)
    with pytest.raises(ValueError, match="one step"):
        mj.agents.psrl().update(model, None, mj.Trajectory(states, actions))


@pytest.mark.usually
def test_a_plan_that_did_not_converge_is_reported():
    """The two states never meet, and seem to pay differently."""
    told = mj.envs.from_tabular(np.eye(2)[:, None], [[0.5], [0.5]], 1, initial_state=[0.5, 0.5])
    env = mj.envs.continuing(mj.envs.unknown_rewards(told))
    with pytest.warns(RuntimeWarning, match="had not converged"):
        results = mj.sweep(env, mj.agents.ucrl2(), 1, 200)
    assert results["converged"].min() == 0


@pytest.mark.usually
@pytest.mark.parametrize("name", [*NAMES, "auto", "restarting", "replanning"])
def test_conformance(name):
    wrapped = {
        "auto": lambda: mj.agents.logit_ucb(forgetting="auto"),
        "restarting": lambda: mj.agents.restarting(mj.agents.ucrl2(), 4),
        "replanning": lambda: mj.agents.replanning(mj.agents.logit_ucb()),
    }
    mj.check_agent(
        (PLAIN_AGENTS | wrapped)[name](), mj.envs.priced_queue(capacity=2, prices=[1, 5])
    )


@pytest.mark.parametrize(
    ("name", "env", "message"),
    [
        ("ucrl_mnl_ol", hidden_river, "is for episodes"),
        ("ucbvi", hidden_river, "is for episodes"),
        ("exp_psrl", hidden_river, "is for episodes"),
        ("ucrl2", mj.envs.riverswim, "envs.continuing"),
        ("ucmnlk", mj.envs.riverswim, "envs.continuing"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(name, env, message):
    with pytest.raises(ValueError, match=message):
        mj.run(KEY, env(), PLAIN_AGENTS[name](), 2)
