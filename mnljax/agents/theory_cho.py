"""The constants in the proofs of Cho, Hwang, Lee and Oh (2024), with L_θ = B and L_φ = 1.

RRL-MNL also has λ = 1 (Theorem 1), a step size of 1 (Eq. 2) and the κ of `theory.Kappa`.
"""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.ellipsoid import Ellipsoid, GramEllipsoid
from mnljax.agents.estimators.online import OnlineMirrorDescent, OnlineNewton
from mnljax.agents.settings import Episode, Formula, Setting, resolve
from mnljax.agents.theory import most_outcomes, sample_number
from mnljax.models import FiniteModel
from mnljax.pytree import Scalar


class NewtonRadius(Formula[FiniteModel]):
    """The α_k of Lemma 1, which bounds the error of RRL-MNL's estimate in the norm of A.

    Two gaps are filled. The lemma covers one stage and optimism needs them all, so it is taken at
    δ/H. Its count of peeling levels is held at 1 or more: as printed it can be negative if kUB < 1.
    """

    regularization: Setting
    kappa: Setting
    delta: Scalar

    proved_for: ClassVar = OnlineNewton, GramEllipsoid

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        lam, kappa = resolve(self.regularization, model), resolve(self.kappa, model)
        k, outcomes, bound = sample_number(model, episode), most_outcomes(model), model.bound
        # Without the margin, rounding could add a level where kUB is a power of 2.
        levels = 1 + jnp.ceil(2 * jnp.log2(jnp.maximum(k * outcomes * bound, 1)) - 1e-4)
        log_term = jnp.log(levels * model.horizon / self.delta) + 2 * jnp.log(k)
        potential = 8 * model.dim / kappa * jnp.log1p(k * outcomes / (model.dim * lam))
        noise = (32 * bound / 3 + 16 / kappa) * log_term + 2 * 2**0.5
        return jnp.sqrt(potential + noise + 2 * lam * bound**2)


class NewtonNoiseScale(NewtonRadius):
    """σ_k = H·α_k (Lemma 6), the radius for `DominantFeatureNoise`, which has no H of its own."""

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return model.horizon * super().__call__(model, episode)


class MirrorStepSize(Formula[FiniteModel]):
    """η = ½·log U + B + 1 (Lemma 13). Li et al. have log(1 + U)."""

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        return jnp.log(most_outcomes(model)) / 2 + model.bound + 1


class MirrorRegularization(Formula[FiniteModel]):
    """λ = 48η·max(√2·B, 2d), the least that the proof of Lemma 12 allows, with one correction.

    The proof of Lemma 13 drops a factor ‖θ − θ*‖ ≤ 2B, which Lemma 11 of Li et al. keeps. It is
    restored in the first term. For B ≤ √2·d the result is the paper's 96ηd.
    """

    step_size: Setting

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        eta = resolve(self.step_size, model)
        return 48 * eta * jnp.maximum(2**0.5 * model.bound, 2 * model.dim)


class MirrorRadius(Formula[FiniteModel]):
    """The β_k of Lemma 12, from the line of Eq. 53 that still has its constants.

    Lemma 14 already splits δ over the stages. This is the radius of both UCRL-MNL+ and ORRL-MNL,
    since `CentredFeatureNoise` makes σ_k = Hβ_k (Lemma 18) itself.
    """

    step_size: Setting
    regularization: Setting
    delta: Scalar

    proved_for: ClassVar = OnlineMirrorDescent, Ellipsoid

    def __call__(self, model: FiniteModel, episode: Episode) -> Array:
        eta, lam = resolve(self.step_size, model), resolve(self.regularization, model)
        k, dim = sample_number(model, episode), model.dim
        log_term = jnp.log(model.horizon * jnp.sqrt(1 + 2 * k) / self.delta)
        logit_range = 3 * jnp.log(most_outcomes(model) * k) + model.bound
        noise = logit_range * (5 * lam / 4 + 4 * log_term) + 2  # Lemma 14
        mixing = 6**0.5 * (4 * eta / 3) * dim * jnp.log1p(2 * k / (dim * lam))  # Lemma 15
        return jnp.sqrt(2 * eta * (noise + mixing) + lam * model.bound**2)
