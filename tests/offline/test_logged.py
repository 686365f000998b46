import io

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mnljax as mj
from tests.offline.logs import columns, played
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
RIVER = {"states": [0, 0, 1], "actions": [0, 1, 1], "next_states": [0, 1, 2]}


@pytest.fixture(scope="module")
def river():
    return mj.envs.riverswim(3, 4)


@pytest.fixture(scope="module")
def staged():
    env = mj.envs.from_arrays(**random_problem(**SHAPES["everything by stage"]).arguments)
    return env, played(env, 12)


def test_rows_and_episodes_give_back_the_trajectories(staged):
    for env, episodes in [
        staged,
        *((x, played(x, 5)) for x in (mj.envs.sysadmin(2, 3), mj.envs.laplacian(2, 4))),
    ]:
        by_episode = mj.logged(
            env.model, episodes.states, episodes.actions, outcomes=episodes.outcomes
        )
        for found in by_episode, mj.logged(env.model, **columns(episodes), ordered=True):
            jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-5), found, episodes)


@given(st.lists(st.integers(0, 47), min_size=1))
def test_any_rows_in_any_order_keep_each_stage_s_transitions(staged, chosen):
    env, episodes = staged
    rows = {name: x[chosen] for name, x in columns(episodes).items()}
    found = mj.logged(env.model, **rows, ordered=True)
    observed = np.ones(found.actions.shape, bool) if found.observed is None else found.observed
    order = np.argsort(rows["stages"], kind="stable")
    assert_array_equal(np.nonzero(observed.T)[0], rows["stages"][order])
    for name in "states", "actions", "outcomes":
        assert_array_equal(getattr(found, name)[:, :4].T[observed.T], rows[name][order])


def test_a_spreadsheet_s_columns_read_as_clean_ones(river):
    text = "states,actions,next_states\r\n0.0,0, 0\r\n0,1,1\r\n1,1.0,2\r\n"
    for options in {}, {"dtype": str}, {"dtype_backend": "numpy_nullable"}:
        table = pd.read_csv(io.StringIO(text), **options).set_axis([7, 3, 5])
        found, clean = (mj.logged(river.model, **x) for x in (table, RIVER))
        jax.tree.map(assert_array_equal, found, clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"next_states": [0, 2, 2]},
            "row 1: the model calls next state 2 impossible after action 1",
        ),
        ({"outcomes": [1, 1, 2]}, "row 0: the model calls outcome 1 with next state 0 impossible"),
        ({"actions": [0, 1, None]}, "row 2: actions is missing"),
        ({"states": [0, np.nan, 1]}, "row 1: states is missing"),
        ({"states": pd.array([0, 0, pd.NA])}, "row 2: states is missing"),
        ({"states": np.ma.masked_equal([0, -9, 1], -9)}, "row 1: states is missing"),
        ({"actions": ["0", "left", "1"]}, "row 1: actions is missing or no finite number"),
        ({"states": [0, 0, -1]}, "row 2: states is -1; use a whole number from 0 to 2"),
        ({"actions": [0.5, 1, 1]}, "row 0: actions is 0.5"),
        ({"stages": [0, 4, 1]}, "row 1: stages is 4"),
        ({"next_states": [0, 1]}, r"next_states has shape \(2,\)"),
        ({"next_states": None}, "pass next_states or outcomes"),
        ({"states": [[0, 0, 2]], "actions": [[0, 1]], "next_states": None}, "episode 0, step 1: "),
        ({"actions": [[0] * 5]}, "episodes have 5 steps"),
        ({"actions": [[0], [0, 1]]}, "unequal length"),
        ({name: np.transpose([x]) for name, x in RIVER.items()}, "episodes of one step"),
        ({"actions": []}, "actions has shape"),
    ],
)
def test_bad_logs_name_the_row_or_the_cause(river, change, message):
    with pytest.raises(ValueError, match=message):
        mj.logged(river.model, **RIVER | change)


def test_what_is_ambiguous_is_refused(staged):
    with pytest.raises(ValueError, match="pass stages"):
        mj.logged(staged[0].model, **columns(staged[1]) | {"stages": None})
    coin = mj.envs.model_from_arrays(
        [[[[0], [1]]]], [[[0, 0]]], [[0]], 1, bound=1, outcome_rewards=[[[-5, 5]]]
    )
    with pytest.raises(ValueError, match=r"row 0: outcomes \[0, 1\] all lead to state 0"):
        mj.logged(coin, [0], [0], next_states=[0])
    told = mj.logged(coin, [0, 0], [0, 0], next_states=[0, 0], rewards=[5, -5], ordered=True)
    assert told.outcomes.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match=r"row 0: rewards is 1, but .* pay \[-5.0, 5.0\]"):
        mj.logged(coin, [0], [0], [0], rewards=[1])


def test_sorted_rows_mislead_no_agent():
    coin = mj.envs.model_from_arrays([[[[0], [1]]]], [[[0, 0]]], [[0]], 1, bound=3)
    log = mj.logged(coin, [0] * 1000, [0] * 1000, outcomes=[0] * 500 + [1] * 500)
    agent = mj.agents.logit_ucb()
    assert abs(agent.estimate(coin, mj.replay(agent, coin, log).state)) < 0.02
    # Even as episodes, which keep their order.
    log = log.replace(outcomes=np.sort(log.outcomes, axis=0))
    state = mj.replay(mj.agents.certified_ucb(), coin, log).state
    assert not state.refuted
    assert_allclose(np.ravel(state.intervals), [0.44, 0.44, 0.56, 0.56], atol=0.01)


def test_a_log_is_checked_against_the_model_that_reads_it(river):
    successors = np.arange(3)[:, None, None] + np.broadcast_to([1, 0, -1], (2, 3))
    features, mask = np.ones((3, 2, 3, 1)), (successors >= 0) & (successors < 3)
    other = mj.envs.model_from_arrays(features, successors, np.zeros((3, 2)), 4, bound=1, mask=mask)
    with pytest.raises(ValueError, match="impossible"):
        mj.fit(other, mj.logged(river.model, **RIVER))
    with pytest.raises(ValueError, match=r"such as env\.model"):
        mj.logged(river, **RIVER)


def test_a_concrete_log_is_read_under_jit():
    for env in mj.envs.sysadmin(2, 3), mj.envs.laplacian(2, 4):
        episodes = played(env, 5)
        bare = mj.Trajectory(episodes.states, episodes.actions)

        def estimate(ridge, model=env.model, bare=bare):
            agent = mj.agents.exp_psrl(regularization=ridge)
            return agent.estimate(model, mj.replay(agent, model, bare).state)

        assert jax.eval_shape(estimate, 1.0).shape == env.theta.shape


def test_update_checks_and_completes_a_trajectory(river):
    agent, model = mj.agents.psrl(), river.model
    counts = agent.update(model, agent.init(model), mj.Trajectory([0, 1, 2], [1, 1]))
    assert np.argwhere(counts).tolist() == [[1, 0, 1], [2, 0, 3]]
    with pytest.raises(ValueError, match="step 1: the model calls next state 2 impossible"):
        agent.update(model, counts, mj.Trajectory([0, 0, 2], [1, 1]))
    with pytest.raises(ValueError, match="for a batch, use replay"):
        agent.update(model, counts, mj.Trajectory([[0, 0]], [[1]]))


@pytest.mark.usually(every=3)
@pytest.mark.parametrize(
    "name", ["logit_ucb", "rrl_mnl", "ucrl_mnl", "certified_ucb", "ucrl_vtr", "ucbvi", "exp_psrl"]
)
def test_padding_is_no_data(river, name):
    env = mj.envs.laplacian(2, 4) if name == "exp_psrl" else river
    agent, episodes = getattr(mj.agents, name)(), played(env, 4)
    nothing = episodes.replace(observed=np.zeros((4, 4), bool))
    learned, idle = (
        mj.replay(agent, env.model, x).state
        for x in (nothing.replace(observed=np.eye(4, dtype=int)), nothing)
    )

    def knowledge(state):
        return next(getattr(state, x) for x in ("counts", "factor", "theta") if hasattr(state, x))

    assert_allclose(knowledge(idle), knowledge(agent.init(env.model)), 1e-6)
    assert not np.allclose(knowledge(learned), knowledge(idle))


def test_an_agent_that_may_ignore_the_padding_gets_none(river):
    class Mine(mj.agents.base.Uniform):
        def init(self, model):
            return 0

        def update(self, model, state, trajectory):
            return state + trajectory.rewards.size

    assert mj.replay(Mine(), river.model, played(river, 4)).state == 16
    with pytest.raises(ValueError, match="takes_pieces"):
        mj.replay(Mine(), river.model, mj.logged(river.model, **RIVER))


def test_a_warm_start_is_the_state_after_the_log_also_in_a_sweep():
    env, cold = mj.envs.decoy_chain(KEY, states=4, actions=3, horizon=6), mj.agents.ucbvi()
    episodes = played(env, 400)
    warm = mj.warm_start(cold, env.model, episodes)
    assert warm.init(env.model).counts.sum() == 2400
    regret = mj.sweep(env, {"cold": cold, "warm": warm}, 16, 30)["cumulative_regret"][:, 0, :, -1]
    assert regret[1].mean() < regret[0].mean() / 3
    with pytest.raises(ValueError, match="episodes have 6 steps"):
        mj.sweep(mj.envs.riverswim(3, 4), warm, 1, 1)
