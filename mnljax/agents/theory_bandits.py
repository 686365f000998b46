"""The constants that the bandit papers prove their theorems with. S is the bound on ‖θ‖."""

import jax.numpy as jnp
from jax import Array

from mnljax.agents.settings import Episode, Formula, Setting, resolve
from mnljax.models import BanditModel
from mnljax.pytree import Scalar


class LikelihoodLevel(Formula[BanditModel]):
    """b = log(1/δ) + d·log max(e, 2eSL/d), with L = (1 + S/2)(n − 1) after n rounds (OFUGLB)."""

    delta: Scalar

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        lipschitz = (1 + model.bound / 2) * (jnp.asarray(episode, float) - 2)
        growth = jnp.log(jnp.maximum(1, 2 * model.bound * lipschitz / model.dim))
        return model.dim * (1 + growth) - jnp.log(self.delta)


class EllipsoidRadius(LikelihoodLevel):
    """√(2(1 + S)(1 + b)) (OFUGLB-e)."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return jnp.sqrt(2 * (1 + model.bound) * (1 + super().__call__(model, episode)))


class EllipsoidRidge(Formula[BanditModel]):
    """1/(8S²(1 + S)) (OFUGLB-e)."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return 1 / (8 * model.bound**2 * (1 + model.bound))


class ArmStepSize(Formula[BanditModel]):
    """η = 1 + S (GLB-OMD)."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return 1 + model.bound


class ArmRegularization(Formula[BanditModel]):
    """λ = η·max(14d, 1.5S) (GLB-OMD)."""

    step_size: Setting

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return resolve(self.step_size, model) * jnp.maximum(14 * model.dim, 1.5 * model.bound)


class ArmRadius(Formula[BanditModel]):
    """β² = 4λS² + 2η·log(1/δ) + d(6η² + η)·log(1 + t/4λ), rebuilt from GLB-OMD's Lemmas 4 to 10."""

    step_size: Setting
    regularization: Setting
    delta: Scalar

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        step, ridge = resolve(self.step_size, model), resolve(self.regularization, model)
        growth = model.dim * (6 * step**2 + step) * jnp.log1p(episode / (4 * ridge))
        return jnp.sqrt(4 * ridge * model.bound**2 - 2 * step * jnp.log(self.delta) + growth)


class ShelfRegularization(Formula[BanditModel]):
    """λ = 84√2·ηd (OFU-MNL+)."""

    step_size: Setting

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        return 84 * 2**0.5 * resolve(self.step_size, model) * model.dim


class ShelfKappa(Formula[BanditModel]):
    """κ = e^−S/(1 + K·e^S)², held above 1e-15 so that its inverse squared is finite."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        log_kappa = -model.bound - 2 * jnp.logaddexp(0, model.bound + jnp.log(model.shelf))
        return jnp.maximum(jnp.exp(log_kappa), 1e-15)


class ShelfRadius(Formula[BanditModel]):
    """α = √(2d·log(1 + t/d) + 2·log t)/2κ (UCB-MNL and TS-MNL)."""

    def __call__(self, model: BanditModel, episode: Episode) -> Array:
        t = jnp.asarray(episode, float)
        root = jnp.sqrt(2 * model.dim * jnp.log1p(t / model.dim) + 2 * jnp.log(t))
        return root / (2 * ShelfKappa()(model, episode))
