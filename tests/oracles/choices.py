"""The conditional logit by brute force, for [n, U, d] features and [n] chosen outcomes."""

import numpy as np
from scipy import linalg, optimize, special


def ruled_out(features, chosen):
    """[n, U], by a linear programme with a variable for each outcome. Exact for small integers."""
    rows = features[np.arange(len(chosen)), chosen, None] - features
    rows = rows.reshape(-1, size := features.shape[-1])
    result = optimize.linprog(
        np.append(np.zeros(size), -np.ones(len(rows))),
        np.hstack([-rows, np.eye(len(rows))]),
        np.zeros(len(rows)),
        bounds=[(None, None)] * size + [(0, 1)] * len(rows),
    )
    return result.x[size:].reshape(features.shape[:2]) > 0.5


def fit(features, chosen):
    """θ, its covariance, a basis of the undetermined directions, and the log-likelihood."""
    offsets = np.where(ruled_out(features, chosen), -np.inf, 0)
    features = features - features[np.arange(len(chosen)), chosen, None]
    rows = features[offsets == 0]
    seen, unseen = linalg.orth(rows.T), linalg.null_space(rows)
    features, theta = features @ seen, np.zeros(seen.shape[1])
    for _ in range(150):
        p = special.softmax(features @ theta + offsets, axis=1)
        means = np.einsum("nu,nud->nd", p, features)
        information = np.einsum("nu,nud,nue->de", p, features, features) - means.T @ means
        theta -= np.linalg.solve(information, means.sum(axis=0)) / 4
    value = -special.logsumexp(features @ theta + offsets, axis=1).sum()
    return seen @ theta, seen @ np.linalg.inv(information) @ seen.T, unseen, value
