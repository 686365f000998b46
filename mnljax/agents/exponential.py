"""The agents of Chowdhury, Gopalan and Maillard (2021): each plays the best policy of one θ."""

from typing import Any, ClassVar

from jax import Array

from mnljax.agents.confidence.divergence import DivergenceSet
from mnljax.agents.estimators.penalised import LeastSquares, PenalisedLikelihood
from mnljax.agents.exploration.one_parameter import OneParameter
from mnljax.agents.exploration.warm_up import WarmedUp
from mnljax.agents.model_based import ModelBasedAgent, Parts
from mnljax.agents.resumable import on_view
from mnljax.agents.settings import Setting
from mnljax.models import LinearGaussianModel, LogitModel, Model, family


class ExponentialFamilyAgent[S](ModelBasedAgent[Model, S]):
    """Fits the penalised MLE, lets a rule choose a θ near it, and plans as if that were true.

    On a linear-Gaussian model, the first `warm_up` episodes play noise instead. That is not in the
    paper: without it, early choices are unstable and their costs enormous.
    """

    estimator: PenalisedLikelihood
    exploration: OneParameter
    warm_up: Setting

    models: ClassVar = LogitModel, LinearGaussianModel

    def check(self, model: Any) -> None:
        super().check(model)
        if self.estimator.penalty is not None:
            family.require_size(self.estimator.penalty.matrix, model)

    def parts(self, model: Model) -> Parts:
        if not isinstance(model, LinearGaussianModel):
            return super().parts(model)
        estimator = LeastSquares(self.estimator.regularization, self.estimator.penalty)
        rule = WarmedUp(self.exploration.for_normal_posterior(), self.warm_up)
        return Parts(estimator, self.confidence, rule)

    @on_view
    def chosen_theta(self, key: Array, model: Model, state: S) -> Array:
        """The θ that `plan` plans in with this key, shaped like `env.theta`."""
        chosen: Any = self._solved(key, model, state)[1]
        return model.unpack(chosen.theta)

    def divergence(self, model: Any, state: S, theta: object) -> Array:
        """Σ KL(θₙ, θ) + (η/2)‖θ − θₙ‖²_𝔸. The confidence set is where this is within the radius."""
        stored = self.laid_out(model, None).pack(family.checked_theta(model, theta))
        return self._region(model, state).distance(stored)

    def confidence_radius(self, model: Model, state: S) -> Array:
        """βₙ."""
        if not isinstance(self.confidence, DivergenceSet):
            raise ValueError("this agent samples, and has no confidence set; use exp_ucrl")
        return self._region(model, state).radius

    def vectorises_alone(self, model: Model) -> bool:
        """So it is on a grid: nothing is looked up, and one run's tables already fill the cache."""
        listed = getattr(model, "successors", None)
        return listed is not None and listed.shape[2] == 1 and model.stage_size > 4096

    @on_view
    def _region(self, model: Model, state: S) -> Any:
        return self.region(model, state)
