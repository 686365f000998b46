"""The fit of a linear system s′ = Wz + noise, whose covariance is known."""

import numpy as np

from mnljax.offline.conditional_logit import Blocks
from mnljax.offline.span import RESOLUTION, normalised, span_of, triangle

_FLOAT64_RESOLUTION = 1e-13


def least_squares(
    inputs: np.ndarray, outputs: np.ndarray, root: np.ndarray, ridge: float
) -> Blocks:
    """W, row by row as one block, from [K, n] inputs and [K, m] outputs. Σ = root·rootᵀ."""
    size = inputs.shape[1]
    columns = np.linalg.norm(normalised(inputs), axis=0)
    axes = np.diag(1 / np.where(columns > 0, columns, 1))
    rows = normalised(inputs @ axes)
    # Feedback computed in float32 is collinear with the states only to that precision.
    single = np.array_equal(inputs, inputs.astype(np.float32))
    span = span_of(rows[None], RESOLUTION if single else _FLOAT64_RESOLUTION)
    to_user, seen = axes @ span.directions[0], span.seen[0]
    penalty = ridge**0.5 * to_user if ridge else np.eye(size) * ~seen

    # Along Σ's principal axes, the outputs are independent regressions.
    rotation, deviations, _ = np.linalg.svd(root)
    weights, spreads = _regressions(
        inputs @ (to_user * seen), outputs @ rotation, deviations, penalty
    )
    system = rotation @ weights @ to_user.T
    spread = np.einsum("ik,kjl->ijkl", rotation, to_user @ spreads).reshape(system.size, -1)

    white = np.linalg.solve(root, (outputs - inputs @ system.T).T)
    constant = np.log(2 * np.pi * deviations**2).sum()
    log_likelihood = -((white**2).sum() + len(inputs) * constant) / 2
    undetermined = np.tile(span.undetermined(axes)[0] & (not ridge), len(root))
    found = system.ravel(), spread @ spread.T, undetermined, log_likelihood, True
    return Blocks(*(np.asarray(x)[None] for x in found))


def _regressions(
    inputs: np.ndarray, outputs: np.ndarray, deviations: np.ndarray, penalty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The [m, n] weights under a cost of ½‖penalty·w‖², and roots of each row's covariance."""
    size = inputs.shape[1]
    reduced = triangle(np.hstack([inputs, outputs])[None])[0, :size]
    each = np.stack([reduced[:, [*range(size), size + i]] / x for i, x in enumerate(deviations)])
    solved = triangle(each, np.pad(penalty, ((0, 0), (0, 1))))[:, :size]
    spreads = np.linalg.inv(solved[..., :size])
    return (spreads @ solved[..., size:])[..., 0], spreads
