"""The constants that Li et al. (2024) prove their theorems with."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.ellipsoid import Ellipsoid, GramEllipsoid
from mnljax.agents.confidence.gradient import GradientConfidence
from mnljax.agents.estimators.mle import MaximumLikelihood
from mnljax.agents.estimators.online import OnlineMirrorDescent
from mnljax.agents.settings import Episode, Formula, Setting, resolve
from mnljax.models import FiniteModel
from mnljax.models.curvature import log_kappa_bound
from mnljax.pytree import Scalar


def sample_number(model: FiniteModel, episode: Episode) -> Array:
    """The paper's k: one more than the transitions that each parameter has been fitted to."""
    return (jnp.asarray(episode, float) - 1) * (model.horizon if model.shared else 1) + 1


def most_outcomes(model: FiniteModel) -> Array:
    """The paper's U, which padding does not change."""
    return model.most_outcomes


class OnlineStepSize(Formula[FiniteModel]):
    """η = ½·log(1 + U) + B + 1 (Lemma 2)."""

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return jnp.log1p(most_outcomes(model)) / 2 + model.bound + 1


class OnlineRegularization(Formula[FiniteModel]):
    """λ = 84√2·η·(B + d) (Lemma 2)."""

    step_size: Setting

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return 84 * 2**0.5 * resolve(self.step_size, model) * (model.bound + model.dim)


class OnlineRadius(Formula[FiniteModel]):
    """The β of Lemma 2, in the explicit form of Appendix F.2, with 4λB² for the printed 4λB."""

    step_size: Setting
    regularization: Setting
    delta: Scalar

    proved_for: ClassVar = OnlineMirrorDescent, Ellipsoid

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        eta, lam = resolve(self.step_size, model), resolve(self.regularization, model)
        k = sample_number(model, episode)
        log_term = jnp.log(2 * model.horizon * jnp.sqrt(1 + 2 * k) / self.delta)
        loss_range = 3 * jnp.log1p((most_outcomes(model) + 1) * k) + 3
        noise = loss_range * (17 * lam / 16 + 2 * jnp.sqrt(lam) * log_term + 16 * log_term**2) + 2
        mixing = 6**0.5 * (7 * eta / 6) * model.dim * jnp.log1p((k + 1) / (2 * lam))
        return jnp.sqrt(2 * eta * (noise + mixing) + 4 * lam * model.bound**2)


class LikelihoodRegularization(Formula[FiniteModel]):
    """λ_k = d·log(kH/δ) (Lemma 1)."""

    delta: Scalar

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return model.dim * jnp.log(sample_number(model, episode) * model.horizon / self.delta)


class LikelihoodRadius(Formula[FiniteModel]):
    """β_k = (B + 3)·√(d·log(kH/δ)) (Eq. 3)."""

    delta: Scalar

    proved_for: ClassVar = MaximumLikelihood, GradientConfidence

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return (model.bound + 3) * jnp.sqrt(LikelihoodRegularization(self.delta)(model, episode))


class Kappa(Formula[FiniteModel]):
    """A lower bound on κ, held above 1e-30 so that 1/κ is finite in float32.

    A smaller κ would change no plan: at 1e-30 the bonus of Eq. 5 already exceeds H by 10¹⁴.
    """

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return jnp.maximum(jnp.exp(log_kappa_bound(model)), 1e-30)


class GramRadius(Formula[FiniteModel]):
    """β_k = √(d·log(kH/δ))/κ + B√(λ_k/κ): Eq. 2, with the prior's term that it leaves out."""

    kappa: Setting
    regularization: Setting
    delta: Scalar

    proved_for: ClassVar = MaximumLikelihood, GramEllipsoid

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        root = jnp.sqrt(LikelihoodRegularization(self.delta)(model, episode))
        kappa, ridge = resolve(self.kappa, model), resolve(self.regularization, model, episode)
        return root / kappa + model.bound * jnp.sqrt(ridge / kappa)
