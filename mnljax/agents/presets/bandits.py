"""Published agents for bandits. Their constants are chosen as in `published`."""

from typing import Any, ClassVar

from flax import struct

from mnljax.agents import theory, theory_bandits
from mnljax.agents.base import Agent
from mnljax.agents.confidence.ellipsoid import Ellipsoid, GramEllipsoid
from mnljax.agents.confidence.sublevel import LikelihoodSet
from mnljax.agents.estimators.ecolog import Ecolog, EcologRadius
from mnljax.agents.estimators.online import ImplicitMirrorDescent, OnlineMirrorDescent
from mnljax.agents.estimators.rows import RowLikelihood
from mnljax.agents.exploration.utilities import (
    HighestUtilities,
    UtilityBonus,
    UtilityDraw,
    UtilityRule,
)
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.presets.tuned import Choices, Given, fading
from mnljax.agents.settings import Constant
from mnljax.models import BanditModel, Model
from mnljax.pytree import Scalar


class BanditAgent(ModelBasedAgent[Any, Any]):
    exploration: UtilityRule
    plays_shelves: bool = struct.field(pytree_node=False, default=False)

    models: ClassVar = (BanditModel,)

    def check(self, model: Model) -> None:
        if not isinstance(model, BanditModel):
            raise ValueError(
                f"this agent is for bandits, but the model is {model.kind}; use logit_ucb, or "
                "build the problem with logistic_bandit or assortment_bandit"
            )
        if model.prices is not None and not self.plays_shelves:
            raise ValueError(
                "this agent is for logistic bandits, but the model is an assortment bandit; "
                "use ofu_mnl_plus, ucb_mnl, ts_mnl or logit_ucb"
            )
        if model.items is None and not self.exploration.plays_the_ball:
            raise ValueError(
                "this agent's set is no ellipsoid, so it cannot find the best arm of the ball; "
                "use ofuglb_e, or list the arms"
            )


def ofuglb(*, constants: str = "tuned", radius: Given = None, delta: Given = None) -> Agent:
    """OFUGLB (Lee, Yun and Jun 2024): each arm's best logit on a set of `radius` nats."""
    choose = Choices("ofuglb", constants, delta)
    level = choose("radius", radius, theory_bandits.LikelihoodLevel(choose.delta))
    estimator = RowLikelihood(theory_bandits.EllipsoidRidge(), on_ball=True)
    return BanditAgent(estimator, LikelihoodSet(level), HighestUtilities())


def ofuglb_e(
    *,
    constants: str = "tuned",
    radius: Given = None,
    regularization: Given = None,
    delta: Given = None,
) -> Agent:
    """OFUGLB-e (Lee, Yun and Jun 2024): an ellipsoid around the MLE on the ball."""
    choose = Choices("ofuglb_e", constants, delta)
    ridge = choose("regularization", regularization, theory_bandits.EllipsoidRidge())
    radius = choose("radius", radius, theory_bandits.EllipsoidRadius(choose.delta))
    return BanditAgent(RowLikelihood(ridge, on_ball=True), Ellipsoid(radius), UtilityBonus())


def ecolog(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """ECOLog (Faury et al. 2022): implicit online steps. Its theory constants are its code's."""
    choose = Choices("ecolog", constants, delta)
    step_size = choose("step_size", step_size, Constant(1.0))
    regularization = choose("regularization", regularization, Constant(1.0))
    radius = choose("radius", radius, EcologRadius(choose.delta, regularization))
    kind = Ecolog if isinstance(radius, EcologRadius) else ImplicitMirrorDescent
    estimator = kind(step_size, regularization, forgetting=fading(forgetting))
    return BanditAgent(estimator, Ellipsoid(radius), UtilityBonus())


def glb_omd(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """GLB-OMD (Zhang et al. 2025): one step of mirror descent a round."""
    choose = Choices("glb_omd", constants, delta)
    step_size = choose("step_size", step_size, theory_bandits.ArmStepSize())
    ridge = choose("regularization", regularization, theory_bandits.ArmRegularization(step_size))
    radius = choose("radius", radius, theory_bandits.ArmRadius(step_size, ridge, choose.delta))
    estimator = OnlineMirrorDescent(step_size, ridge, forgetting=fading(forgetting))
    return BanditAgent(estimator, Ellipsoid(radius), UtilityBonus())


def ofu_mnl_plus(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """OFU-MNL+ (Lee and Oh 2024): mirror descent, and the best shelf for optimistic utilities."""
    choose = Choices("ofu_mnl_plus", constants, delta)
    step_size = choose("step_size", step_size, theory.OnlineStepSize())
    ridge = choose("regularization", regularization, theory_bandits.ShelfRegularization(step_size))
    radius = choose("radius", radius, theory.OnlineRadius(step_size, ridge, choose.delta))
    estimator = OnlineMirrorDescent(step_size, ridge, forgetting=fading(forgetting))
    return BanditAgent(estimator, Ellipsoid(radius), UtilityBonus(), plays_shelves=True)


def ucb_mnl(
    *, constants: str = "tuned", radius: Given = None, regularization: Given = None
) -> Agent:
    """UCB-MNL (Oh and Iyengar): the MLE, with a bonus in the norm of the items' Gram matrix."""
    return _oh_and_iyengar(Choices("ucb_mnl", constants), radius, regularization, UtilityBonus())


def ts_mnl(
    *, constants: str = "tuned", radius: Given = None, regularization: Given = None
) -> Agent:
    """TS-MNL (Oh and Iyengar): the best shelf for one normal draw around the MLE."""
    return _oh_and_iyengar(Choices("ts_mnl", constants), radius, regularization, UtilityDraw())


def _oh_and_iyengar(
    choose: Choices, radius: Given, regularization: Given, rule: UtilityRule
) -> Agent:
    estimator = RowLikelihood(choose("regularization", regularization, Constant(1.0)))
    confidence = GramEllipsoid(choose("radius", radius, theory_bandits.ShelfRadius()))
    return BanditAgent(estimator, confidence, rule, plays_shelves=True)
