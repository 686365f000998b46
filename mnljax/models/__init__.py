"""What a learner may know about an MDP. No true parameter lives here."""

from mnljax.models import family as family
from mnljax.models.bandit import BanditModel
from mnljax.models.factored import FactoredModel
from mnljax.models.finite import FiniteModel
from mnljax.models.kinds import Model
from mnljax.models.labels import Labels
from mnljax.models.linear_gaussian import LinearGaussianModel
from mnljax.models.logit import LogitModel
from mnljax.models.logs import logged
from mnljax.models.trajectory import Trajectory
from mnljax.models.transitions import Transitions

__all__ = [
    "BanditModel",
    "FactoredModel",
    "FiniteModel",
    "Labels",
    "LinearGaussianModel",
    "LogitModel",
    "Model",
    "Trajectory",
    "Transitions",
    "logged",
]
