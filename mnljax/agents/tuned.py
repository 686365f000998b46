"""The constants that agents use by default. They are tuned, not proved (docs/agents.md)."""

from typing import Any

from mnljax import validation
from mnljax.agents.settings import Constant

DEFAULT_DELTA = 0.05

# Chosen by `python -m benchmarks.tune`. A constant that is not listed was not tuned, and is 1.
TUNED: dict[str, dict[str, float]] = {
    "ucrl_mnl_ol": {"radius": 0.06, "regularization": 1.0},
    "ucrl_mnl_plus": {"radius": 0.06, "regularization": 1.0},
    "orrl_mnl": {"radius": 0.03, "regularization": 1.0},
    "ucrl_mnl_ll": {"radius": 2.0, "regularization": 0.5},
    "ucrl_mnl": {"radius": 0.05, "regularization": 1.0},
    "rrl_mnl": {"radius": 0.3, "kappa": 0.1},
    "ucrl_vtr": {"radius": 1.0, "regularization": 1.0},
    "ucbvi_hoeffding": {"radius": 0.05},
    "ucbvi_bernstein": {"radius": 0.3},
    "psrl": {"concentration": 1.0},
    "greedy": {},
}

# How a default follows small rewards and features: its powers of their span and of their norm.
_POWERS = {"radius": (1.0, 0.0), "regularization": (0.0, 2.0)}
_OTHER_POWERS = {
    ("ucrl_mnl_ll", "radius"): (0.0, 0.0),  # a size in θ alone
    ("ucbvi_bernstein", "radius"): (0.0, 0.0),
    ("ucrl_vtr", "regularization"): (2.0, 0.0),  # its features are values
}


class Choices:
    """Picks each constant of a preset: the user's number, else the paper's or the tuned one."""

    def __init__(self, agent: str, constants: str = "tuned", delta: Any = None) -> None:
        self.agent = agent
        self.theory = validation.choice("constants", constants, ("tuned", "theory")) == "theory"
        self.delta = DEFAULT_DELTA if delta is None else validation.number("delta", delta, below=1)

    def __call__(self, name: str, given: Any, proved: Any = None) -> Any:
        if self.theory and proved is None:
            raise ValueError(
                f"constants is 'theory', but the paper of {self.agent} gives no value for {name}; "
                "leave constants out, and pass numbers for any that you want to set"
            )
        if given is not None:
            return Constant(validation.number(name, given, zero=name == "radius"))
        if self.theory and proved is not None:
            return proved
        powers = _OTHER_POWERS.get((self.agent, name), _POWERS.get(name, (0.0, 0.0)))
        return Constant(TUNED[self.agent].get(name, 1.0), *powers)
