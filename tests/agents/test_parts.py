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
        ((MIRROR, agents.GramEllipsoid(1.0), agents.LargestNormBonus()), "use OnlineNewton or Max"),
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


def test_other_combinations_work():
    mj.check_agent(agents.ModelBasedAgent(MLE, agents.Ellipsoid(0.1), agents.TaylorBonus()))


class PlainTaylor(agents.Bonus):
    """Lemma 3 as a user would write it, for one pair."""

    weight: float

    def bonus(self, pair):
        p, scale = pair.probabilities, pair.horizon * pair.radius
        first = p @ pair.norms(pair.features - p @ pair.features)
        return (
            scale * first + self.weight * scale * pair.radius * pair.norms(pair.features).max() ** 2
        )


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
