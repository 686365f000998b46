"""The constants that agents use by default. They are tuned, not proved (docs/agents.md)."""

import math
from typing import Any

import jax.numpy as jnp

from mnljax import validation
from mnljax.agents.settings import Constant, Formula, Setting
from mnljax.pytree import Scalar

DEFAULT_DELTA = 0.05

Given = Setting | None  # what a user passes for a constant

# Chosen by `python -m benchmarks.tune`. A constant that is not listed was not tuned, and is 1.
TUNED: dict[str, dict[str, float]] = {
    "logit_ucb": {"radius": 0.79, "logit_scale": 1.0},
    "ucrl_mnl_ol": {"radius": 0.08, "regularization": 2.0},
    "ucrl_mnl_plus": {"radius": 0.08, "regularization": 2.0},
    "orrl_mnl": {"radius": 0.025, "regularization": 3.5},
    "ucrl_mnl_ll": {"radius": 2.0, "regularization": 0.19},
    "ucrl_mnl": {"radius": 0.049, "regularization": 6.0},
    "rrl_mnl": {"radius": 0.096, "kappa": 0.51},
    "ucrl_vtr": {"radius": 0.1, "regularization": 0.3},
    "ucbvi_hoeffding": {"radius": 0.099},
    "ucbvi_bernstein": {"radius": 0.39},
    "psrl": {"concentration": 0.13},
    "exp_ucrl": {"radius": 2.0, "regularization": 0.2, "warm_up": 3.0},
    "exp_psrl": {"regularization": 0.18, "warm_up": 3.0},
    "greedy": {},
    # By `python -m benchmarks.bandits tune`.
    "ofuglb": {"radius": 1.0},
    "ofuglb_e": {"radius": 1.0, "regularization": 0.03},
    "ecolog": {"radius": 1.0, "regularization": 0.15},
    "glb_omd": {"radius": 2.0, "regularization": 0.75},
    "ofu_mnl_plus": {"radius": 2.0, "regularization": 0.75},
    "ucb_mnl": {"radius": 4.0, "regularization": 18.75},
    "ts_mnl": {"radius": 1.0, "regularization": 93.75},
    # By `python -m benchmarks.continuing tune`.
    "ucmnlk": {"radius": 0.25, "regularization": 0.2},
    "psrl_continuing": {"concentration": 1.0},
    "ucrl2": {"radius": 1.0},
    "kl_ucrl": {"radius": 1.0},
}


def fading(forgetting: Any) -> Scalar | None:
    """The factor, or None for an estimator that need not forget."""
    if isinstance(forgetting, str):
        raise ValueError(
            f"forgetting is {forgetting!r}; pass a number such as 0.99, or 'auto' to logit_ucb"
        )
    factor = 1.0 if forgetting is None else validation.number("forgetting", forgetting)
    if validation.is_traced(factor):
        return factor
    if factor > 1:
        raise ValueError(f"forgetting is {factor:g}; pass at most 1, which forgets nothing")
    return None if factor == 1 else factor


class Choices:
    """Picks each constant of a preset: the user's number, else the paper's or the tuned one."""

    def __init__(self, agent: str, constants: str = "tuned", delta: Given = None) -> None:
        self.agent = agent
        self.theory = validation.choice("constants", constants, ("tuned", "theory")) == "theory"
        self.delta = DEFAULT_DELTA if delta is None else validation.number("delta", delta, below=1)

    @property
    def log_ratio(self) -> Scalar:
        """log δ over its default."""
        log = jnp.log if validation.is_traced(self.delta) else math.log
        return log(self.delta) / math.log(DEFAULT_DELTA)

    def __call__(self, name: str, given: Given, proved: Formula | None = None) -> Formula:
        if self.theory and proved is None:
            raise ValueError(
                f"constants is 'theory', but the paper of {self.agent} gives no value for {name}; "
                "leave constants out, and pass numbers for any that you want to set"
            )
        return proved if self.theory and proved and given is None else self.constant(name, given)

    def constant(self, name: str, given: Given) -> Constant:
        if given is not None:
            return Constant(validation.number(name, given, zero=name == "radius"))
        value: Scalar = TUNED[self.agent].get(name, 1.0)
        if name == "radius":
            value *= self.log_ratio**0.5
        # UCRL-VTR's bonus has no factor H of its own.
        return Constant(value, 1.0, float((self.agent, name) == ("ucrl_vtr", "radius")))
