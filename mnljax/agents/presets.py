"""Published agents, each as a choice of parts."""

from typing import Any

from mnljax.agents import theory
from mnljax.agents.base import Agent, Uniform
from mnljax.agents.confidence import Ellipsoid
from mnljax.agents.exploration import Greedy, TaylorBonus
from mnljax.agents.model_based import ModelBasedAgent
from mnljax.agents.online import OnlineMirrorDescent
from mnljax.agents.settings import Constant, checked_delta, given_or, is_theory


def ucrl_mnl_ol(
    *,
    constants: str = "tuned",
    radius: Any = None,
    step_size: Any = None,
    regularization: Any = None,
    delta: Any = None,
) -> Agent:
    """UCRL-MNL-OL (Li et al. 2024, Algorithm 2): constant cost per episode."""
    delta = checked_delta(delta)
    default: Any
    if is_theory(constants):
        step_size = given_or("step_size", step_size, theory.OnlineStepSize())
        regularization = given_or(
            "regularization", regularization, theory.OnlineRegularization(step_size)
        )
        default = theory.OnlineRadius(step_size, regularization, delta)
    else:
        step_size = given_or("step_size", step_size, Constant(1.0))
        regularization = given_or("regularization", regularization, Constant(1.0, 0.0, 2.0))
        default = Constant(0.06, 1.0)
    radius = given_or("radius", radius, default, zero=True)
    return ModelBasedAgent(
        OnlineMirrorDescent(step_size, regularization), Ellipsoid(radius), TaylorBonus()
    )


def greedy(*, step_size: Any = None, regularization: Any = None) -> Agent:
    """Plans in the online estimate of UCRL-MNL-OL, and never explores."""
    step_size = given_or("step_size", step_size, Constant(1.0))
    regularization = given_or("regularization", regularization, Constant(1.0, 0.0, 2.0))
    return ModelBasedAgent(OnlineMirrorDescent(step_size, regularization), Ellipsoid(0.0), Greedy())


def uniform() -> Agent:
    """Plays every action with equal probability."""
    return Uniform()
