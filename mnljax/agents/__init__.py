"""Learners. They see a model and trajectories, never an environment."""

from mnljax.agents import theory
from mnljax.agents.adaptive import AdaptiveFilter
from mnljax.agents.base import Agent
from mnljax.agents.certified import AnytimeIntervals, IntervalConfidence, IntervalOptimism
from mnljax.agents.confidence import Ellipsoid, GramEllipsoid, Pair
from mnljax.agents.exact_optimism import ExactOptimism, GradientConfidence
from mnljax.agents.exploration import Bonus, Greedy, LargestNormBonus, TaylorBonus
from mnljax.agents.logit_shift import LogitShift, StandardisedPrior
from mnljax.agents.mle import MaximumLikelihood
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.online import (
    ImplicitMirrorDescent,
    LaplaceFilter,
    OnlineMirrorDescent,
    OnlineNewton,
)
from mnljax.agents.own import certified_ucb, logit_ucb
from mnljax.agents.presets import (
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
from mnljax.agents.randomized import CentredFeatureNoise, DominantFeatureNoise
from mnljax.models.trajectory import takes_pieces

__all__ = [
    "AdaptiveFilter",
    "Agent",
    "AnytimeIntervals",
    "Bonus",
    "CentredFeatureNoise",
    "DominantFeatureNoise",
    "Ellipsoid",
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
    "StandardisedPrior",
    "TaylorBonus",
    "certified_ucb",
    "exp_psrl",
    "exp_ucrl",
    "greedy",
    "logit_ucb",
    "orrl_mnl",
    "psrl",
    "rrl_mnl",
    "takes_pieces",
    "theory",
    "ucbvi",
    "ucrl_mnl",
    "ucrl_mnl_ll",
    "ucrl_mnl_ol",
    "ucrl_mnl_plus",
    "ucrl_vtr",
    "uniform",
]
