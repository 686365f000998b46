"""The two agents that go beyond the papers."""

from mnljax import validation
from mnljax.agents.base import Agent
from mnljax.agents.challenged import Challenged
from mnljax.agents.confidence.ellipsoid import Ellipsoid
from mnljax.agents.confidence.intervals import IntervalConfidence
from mnljax.agents.estimators.adaptive import AdaptiveFilter, StandardisedPrior
from mnljax.agents.estimators.intervals import AnytimeIntervals
from mnljax.agents.exploration.intervals import IntervalOptimism
from mnljax.agents.exploration.logit_shift import LogitShift
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.presets.tuned import DEFAULT_DELTA, Choices, Given, fading
from mnljax.agents.settings import Setting
from mnljax.pytree import Scalar


def logit_ucb(
    *,
    radius: Given = None,
    logit_scale: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    forgetting: Scalar | str = 1.0,
) -> Agent:
    """The agent to start with: one tuned setting for every problem, at constant cost per episode.

    It guarantees nothing. `radius` counts standard errors of optimism: a number is constant, and
    the default follows `LogitShift`. The prior finds its own scale. `logit_scale` fixes it, as the
    standard deviation of a centred logit, and `regularization` replaces it by the papers' λI.

    `forgetting` is the share of what it has learnt that outlasts each episode. With "auto" it
    forgets only when its recent predictions show that the problem has changed.
    """
    choose = Choices("logit_ucb")
    prior: Setting
    if regularization is None:
        prior = StandardisedPrior(choose.constant("logit_scale", logit_scale).value)
    elif logit_scale is None:
        prior = choose("regularization", regularization)
    else:
        raise ValueError("logit_scale and regularization both set the prior; pass one of them")
    adapts = float(logit_scale is None and regularization is None)
    auto = isinstance(forgetting, str) and forgetting == "auto"
    factor = None if auto else fading(forgetting)
    estimator = AdaptiveFilter(choose("step_size", step_size), prior, adapts, forgetting=factor)
    rule = LogitShift(growth=float(radius is None))
    agent: Agent = ModelBasedAgent(estimator, Ellipsoid(choose("radius", radius)), rule)
    return Challenged(agent) if auto else agent


def certified_ucb(delta: Scalar = DEFAULT_DELTA, *, refit: int = 16) -> Agent:
    """Optimism that is proved, with a bound on each plan's regret in `plan.certificate`.

    Both hold in all episodes at once with probability 1 − δ (docs/certified.md). `refit` is the
    number of episodes between fits of θ. It trades time for regret, and the proof holds for any.
    """
    delta, refit = validation.number("delta", delta, below=1), validation.count("refit", refit)
    return ModelBasedAgent(AnytimeIntervals(delta, refit), IntervalConfidence(), IntervalOptimism())
