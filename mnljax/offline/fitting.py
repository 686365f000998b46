"""The maximum-likelihood estimate from logged transitions, with its standard errors."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.models import BanditModel, LinearGaussianModel, LogitModel, Model, Trajectory
from mnljax.models.logs import checked_episodes
from mnljax.models.transitions import cell
from mnljax.offline.conditional_logit import Blocks, fit_blocks
from mnljax.offline.least_squares import least_squares
from mnljax.offline.maximising import Choices


class _Estimates(NamedTuple):
    theta: np.ndarray  # [d], or [H, d] if each stage has its own
    standard_errors: np.ndarray  # like `theta`; infinite where the data do not determine it
    covariance: np.ndarray  # [d, d] or [H, d, d], the inverse of the observed information
    log_likelihood: float
    transitions: int


class Fit(_Estimates):
    """What `fit` returns: float64 NumPy arrays, in the user's order and units.

    It unpacks as (theta, standard_errors, covariance, log_likelihood, transitions). The attribute
    `converged` is false if the search stopped short of the likelihood's maximum.
    """

    converged: bool = True

    def _replace(self, **changes: Any) -> Fit:  # type: ignore[override]
        changed = super()._replace(**changes)
        changed.converged = self.converged
        return changed

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, converged={self.converged})"


def fit(model: Model, episodes: Trajectory, *, regularization: Any = 0) -> Fit:
    """Maximum likelihood on `logged` transitions: for a finite model, the conditional logit.

    `regularization` adds (λ/2)‖θ‖² in your units; the errors are then the Laplace posterior's. The
    bound plays no part. It runs in float64, and not under `jit` or `grad`. It warns if it does not
    converge, or if the data do not determine some entries of θ.
    """
    if validation.is_traced(model, episodes, regularization):
        raise ValueError("fit does not run under jit, vmap or grad; use replay there")
    ridge = validation.number("regularization", regularization, zero=True)
    episodes = checked_episodes(model, episodes)
    shape = np.shape(episodes.actions)[: 1 if isinstance(model, BanditModel) else 2]
    observed = np.ones(shape, bool) if episodes.observed is None else np.asarray(episodes.observed)
    if isinstance(model, LinearGaussianModel):
        blocks = _linear_system(model, episodes, observed, ridge)
        coordinates, shared = np.arange(model.dim)[None], True
    elif isinstance(model, BanditModel):
        blocks = _bandit(model, episodes, ridge)
        coordinates, shared = np.arange(model.dim)[None], True
    else:
        blocks = _conditional_logit(model, np.asarray(tally(model, episodes)), ridge)
        coordinates, shared = np.asarray(model.basis.coordinates).T, model.shared
    theta, errors, covariance = (
        x[0] if shared else x for x in _placed(blocks, coordinates, model.dim)
    )
    found = Fit(theta, errors, covariance, float(blocks.log_likelihood.sum()), int(observed.sum()))
    found.converged = bool(blocks.converged.all())
    if not found.converged:
        warnings.warn(
            "fit did not converge, so θ and its errors are not those of the maximum. Look for "
            "extreme features or offsets, or set regularization",
            stacklevel=2,
        )
    if (undetermined := np.isinf(errors)).any():
        warnings.warn(
            f"the data do not determine {undetermined.sum()} of θ's {theta.size} entries, first "
            f"theta{np.argwhere(undetermined)[0].tolist()}: features never vary that way, or they "
            "predict some outcomes perfectly (separation). Their standard errors are infinite; "
            "log more, or set regularization",
            stacklevel=2,
        )
    return found


@jax.jit
def tally(model: LogitModel, episodes: Trajectory) -> Array:
    """The [U, T, N] outcome counts of a batch of episodes."""
    return jax.lax.scan(lambda n, one: (model.counted(n, one), None), model.no_counts(), episodes)[
        0
    ]


def _conditional_logit(model: LogitModel, counts: np.ndarray, ridge: float) -> Blocks:
    """The blocks of the first stage's θ, then those of the next."""
    _, blocks, owners = model.parameter_shape
    stages, pairs = np.nonzero(counts.any(axis=0))

    def visited(table: Any) -> np.ndarray:
        return np.moveaxis(cell(np.asarray(table), stages, pairs), -1, 0)

    cells = Choices(*(visited(x).astype(float) for x in (model.features, model.offsets, counts)))
    block = visited(model.block) + blocks * (stages % owners)
    basis = jax.tree.map(lambda x: np.asarray(x, float), model.basis)
    return fit_blocks(cells, block, np.tile(np.moveaxis(basis.axes, -1, 0), (owners, 1, 1)), ridge)


def _bandit(model: BanditModel, rounds: Any, ridge: float) -> Blocks:
    _, _, offsets, outcomes = jax.vmap(model.observe)(rounds)
    basis = jax.tree.map(lambda x: np.asarray(x, float), model.basis)
    features = np.pad(
        np.asarray(rounds.shown, float) @ basis.axes[..., 0], ((0, 0), (1, 0), (0, 0))
    )
    counts = 1.0 * (np.asarray(outcomes) == np.arange(model.outcomes))
    cells = Choices(features, np.asarray(offsets[..., 0], float), counts)
    return fit_blocks(cells, np.zeros(len(counts), int), np.moveaxis(basis.axes, -1, 0), ridge)


def _linear_system(
    model: LinearGaussianModel, episodes: Trajectory, observed: np.ndarray, ridge: float
) -> Blocks:
    steps = episodes.states[:, :-1], episodes.actions, episodes.outcomes
    states, actions, following = (np.asarray(x, float)[observed] for x in steps)
    root = np.asarray(model.noise_root, float)
    return least_squares(np.hstack([states, actions]), following, root, ridge)


def _placed(blocks: Blocks, coordinates: np.ndarray, dim: int) -> tuple[np.ndarray, ...]:
    """Each stage's θ, errors and covariance in the user's order. The coordinate d is padding."""
    stages = len(blocks.theta) // len(coordinates)
    places = np.tile(coordinates, (stages, 1))
    stage = np.repeat(np.arange(stages), len(coordinates))[:, None]
    theta, covariance = np.zeros((stages, dim + 1)), np.zeros((stages, dim + 1, dim + 1))
    theta[stage, places] = blocks.theta
    unknown = blocks.undetermined[:, None] | blocks.undetermined[..., None]
    own = np.where(unknown, np.diag(np.full(places.shape[1], np.inf)), blocks.covariance)
    covariance[stage[..., None], places[..., None], places[:, None]] = own
    covariance = covariance[:, :dim, :dim]
    return theta[:, :dim], np.sqrt(np.diagonal(covariance, 0, 1, 2)), covariance
