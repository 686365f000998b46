"""Published agents, each as a choice of parts.

With no arguments an agent has tuned constants. `constants="theory"` gives its paper's own, where
the paper has them. An explicit number overrides either. A number for `radius` is β itself, the
same in every episode. `delta`, 0.05 by default, enters the papers' formulas; a tuned radius grows
as √log(1/δ), and is smaller for a pair with outlying features. Both are heuristics.

An agent with an online estimator takes `forgetting`, the share of what it has learnt that outlasts
each episode. That is in none of these papers (docs/changing.md).
"""

from mnljax import validation
from mnljax.agents import theory, theory_cho
from mnljax.agents.base import Agent, Uniform
from mnljax.agents.baselines.tabular import AzarRadius, OptimisticValueIteration, PosteriorSampling
from mnljax.agents.baselines.value_targeted import SelfNormalisedRadius, ValueTargetedRegression
from mnljax.agents.confidence.divergence import DivergenceSet, Posterior
from mnljax.agents.confidence.ellipsoid import Ellipsoid, GramEllipsoid
from mnljax.agents.confidence.gradient import GradientConfidence
from mnljax.agents.estimators.mle import MaximumLikelihood
from mnljax.agents.estimators.online import OnlineMirrorDescent, OnlineNewton
from mnljax.agents.exploration.bonus import (
    Greedy,
    LargestNormBonus,
    TaylorBonus,
    UnclippedTaylorBonus,
)
from mnljax.agents.exploration.exact_optimism import ExactOptimism
from mnljax.agents.exploration.one_parameter import JointOptimism, LaplaceDraw, PosteriorDraw
from mnljax.agents.exploration.randomized import (
    CHO_WEIGHT,
    CentredFeatureNoise,
    DominantFeatureNoise,
)
from mnljax.agents.exponential import ExponentialFamilyAgent
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.presets.family_choices import FamilyChoices
from mnljax.agents.presets.tuned import Choices, Given, fading
from mnljax.agents.settings import Constant
from mnljax.pytree import Scalar


def ucrl_mnl_ol(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """UCRL-MNL-OL (Li et al. 2024, Algorithm 2): constant cost per episode."""
    choose = Choices("ucrl_mnl_ol", constants, delta)
    step_size = choose("step_size", step_size, theory.OnlineStepSize())
    regularization = choose(
        "regularization", regularization, theory.OnlineRegularization(step_size)
    )
    radius = choose("radius", radius, theory.OnlineRadius(step_size, regularization, choose.delta))
    estimator = OnlineMirrorDescent(step_size, regularization, forgetting=fading(forgetting))
    return ModelBasedAgent(estimator, Ellipsoid(radius), TaylorBonus())


def ucrl_mnl_ll(
    *,
    constants: str = "tuned",
    radius: Given = None,
    regularization: Given = None,
    delta: Given = None,
) -> Agent:
    """UCRL-MNL-LL (Li et al. 2024, Algorithm 1): maximises every backup over a likelihood set.

    The first episode also solves Eq. 6, with no data, where Algorithm 1 starts from Q = 0.
    """
    choose = Choices("ucrl_mnl_ll", constants, delta)
    regularization = choose(
        "regularization", regularization, theory.LikelihoodRegularization(choose.delta)
    )
    radius = choose("radius", radius, theory.LikelihoodRadius(choose.delta))
    estimator = MaximumLikelihood(regularization)
    return ModelBasedAgent(estimator, GradientConfidence(radius), ExactOptimism())


def ucrl_mnl(
    *,
    constants: str = "tuned",
    radius: Given = None,
    regularization: Given = None,
    kappa: Given = None,
    delta: Given = None,
) -> Agent:
    """UCRL-MNL (Hwang and Oh 2023, as in Eqs. 1, 2 and 5 of Li et al.): a bonus that needs κ."""
    choose = Choices("ucrl_mnl", constants, delta)
    regularization = choose(
        "regularization", regularization, theory.LikelihoodRegularization(choose.delta)
    )
    kappa = choose("kappa", kappa, theory.Kappa())
    radius = choose("radius", radius, theory.GramRadius(kappa, regularization, choose.delta))
    estimator = MaximumLikelihood(regularization, kappa)
    return ModelBasedAgent(estimator, GramEllipsoid(radius), LargestNormBonus())


def ucrl_mnl_plus(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """UCRL-MNL+ (Cho et al. 2024): a Taylor bonus with 3 for 5/2, and a Q that is not capped."""
    choose = Choices("ucrl_mnl_plus", constants, delta)
    parts = _cho_mirror_descent(choose, radius, step_size, regularization, forgetting)
    return ModelBasedAgent(*parts, UnclippedTaylorBonus(CHO_WEIGHT))


def orrl_mnl(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """ORRL-MNL (Cho et al. 2024): optimistic sampling along each outcome's centred feature."""
    choose = Choices("orrl_mnl", constants, delta)
    parts = _cho_mirror_descent(choose, radius, step_size, regularization, forgetting)
    return ModelBasedAgent(*parts, CentredFeatureNoise())


def rrl_mnl(
    *,
    constants: str = "tuned",
    radius: Given = None,
    step_size: Given = None,
    regularization: Given = None,
    kappa: Given = None,
    delta: Given = None,
    forgetting: Scalar = 1.0,
) -> Agent:
    """RRL-MNL (Cho et al. 2024): noise of scale σ, the `radius`, along the dominant feature."""
    choose = Choices("rrl_mnl", constants, delta)
    step_size = choose("step_size", step_size, Constant(1.0))
    regularization = choose("regularization", regularization, Constant(1.0))
    kappa = choose("kappa", kappa, theory.Kappa())
    proved = theory_cho.NewtonNoiseScale(regularization, kappa, choose.delta)
    confidence = GramEllipsoid(choose("radius", radius, proved))
    estimator = OnlineNewton(step_size, regularization, kappa, forgetting=fading(forgetting))
    return ModelBasedAgent(estimator, confidence, DominantFeatureNoise())


def exp_ucrl(
    *,
    constants: str = "tuned",
    radius: Given = None,
    regularization: Given = None,
    penalty: object = None,
    delta: Given = None,
    evaluations: int | None = None,
    warm_up: Given = None,
) -> ExponentialFamilyAgent:
    """Exp-UCRL (Chowdhury et al. 2021): plans in the most optimistic θ of a KL confidence set.

    `radius` is βₙ, in nats. `regularization` is η and `penalty` is 𝔸, as [d, d] or its diagonal.
    The search for that θ solves the MDP `evaluations` times an episode: by default from 48, in a
    large MDP, to 256. `warm_up` counts the episodes of noisy actions on a linear-Gaussian model.
    """
    choose = FamilyChoices("exp_ucrl", constants, delta)
    budget = None if evaluations is None else validation.count("evaluations", evaluations)
    estimator = choose.estimator(regularization, penalty)
    parts = estimator, DivergenceSet(choose.radius(radius, estimator)), JointOptimism(budget)
    return ExponentialFamilyAgent(*parts, choose.warm_up(warm_up))


def exp_psrl(
    *,
    constants: str = "tuned",
    regularization: Given = None,
    penalty: object = None,
    sampler: str = "metropolis",
    steps: int | None = None,
    warm_up: Given = None,
) -> ExponentialFamilyAgent:
    """Exp-PSRL (Chowdhury et al. 2021): plans in one draw from the posterior of N(0, (η𝔸)⁻¹).

    The draw is exact on a linear-Gaussian model. Elsewhere it ends a "metropolis" chain of `steps`
    transitions, by default 10 and one more for every 3 coordinates in a block of θ, or is the
    cheaper "laplace" approximation. The rest is as in `exp_ucrl`.
    """
    choose = FamilyChoices("exp_psrl", constants)
    exact = validation.choice("sampler", sampler, ("metropolis", "laplace")) == "metropolis"
    steps = None if steps is None else validation.count("steps", steps)
    if steps and not exact:
        raise ValueError("steps is for the 'metropolis' sampler; leave it out with 'laplace'")
    rule = PosteriorDraw(steps) if exact else LaplaceDraw()
    estimator = choose.estimator(regularization, penalty)
    return ExponentialFamilyAgent(estimator, Posterior(), rule, choose.warm_up(warm_up))


def ucrl_vtr(
    *,
    constants: str = "tuned",
    radius: Given = None,
    regularization: Given = None,
    delta: Given = None,
) -> Agent:
    """UCRL-VTR (Ayoub et al. 2020): the linear-mixture baseline, with one-hot mixture features."""
    choose = Choices("ucrl_vtr", constants, delta)
    regularization = choose("regularization", regularization, Constant(1.0))
    radius = choose("radius", radius, SelfNormalisedRadius(choose.delta, regularization))
    return ValueTargetedRegression(radius, regularization)


def ucbvi(
    *, bonus: str = "bernstein", constants: str = "tuned", radius: Given = None, delta: Given = None
) -> Agent:
    """UCBVI (Azar et al. 2017): empirical frequencies with a "bernstein" or "hoeffding" bonus."""
    bernstein = validation.choice("bonus", bonus, ("bernstein", "hoeffding")) == "bernstein"
    choose = Choices(f"ucbvi_{bonus}", constants, delta)
    radius = choose("radius", radius, AzarRadius(choose.delta, bernstein))
    return OptimisticValueIteration(radius, bernstein, as_proved=choose.theory)


def psrl(*, constants: str = "tuned", concentration: Given = None) -> Agent:
    """PSRL (Osband et al. 2013): plans in one draw from a Dirichlet posterior over the outcomes."""
    tunings = "psrl", "psrl_continuing"
    return PosteriorSampling(
        *(Choices(x, constants)("concentration", concentration) for x in tunings)
    )


def greedy(
    *, step_size: Given = None, regularization: Given = None, forgetting: Scalar = 1.0
) -> Agent:
    """Plans in the online estimate of UCRL-MNL-OL, and never explores."""
    choose = Choices("greedy")
    estimator = OnlineMirrorDescent(
        choose("step_size", step_size),
        choose("regularization", regularization),
        forgetting=fading(forgetting),
    )
    return ModelBasedAgent(estimator, Ellipsoid(0.0), Greedy())


def uniform() -> Agent:
    """Plays every allowed action with equal probability."""
    return Uniform()


def _cho_mirror_descent(
    choose: Choices, radius: Given, step_size: Given, regularization: Given, forgetting: Scalar
) -> tuple[OnlineMirrorDescent, Ellipsoid]:
    step_size = choose("step_size", step_size, theory_cho.MirrorStepSize())
    proved = theory_cho.MirrorRegularization(step_size)
    regularization = choose("regularization", regularization, proved)
    radius = choose(
        "radius", radius, theory_cho.MirrorRadius(step_size, regularization, choose.delta)
    )
    estimator = OnlineMirrorDescent(step_size, regularization, forgetting=fading(forgetting))
    return estimator, Ellipsoid(radius)
