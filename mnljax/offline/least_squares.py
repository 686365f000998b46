"""The fit of a linear system s′ = Wz + noise, whose covariance is known."""

import numpy as np

from mnljax.offline.conditional_logit import Blocks
from mnljax.offline.span import RESOLUTION, normalised, span_of, triangle


def least_squares(
    inputs: np.ndarray, outputs: np.ndarray, root: np.ndarray, ridge: float
) -> Blocks:
    """W, row by row as one block, from [K, n] inputs and [K, m] outputs. Σ = root·rootᵀ."""
    size, unit = inputs.shape[1], np.eye(inputs.shape[1])
    single = np.array_equal(inputs, inputs.astype(np.float32))
    columns = np.linalg.norm(normalised(inputs, inputs), axis=0)
    axes = np.diag(1 / np.where(columns > 0, columns, 1))
    rows = inputs @ axes
    span = span_of(normalised(rows, rows)[None], RESOLUTION if single else 1e-13)
    to_user = axes @ span.directions[0]
    seen = inputs @ (to_user * span.seen[0])

    # Along Σ's principal axes the outputs are independent regressions.
    rotation, deviations, _ = np.linalg.svd(root)
    data = triangle(
        np.hstack([seen, outputs @ rotation / deviations])[None], np.zeros((size, size + len(root)))
    )[0, :size]
    penalty = np.pad(ridge**0.5 * to_user if ridge else unit * ~span.seen[0], ((0, 0), (0, 1)))
    each = [
        np.column_stack([data[:, :size] / x, data[:, size + i]]) for i, x in enumerate(deviations)
    ]
    solved = triangle(np.stack(each), penalty)[:, :size]
    spread = to_user @ np.linalg.inv(solved[..., :size])
    system = rotation @ (spread @ solved[..., size:])[..., 0]
    spread = np.einsum("ik,kjl->ijkl", rotation, spread).reshape(system.size, system.size)

    white = np.linalg.solve(root, (outputs - inputs @ system.T).T)
    constant = np.log(2 * np.pi * deviations**2).sum()
    log_likelihood = -((white**2).sum() + len(inputs) * constant) / 2
    undetermined = np.tile(span.undetermined(axes)[0] & (not ridge), len(root))
    found = system.ravel(), spread @ spread.T, undetermined, log_likelihood, True
    return Blocks(*(np.asarray(x)[None] for x in found))
