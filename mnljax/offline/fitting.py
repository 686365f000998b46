"""The maximum-likelihood estimate from logged transitions, with its standard errors."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.kernels.counts import Counts
from mnljax.kernels.likelihood import log_softmax
from mnljax.kernels.linalg import diagonal, identity, inverse_cholesky, matmul, sandwich, transposed
from mnljax.models import LinearGaussianModel, LogitModel, Model, Trajectory
from mnljax.models.logs import checked_episodes

# A prior worth this share of the data keeps undetermined estimates finite, and moves no others.
# It still outweighs the rounding of float32 features, which would pass for information.
_VAGUE = 1e-10
# A coordinate is undetermined if that prior accounts for more than this share of its variance.
_PRIOR_SHARE = 1e-3


class Fit(NamedTuple):
    """What `fit` returns: float64 NumPy arrays, in the user's order and units."""

    theta: np.ndarray  # [d], or [H, d] if each stage has its own
    standard_errors: np.ndarray  # like `theta`; infinite where the data do not determine it
    covariance: np.ndarray  # [d, d] or [H, d, d], the inverse of the observed information
    log_likelihood: float
    transitions: int


def fit(model: Model, episodes: Trajectory, *, regularization: Any = 0) -> Fit:
    """Maximum likelihood on `logged` transitions: for a finite model, the conditional logit.

    `regularization` adds (λ/2)‖θ‖² in your units; the errors are then the Laplace posterior's. The
    bound plays no part. It runs in float64, and not under `jit` or `grad`.
    """
    if validation.is_traced(model, episodes, regularization):
        raise ValueError("fit does not run under jit, vmap or grad; use replay there")
    ridge = validation.number("regularization", regularization, zero=True)
    episodes = checked_episodes(model, episodes)
    shape = np.shape(episodes.actions)[:2]
    observed = np.ones(shape, bool) if episodes.observed is None else np.asarray(episodes.observed)
    if isinstance(model, LinearGaussianModel):
        found = _least_squares(model, episodes, observed, ridge)
    else:
        counts = tally(model, episodes)
        with jax.enable_x64():
            found = jax.device_get(_conditional_logit(model, counts, ridge))
    theta, covariance, prior_share, log_likelihood = found
    undetermined = prior_share > _PRIOR_SHARE
    if undetermined.any():
        warnings.warn(
            f"the data do not determine {undetermined.sum()} of θ's {theta.size} entries, first "
            f"theta{np.argwhere(undetermined)[0].tolist()}: features never vary that way, or they "
            "predict the outcomes perfectly. Their standard errors are infinite; log more, centre "
            "the features, or set regularization",
            stacklevel=2,
        )
    errors = np.where(undetermined, np.inf, np.sqrt(np.diagonal(covariance, 0, -2, -1)))
    return Fit(theta, errors, covariance, float(log_likelihood), int(observed.sum()))


@jax.jit
def tally(model: LogitModel, episodes: Trajectory) -> Array:
    """The [U, T, N] outcome counts of a batch of episodes."""
    return jax.lax.scan(lambda n, one: (model.counted(n, one), None), model.no_counts(), episodes)[
        0
    ]


@jax.jit
def _conditional_logit(model: LogitModel, counts: Array, ridge: float) -> tuple[Array, ...]:
    model = jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, model)
    data = Counts(model.features, model.offsets, model.block, counts * 1.0, jnp.zeros(()))
    start, unit = jnp.zeros(model.parameter_shape), identity(model.parameter_shape[0], 2)
    sizes = jnp.maximum(diagonal(data.gram(start, jnp.ones(()))), 1)
    vague = unit * jnp.where(ridge > 0, 0, _VAGUE * sizes)
    penalty = vague + ridge * model.user_metric[..., None]
    data = data._replace(regularization=jnp.ones(()), penalty=penalty)
    theta, _ = data.minimise(start)
    whitener = inverse_cholesky(data.hessian(theta, data.probabilities(theta)))
    covariance = matmul(transposed(whitener), whitener)
    from_prior = matmul(matmul(covariance, vague), covariance)
    covariance, from_prior = (
        jax.vmap(model.basis.dense, -1)(sandwich(model.basis.axes[..., None], x))
        for x in (covariance, from_prior)
    )
    share = jnp.diagonal(from_prior, 0, 1, 2) / jnp.diagonal(covariance, 0, 1, 2)
    log_p = log_softmax(model.per_pair(theta), model.features, model.offsets)
    return (
        model.unpack(theta),
        covariance[0] if model.shared else covariance,
        share[0] if model.shared else share,
        jnp.where(counts > 0, counts * log_p, 0).sum(),
    )


def _least_squares(
    model: LinearGaussianModel, episodes: Trajectory, observed: np.ndarray, ridge: float
) -> tuple[Any, ...]:
    from scipy import stats

    steps = episodes.states[:, :-1], episodes.actions, episodes.outcomes
    states, actions, following = (np.asarray(x, float)[observed] for x in steps)
    inputs, noise = np.hstack([states, actions]), np.asarray(model.noise, float)
    precision = np.linalg.inv(noise)
    information = np.kron(precision, inputs.T @ inputs)
    sizes = np.diag(information)
    vague = np.diag(np.where(sizes > 0, sizes, 1)) * 1e-13 * (ridge == 0)
    covariance = np.linalg.inv(information + vague + ridge * np.eye(model.dim))
    theta = covariance @ (precision @ following.T @ inputs).ravel()
    residuals = following - inputs @ theta.reshape(model.parameter_shape).T
    share = np.diag(covariance @ vague @ covariance) / np.diag(covariance)
    return theta, covariance, share, stats.multivariate_normal(cov=noise).logpdf(residuals).sum()
