"""The maximum-likelihood estimate from logged transitions, with its standard errors."""

from typing import Any

import jax
import numpy as np
from jax import Array

from mnljax import validation
from mnljax.models import BanditModel, LinearGaussianModel, LogitModel, Model, Trajectory
from mnljax.models.labels import labels_of
from mnljax.models.logs import checked_episodes
from mnljax.models.transitions import cell
from mnljax.offline.conditional_logit import Blocks, Cells, fit_blocks
from mnljax.offline.estimates import Fit, reported
from mnljax.offline.least_squares import least_squares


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
    shape = (model.dim,) if shared else (model.horizon, model.dim)
    return reported(blocks, coordinates, shape, int(observed.sum()), labels_of(model).features)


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

    cells = Cells(*(visited(x).astype(float) for x in (model.features, model.offsets, counts)))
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
    cells = Cells(features, np.asarray(offsets[..., 0], float), counts)
    return fit_blocks(cells, np.zeros(len(counts), int), np.moveaxis(basis.axes, -1, 0), ridge)


def _linear_system(
    model: LinearGaussianModel, episodes: Trajectory, observed: np.ndarray, ridge: float
) -> Blocks:
    steps = episodes.states[:, :-1], episodes.actions, episodes.outcomes
    states, actions, following = (np.asarray(x, float)[observed] for x in steps)
    root = np.asarray(model.noise_root, float)
    return least_squares(np.hstack([states, actions]), following, root, ridge)
