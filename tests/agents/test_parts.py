import jax
import numpy as np
import pytest
from flax import struct
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax import agents
from tests.oracles.problem import SHAPES, random_problem

KEY = jax.random.key(0)
MIRROR, MLE = agents.OnlineMirrorDescent(1.0, 1.0), agents.MaximumLikelihood(1.0)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            (MIRROR, agents.GramEllipsoid(1.0), agents.LargestNormBonus()),
            "use MaximumLikelihood or On",
        ),
        ((MIRROR, agents.GradientConfidence(1.0), agents.ExactOptimism()), "use MaximumLikelihood"),
        (
            (MLE, agents.GramEllipsoid(1.0), agents.TaylorBonus()),
            "over GramEllipsoid; use Ellipsoid",
        ),
        ((MLE, agents.Ellipsoid(1.0), agents.ExactOptimism()), "use GradientConfidence"),
        (
            (
                MLE,
                agents.Ellipsoid(agents.theory.OnlineRadius(1.0, 1.0, 0.1)),
                agents.TaylorBonus(),
            ),
            "OnlineRadius is a radius for OnlineMirrorDescent with Ellipsoid, not Max",
        ),
        ((MIRROR, agents.Ellipsoid(1.0), agents.TaylorBonus), "pass an instance"),
    ],
)
def test_meaningless_combinations_say_what_fits(parts, message):
    with pytest.raises(ValueError, match=message):
        agents.ModelBasedAgent(*parts)


@pytest.mark.usually
def test_other_combinations_work():
    agent = agents.ModelBasedAgent(MLE, agents.Ellipsoid(0.1), agents.TaylorBonus())
    mj.check_agent(agent, mj.envs.riverswim(3, 4))


class PlainTaylor(agents.Bonus):
    """Lemma 3 as a user would write it, for one pair."""

    weight: float

    def bonus(self, pair):
        p, scale = pair.probabilities, pair.horizon * pair.radius
        first = p @ pair.norms(pair.features - p @ pair.features)
        return (
            scale * first + self.weight * scale * pair.radius * pair.norms(pair.features).max() ** 2
        )


@pytest.mark.usually("shared")
@pytest.mark.parametrize("shape", ["shared", "everything by stage"])
def test_a_bonus_written_for_one_pair_equals_the_built_in_one(shape):
    env = mj.envs.from_arrays(**random_problem(**SHAPES[shape]).arguments)
    rules = {"mine": PlainTaylor(2.5), "built in": agents.TaylorBonus()}
    learners = {
        k: agents.ModelBasedAgent(MIRROR, agents.Ellipsoid(0.2), v) for k, v in rules.items()
    }
    results = mj.sweep(env, learners, 3, 10, batch_size=3)
    assert_allclose(*results["regret"], atol=1e-5)


def playing(action, base):
    class Fixed(base):
        def init(self, model):
            return ()

        def plan(self, key, model, state):
            policy = jax.nn.one_hot(np.full((model.horizon, model.states), action), model.actions)
            return mj.Plan(policy, policy)

        def update(self, model, state, trajectory):
            return state

    return Fixed()


@pytest.mark.parametrize("base", [agents.Agent, struct.PyTreeNode])
def test_classes_with_like_fields_never_share_a_compiled_program(base):
    left, right = (agents.base.as_agent("agent", playing(action, base)) for action in (0, 1))
    assert jax.tree.structure(left) != jax.tree.structure(right)
    results = mj.sweep(mj.envs.riverswim(), {"left": left, "right": right}, 1, 1)
    assert_allclose(results["regret"].squeeze(), [3.29726, 0], atol=1e-3)


class Spread(agents.Bonus):
    weights: np.ndarray  # a field need not be a scalar

    def bonus(self, pair):
        p = pair.probabilities
        return self.weights @ jax.numpy.array([p @ pair.values, p @ pair.values**2])


@pytest.mark.parametrize("horizon", [4, 40])
def test_a_bonus_reads_the_next_values_with_no_baseline_removed(horizon):
    transitions = np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    rewards, weights = np.array([[0, 0.6], [0.7, 0.5], [1, 0.8]]), np.array([-0.05, 0.001])
    model = mj.envs.from_tabular(transitions, rewards, horizon).model
    agent = agents.ModelBasedAgent(MIRROR, agents.Ellipsoid(1.0), Spread(weights))
    values = np.zeros(3)
    for _ in range(horizon):  # with no data, all three outcomes seem equally likely
        q = rewards + values.mean() + weights @ [values.mean(), (values**2).mean()]
        values = q.max(1)
    assert_allclose(agent.plan(jax.random.key(0), model, agent.init(model)).q[0], q, rtol=1e-5)


def test_a_part_need_not_subclass_its_protocol():
    class Believing(mj.Node):
        def solve(self, key, model, region):
            return mj.planning.solve(model, model.probabilities(region.theta))

    env, parts = mj.envs.riverswim(3, 4), (MIRROR, agents.Ellipsoid(0.0))
    own, built_in = (agents.ModelBasedAgent(*parts, x) for x in (Believing(), agents.Greedy()))
    found, expected = (
        x.diagnose(jax.random.key(0), env.model, x.init(env.model), env.parameter)
        for x in (own, built_in)
    )
    assert found == expected
    assert own.constants(env.model) == built_in.constants(env.model)
    assert not own.certifies
