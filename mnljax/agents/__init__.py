"""Learners. They see a model and trajectories, never an environment."""

from mnljax.agents import theory
from mnljax.agents.base import Agent
from mnljax.agents.confidence.ellipsoid import Ellipsoid, GramEllipsoid, Pair
from mnljax.agents.confidence.gradient import GradientConfidence
from mnljax.agents.confidence.intervals import IntervalConfidence
from mnljax.agents.estimators.adaptive import AdaptiveFilter, StandardisedPrior
from mnljax.agents.estimators.intervals import AnytimeIntervals
from mnljax.agents.estimators.mle import MaximumLikelihood
from mnljax.agents.estimators.online import (
    ImplicitMirrorDescent,
    LaplaceFilter,
    OnlineMirrorDescent,
    OnlineNewton,
)
from mnljax.agents.exploration.bonus import Bonus, Greedy, LargestNormBonus, TaylorBonus
from mnljax.agents.exploration.exact_optimism import ExactOptimism
from mnljax.agents.exploration.intervals import IntervalOptimism
from mnljax.agents.exploration.logit_shift import LogitShift
from mnljax.agents.exploration.randomized import CentredFeatureNoise, DominantFeatureNoise
from mnljax.agents.holding import replanning
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.parts import ConfidenceSet, Estimator, Rule
from mnljax.agents.presets.bandits import (
    ecolog,
    glb_omd,
    ofu_mnl_plus,
    ofuglb,
    ofuglb_e,
    ts_mnl,
    ucb_mnl,
)
from mnljax.agents.presets.continuing import kl_ucrl, ucmnlk, ucrl2
from mnljax.agents.presets.published import (
    exp_psrl,
    exp_ucrl,
    greedy,
    orrl_mnl,
    psrl,
    rrl_mnl,
    ucbvi,
    ucrl_mnl,
    ucrl_mnl_ll,
    ucrl_mnl_ol,
    ucrl_mnl_plus,
    ucrl_vtr,
    uniform,
)
from mnljax.agents.presets.recommended import certified_ucb, logit_ucb
from mnljax.agents.restarts import restarting
from mnljax.agents.wrappers import Wrapper
from mnljax.kernels.rows import with_room
from mnljax.models.trajectory import takes_pieces

__all__ = [
    "AdaptiveFilter",
    "Agent",
    "AnytimeIntervals",
    "Bonus",
    "CentredFeatureNoise",
    "ConfidenceSet",
    "DominantFeatureNoise",
    "Ellipsoid",
    "Estimator",
    "ExactOptimism",
    "GradientConfidence",
    "GramEllipsoid",
    "Greedy",
    "ImplicitMirrorDescent",
    "IntervalConfidence",
    "IntervalOptimism",
    "LaplaceFilter",
    "LargestNormBonus",
    "LogitShift",
    "MaximumLikelihood",
    "ModelBasedAgent",
    "OnlineMirrorDescent",
    "OnlineNewton",
    "Pair",
    "Rule",
    "StandardisedPrior",
    "TaylorBonus",
    "Wrapper",
    "certified_ucb",
    "ecolog",
    "exp_psrl",
    "exp_ucrl",
    "glb_omd",
    "greedy",
    "kl_ucrl",
    "logit_ucb",
    "ofu_mnl_plus",
    "ofuglb",
    "ofuglb_e",
    "orrl_mnl",
    "psrl",
    "replanning",
    "restarting",
    "rrl_mnl",
    "takes_pieces",
    "theory",
    "ts_mnl",
    "ucb_mnl",
    "ucbvi",
    "ucmnlk",
    "ucrl2",
    "ucrl_mnl",
    "ucrl_mnl_ll",
    "ucrl_mnl_ol",
    "ucrl_mnl_plus",
    "ucrl_vtr",
    "uniform",
    "with_room",
]
