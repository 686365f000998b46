"""The constants of Exp-UCRL and Exp-PSRL: the user's, else the paper's or the tuned ones."""

from typing import Any

import jax.numpy as jnp

from mnljax import validation
from mnljax.agents.confidence.divergence import MixtureRadius
from mnljax.agents.estimators.penalised import PenalisedLikelihood, Penalty
from mnljax.agents.exploration.warm_up import WarmUp
from mnljax.agents.presets.tuned import TUNED, Choices, Given
from mnljax.agents.settings import Setting
from mnljax.models import family


class FamilyChoices(Choices):
    def estimator(self, regularization: Given, penalty: object) -> PenalisedLikelihood:
        """The paper leaves η free. It is 1 under its constants, and beside a user's own 𝔸."""
        if regularization is None and (self.theory or penalty is not None):
            regularization = 1
        weight = self.constant("regularization", regularization)
        if penalty is None:
            return PenalisedLikelihood(weight)
        matrix = family.checked_penalty(penalty)
        xp = validation.array_module(matrix)
        norm = (matrix if matrix.ndim == 1 else xp.linalg.eigvalsh(matrix)).max()
        own = Penalty(jnp.asarray(matrix, float), jnp.asarray(norm, float))
        return PenalisedLikelihood(weight, penalty=own)

    def radius(self, given: Given, estimator: PenalisedLikelihood) -> Setting:
        if given is not None:
            return validation.number("radius", given, zero=True)
        if self.theory:
            return MixtureRadius(self.delta, estimator.regularization, estimator.penalty)
        return TUNED[self.agent]["radius"] * self.log_ratio  # βₙ is a squared distance

    def warm_up(self, given: Any) -> WarmUp:
        if given is not None:
            traced = validation.is_traced(given)
            return WarmUp(given if traced else float(validation.count("warm_up", given, least=0)))
        return WarmUp() if self.theory else WarmUp(steps=TUNED[self.agent]["warm_up"])
