"""Newton's method with a line search, for many conditional logits at once, in float64."""

from typing import Any, NamedTuple

import numpy as np

from mnljax.offline.span import triangle

MOST_STEPS = 200
_MOST_HALVINGS = 120
# The squared length of a last step, in standard errors.
_TOLERANCE = 1e-14
# Keeps a step finite where every probability has rounded to 0 or 1.
_LEAST_ROOT = 1e-12


class Choices(NamedTuple):
    """G problems, each of n choices among U outcomes, with a θ of b coordinates."""

    features: np.ndarray  # [G, n, U, b]
    offsets: np.ndarray  # [G, n, U], −∞ for a masked outcome
    counts: np.ndarray  # [G, n, U]

    def only(self, problems: np.ndarray) -> Choices:
        return Choices(*(x[problems] for x in self))

    def times(self, matrices: np.ndarray) -> np.ndarray:
        """[G, n, U, k], the features times [G, b, k] matrices."""
        return (_rows(self.features) @ matrices).reshape(*self.offsets.shape, -1)

    def log_probabilities(self, theta: np.ndarray) -> np.ndarray:
        """Under a [G, b, 1] θ."""
        logits = self.offsets + self.times(theta)[..., 0]
        logits -= logits.max(axis=-1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))

    def log_likelihood(self, theta: np.ndarray) -> np.ndarray:
        log_p = np.where(self.counts > 0, self.log_probabilities(theta), 0)
        return (self.counts * log_p).sum(axis=(1, 2))


class Maximum(NamedTuple):
    theta: np.ndarray  # [G, b, 1]
    spread: np.ndarray  # [G, b, b], the S with SSᵀ the inverse of the information
    converged: np.ndarray  # [G]


def maximum(choices: Choices, penalty: np.ndarray) -> Maximum:
    """Of the log-likelihood less ½‖penalty·θ‖², which must have one. Penalties are [G, b, b]."""
    theta, spread = np.zeros((*penalty.shape[:2], 1)), np.zeros(penalty.shape)
    converged, todo = np.zeros(len(theta), bool), np.arange(len(theta))
    for _ in range(MOST_STEPS):
        own = choices.only(todo), penalty[todo], theta[todo]
        slope, spread[todo] = _slope_and_spread(*own)
        white = spread[todo].mT @ slope
        step, decrement = spread[todo] @ white, (white**2).sum(axis=(1, 2))
        lengths = _lengths(*own, step, decrement)
        theta[todo] += lengths[:, None, None] * step
        converged[todo] = decrement <= _TOLERANCE
        if not len(todo := todo[~converged[todo] & (lengths > 0)]):
            break
    return Maximum(theta, spread, converged)


def _rows(features: np.ndarray) -> np.ndarray:
    return features.reshape(len(features), -1, features.shape[-1])


def _slope_and_spread(choices: Choices, penalty: np.ndarray, theta: np.ndarray) -> tuple[Any, Any]:
    p = np.exp(choices.log_probabilities(theta))
    centred = choices.features - p[:, :, None] @ choices.features
    slope = _rows(centred).mT @ _rows(choices.counts[..., None]) - penalty.mT @ (penalty @ theta)
    weights = np.sqrt(choices.counts.sum(axis=-1, keepdims=True) * p)[..., None]
    floor = _LEAST_ROOT * np.eye(theta.shape[1])
    return slope, np.linalg.inv(triangle(_rows(weights * centred), penalty, floor))


def _lengths(
    choices: Choices, penalty: np.ndarray, theta: np.ndarray, step: np.ndarray, promised: np.ndarray
) -> np.ndarray:
    """[G], the first of 1, ½, ¼, ... that gains a fair share of what was `promised`, or else 0."""

    def objective(problems: np.ndarray, length: float) -> np.ndarray:
        point = theta[problems] + length * step[problems]
        cost = ((penalty[problems] @ point) ** 2).sum(axis=(1, 2)) / 2
        return choices.only(problems).log_likelihood(point) - cost

    lengths, todo = np.zeros(len(theta)), np.arange(len(theta))
    before = objective(todo, 0)
    before -= 1e-12 * (abs(before) + choices.counts.sum(axis=(1, 2)))  # what rounding may hide
    for length in 0.5 ** np.arange(_MOST_HALVINGS):
        gained = objective(todo, length) >= before[todo] + 1e-4 * length * promised[todo]
        lengths[todo[gained]] = length
        if not len(todo := todo[~gained]):
            break
    return lengths
