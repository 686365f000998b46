"""What a learner may know about an MDP. No true parameter lives here."""

from mnljax.models.finite import FiniteModel, Trajectory

__all__ = ["FiniteModel", "Trajectory"]
