"""Array maths for one state and action. Every kernel works under jit, vmap and autodiff."""

from mnljax.kernels.bonus import taylor_bonus
from mnljax.kernels.likelihood import gradient, hessian, log_probabilities, loss
from mnljax.kernels.omd import omd_step
from mnljax.kernels.projection import project_to_ball

__all__ = [
    "gradient",
    "hessian",
    "log_probabilities",
    "loss",
    "omd_step",
    "project_to_ball",
    "taylor_bonus",
]
