"""Published agents for MDPs with no resets. Their constants are chosen as in `published`."""

from typing import Any

from mnljax import validation
from mnljax.agents import theory
from mnljax.agents.base import Agent
from mnljax.agents.baselines import extended
from mnljax.agents.confidence.ellipsoid import Ellipsoid
from mnljax.agents.estimators.online import OnlineMirrorDescent
from mnljax.agents.exploration.polytope import PolytopeOptimism
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.presets.tuned import Choices, Given, fading
from mnljax.models import Model
from mnljax.pytree import Scalar


class ContinuingAgent(ModelBasedAgent[Any, Any]):
    def check(self, model: Model) -> None:
        extended.require_no_resets(model)
        super().check(model)


def ucmnlk(
    *,
    discount: Scalar | None = None,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """A reconstruction of UCMNLK (Park, Kwon and Lee): discounted optimism over L1 balls.

    It plans with this `discount`: by default the environment's, or else 0.99. For T steps and a
    diameter of D, the paper takes 1 − √(d/DT). Theory constants are those of `ucrl_mnl_ol`.
    """
    choose = Choices("ucmnlk", constants, delta)
    leak = None if discount is None else 1 - validation.number("discount", discount, below=1)
    step_size = choose("step_size", step_size, theory.OnlineStepSize())
    ridge = choose("regularization", regularization, theory.OnlineRegularization(step_size))
    radius = choose("radius", radius, theory.OnlineRadius(step_size, ridge, choose.delta))
    estimator = OnlineMirrorDescent(step_size, ridge, forgetting=fading(forgetting))
    return ContinuingAgent(estimator, Ellipsoid(radius), PolytopeOptimism(leak))


def ucrl2(*, constants: str = "tuned", radius: Given = None, delta: Given = None) -> Agent:
    """UCRL2 (Jaksch et al. 2010): optimism over L1 balls of `radius`/√n."""
    choose = Choices("ucrl2", constants, delta)
    radius = choose("radius", radius, extended.L1Radius(choose.delta))
    rewards = extended.L1RewardRadius(choose.delta) if choose.theory else None
    return extended.ExtendedValueIteration(radius, rewards, kl=False)


def kl_ucrl(*, constants: str = "tuned", radius: Given = None, delta: Given = None) -> Agent:
    """KL-UCRL (Filippi et al. 2010): optimism over KL balls of `radius`/n."""
    choose = Choices("kl_ucrl", constants, delta)
    radius = choose("radius", radius, extended.KlRadius(choose.delta))
    rewards = extended.KlRewardRadius(choose.delta) if choose.theory else None
    return extended.ExtendedValueIteration(radius, rewards, kl=True)
