"""Default agents do as well however a problem is written."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax.conformance import REWRITINGS, Written
from tests.agents.catalogue import EVERY_AGENT
from tests.oracles import written

KEY = jax.random.key(0)
SAME_SHAPE = [
    "mapped features", "shifted features", "shifted offsets", "scaled rewards",
    "repeated over stages",
]  # fmt: skip


def chain():
    """A decoy chain with dense features, so that a linear map leaves its shape."""
    problem = Written.of(mj.envs.decoy_chain(KEY, states=4, actions=3, horizon=7))
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    return problem._replace(features=problem.features @ turn, theta=problem.theta @ turn, slack=20)


def padded(problem):
    """The same problem, with as many actions, states and outcomes as after every rewriting."""
    rng = np.random.default_rng(0)
    for name in "forbidden action", "forbidden action", "masked outcome":
        problem = REWRITINGS[name](problem, rng)
    return problem.with_copy(1, rng)._replace(initial=np.append(problem.initial, 0))


@pytest.mark.usually(
    "logit_ucb", "certified_ucb", "ucrl_mnl_ol", "ucrl_mnl", "rrl_mnl", "exp_psrl", "ucbvi"
)
@pytest.mark.parametrize("name", [x for x in EVERY_AGENT if x not in ("greedy", "uniform")])
def test_defaults_learn_as_well_after_every_rewriting(name, as_users_compile):
    """One tile of instances, which also covers runs that each have their own tables."""
    problems = [padded(chain()), *(written.rewritten(chain(), REWRITINGS, seed) for seed in (0, 1))]
    seeds, episodes = (
        (8, 60) if name == "ucrl_mnl_ll" else (16, 200) if name == "exp_ucrl" else (96, 200)
    )
    envs = [problem.env() for problem in problems]
    results = mj.sweep(envs, EVERY_AGENT[name](), seeds, episodes, batch_size=3 * seeds)
    regrets = results["cumulative_regret"].values[0, ..., -1] / [[x.unit] for x in problems]
    even = written.sensible_policy(problems[0]) > 0
    uniform = written.value(problems[0]) - written.value(problems[0], even / 3)
    assert regrets.mean(axis=1).max() < episodes * uniform / 3
    typical = np.median(regrets, axis=1)  # one stuck seed would move the mean by a fifth
    assert typical.max() < 1.5 * typical.min()


@pytest.mark.usually("logit_ucb", "ucrl_mnl_ol")
@pytest.mark.parametrize(
    "name", ["logit_ucb", "ucrl_mnl_ol", "ucrl_mnl", "ucrl_mnl_ll", "ucrl_vtr", "greedy"]
)
def test_the_same_log_gives_the_same_plan(name):
    """With two outcomes, `logit_ucb`'s rule does not depend on the axes of its ellipsoid."""
    first = written.random_written(2, S=3, A=2, U=2, H=3)._replace(slack=100)
    env, agent, policy = first.env(), EVERY_AGENT[name](), written.sensible_policy(first)
    log = jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, 10))
    log = log.replace(rewards=None)  # which a rewriting changes

    def advantages(problem):
        model = problem.env().model
        q = agent.plan(KEY, model, mj.replay(agent, model, log).state).q
        return (q - q.max(-1, keepdims=True)) / problem.unit

    expected = advantages(first)
    assert expected.min() < -0.1
    for seed in range(4):
        assert_allclose(advantages(written.rewritten(first, SAME_SHAPE, seed)), expected, atol=1e-3)


def test_the_same_log_gives_the_same_errors_and_the_same_times_to_plan():
    first = written.random_written(2, S=3, A=2, U=2, H=3)._replace(slack=100)
    env, agent = first.env(), mj.agents.replanning(mj.agents.logit_ucb())
    policy = written.sensible_policy(first)
    log = jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(KEY, 30))
    log = log.replace(rewards=None)  # which a rewriting changes

    def found(problem):
        model = problem.env().model
        first, last = agent.init(model), mj.replay(agent, model, log).state
        growth = agent.log_determinants(model, last) - agent.log_determinants(model, first)
        return growth, agent.standard_errors(model, last)

    growth, errors = found(first)
    assert growth > 2
    for seed in range(3):
        assert_allclose(found(written.rewritten(first, SAME_SHAPE, seed))[0], growth, rtol=1e-3)
        assert_allclose(found(written.rewritten(first, SAME_SHAPE[1:], seed))[1], errors, rtol=1e-3)


@pytest.mark.usually
@pytest.mark.parametrize("name", ["greedy", "uniform"])
def test_agents_that_do_not_explore_play_as_they_do_alone(name, as_users_compile):
    env, agent = chain().env(), EVERY_AGENT[name]()
    together = mj.sweep(env, agent, 32, 10)["regret"][0, 0, 5]
    assert_allclose(together, mj.run(mj.run_key(KEY, 0, 5), env, agent, 10).regret, atol=1e-5)


def covariate(middle):
    features, successors = np.zeros((2, 5, 2, 2)), np.zeros((2, 5, 2), int)
    features[0, :, 1, 0], features[0, :, 1, 1] = 1, middle + np.arange(-2, 3)
    successors[0, :, 1] = 1
    rewards = [[0.2, 0.15, 0.1, 0.05, 0], [1] * 5]
    return mj.envs.from_arrays(features, successors, rewards, [-1.5 * middle, 1.5], horizon=4)


@pytest.mark.usually
def test_an_uncentred_covariate_beside_an_intercept():
    agents = {name: EVERY_AGENT[name]() for name in ("logit_ucb", "ucrl_mnl_ol")}
    results = mj.sweep([covariate(x) for x in (0, 100, 2024)], agents, 64, 1000, digits=1)
    regret = results["cumulative_regret"][..., -1].mean("seed")
    assert (regret.max("instance") < 1.3 * regret.min("instance")).all()
    assert regret.sel(agent="logit_ucb").max() < 4


def test_a_coordinate_that_all_of_a_pairs_outcomes_share():
    first = written.random_written(0)
    common = np.linspace(0.7, 0, 3)[:, None, None] * np.ones_like(first.features[..., :1])
    features, theta = np.concatenate([first.features, common], -1), np.append(first.theta, 5)
    problems, agent = (
        (first, first._replace(features=features, theta=theta)),
        mj.agents.ucrl_mnl_ol(),
    )
    envs = [problem._replace(slack=100).env() for problem in problems]
    assert_allclose(*(mj.run(KEY, env, agent, 40).regret for env in envs), atol=1e-5)


@pytest.mark.usually
@pytest.mark.parametrize("name", ["logit_ucb", "ucrl_mnl_ol"])
def test_correlated_and_heavy_tailed_features_leave_no_run_stuck(name):
    envs = [written.awkward(seed, kind).env() for kind in written.AWKWARD for seed in range(4)]
    agents = {"ours": EVERY_AGENT[name](), "uniform": mj.agents.uniform()}
    curves = mj.sweep(envs, agents, 4, 1000, digits=1, batch_size=48)["cumulative_regret"]
    late = curves.sel(episode=1000) - curves.sel(episode=500)
    assert (late[0] < late[1] / 3).all()


def prior(model):
    """The tuned precision, in the user's coordinates."""
    duals, spread = (model.basis.dense(x) for x in (model.basis.duals, model.spread))
    return duals @ spread @ duals.T


def test_one_far_outcome_does_not_set_the_scale():
    first = written.random_written(0, S=12)
    features = first.features.copy()
    features[0, 0, 0, 1] = -9999 * first.theta
    priors = [prior(x.env().model) for x in (first, first._replace(features=features))]
    assert_allclose(np.linalg.eigvals(np.linalg.solve(*priors)).real, 1, atol=0.2)


def test_pairs_that_are_never_played_leave_a_tabular_prior_as_it_is():
    first = Written.of(mj.envs.blind_river(3, 4))
    problem = written.rewritten(first, ["ruinous action", "unreachable state"], 0)
    assert_allclose(*(prior(x.env().model) for x in (first, problem)), atol=1e-5)


def test_a_trap_that_can_be_avoided_sets_no_scale():
    first = padded(chain())
    rewards, successors = first.rewards.copy(), first.successors.copy()
    rewards[:, -1], rewards[:, :-1, -1], successors[:, :, -1, 0] = -1e9, 0.5, 4
    risky = first._replace(rewards=rewards, successors=successors)
    envs = [first.env(), risky.env(), risky.env()]
    results = mj.sweep(envs, mj.agents.ucrl_mnl_ol(), 16, 400, batch_size=48)
    regret = results["cumulative_regret"][0, ..., -1].mean("seed")
    assert regret.max() < 1.5 * regret.min()


@pytest.mark.parametrize("name", ["logit_ucb", "ucrl_mnl_ol", "ucrl_mnl"])
def test_travel_modes_as_they_come(name):
    import statsmodels.api as sm

    table = sm.datasets.modechoice.load_pandas().data
    columns = np.eye(4)[table["mode"].astype(int) - 1][:, :3], table[["invc", "invt", "ttme"]]
    features = np.hstack(columns).reshape(210, 1, 4, 6)
    chosen = table.choice.to_numpy().reshape(210, 4).argmax(1)
    model = mj.envs.model_from_arrays(
        features, np.zeros((210, 1, 4)), np.zeros((210, 1)), 1, bound=20
    )
    log = mj.logged(model, np.arange(210), np.zeros(210), outcomes=chosen)
    agent = mj.warm_start(EVERY_AGENT[name](), model, log)
    logits = jax.nn.log_softmax(
        features[:, 0] @ np.asarray(agent.estimate(model, agent.init(model)))
    )
    assert logits[np.arange(210), chosen].sum() > -198  # the maximum is −192.9


class InUserUnits(mj.agents.Agent):
    """Draws actions by their rewards as float32 holds them in the user's units."""

    def init(self, model):
        return ()

    def plan(self, key, model, state):
        plan = mj.planning.greedy_plan(model, model.rewards * np.ones((model.horizon, 1)))
        gap = plan.q.max(-1, keepdims=True) - plan.q
        return plan.replace(policy=jax.nn.softmax(-gap * 1e4))

    def update(self, model, state, trajectory):
        return state


@pytest.mark.usually
def test_check_agent_rewrites_problems_for_a_users_agent():
    env = mj.envs.from_tabular(np.ones((1, 2, 1)), [[0, 1]], 7)
    mj.check_agent(InUserUnits(), env, rewritten=["another order", "forbidden action"])
    with pytest.raises(
        AssertionError, match="with shifted rewards, its mean regret goes from 0 to"
    ):
        mj.check_agent(InUserUnits(), env, rewritten="shifted rewards")
    with pytest.raises(ValueError, match="did you mean 'scaled rewards'"):
        mj.check_agent(InUserUnits(), env, rewritten=["scale rewards"])


def test_unknown_rewards_are_learnt_alike_in_any_units():
    first = chain()
    regrets = []
    for unit, shift in (1, 0), (250, -3000):
        env = first._replace(rewards=unit * first.rewards + shift).env()
        hidden = mj.envs.unknown_rewards(env, 0.25 * unit, reward_range=(shift, shift + unit))
        regrets.append(mj.run(KEY, hidden, mj.agents.logit_ucb(), 30).regret / unit)
    assert regrets[0].sum() > 1
    assert_allclose(*regrets, atol=1e-3)
