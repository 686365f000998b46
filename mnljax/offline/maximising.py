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
    """G problems, each with a row for every outcome of its n choices, and a θ of b coordinates."""

    features: np.ndarray  # [G, rows, b]
    offsets: np.ndarray  # [G, rows], −∞ for a masked outcome
    counts: np.ndarray  # [G, rows]
    sizes: np.ndarray  # [n], how many rows each choice has, in every problem

    @property
    def starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def only(self, problems: np.ndarray) -> Choices:
        if len(problems) == len(self.counts):
            return self
        return Choices(
            self.features[problems], self.offsets[problems], self.counts[problems], self.sizes
        )

    def within(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """[G, rows] values, each replaced by those of its choice combined."""
        return self.for_rows(combine.reduceat(values, self.starts, axis=1))

    def for_rows(self, by_choice: np.ndarray) -> np.ndarray:
        return by_choice.repeat(self.sizes, axis=1)

    def means(self, p: np.ndarray) -> np.ndarray:
        """[G, n, b], each choice's features under these probabilities."""
        from scipy import sparse

        problems, _, size = self.features.shape
        starts = np.append(0, np.tile(self.sizes, problems).cumsum())
        weights = sparse.csr_array((p.ravel(), np.arange(p.size), starts))
        return (weights @ self.features.reshape(-1, size)).reshape(problems, -1, size)

    def log_probabilities(self, theta: np.ndarray) -> np.ndarray:
        """Under a [G, b, 1] θ."""
        logits = self.offsets + (self.features @ theta)[..., 0]
        logits -= self.within(np.maximum, logits)
        logits -= self.for_rows(np.log(np.add.reduceat(np.exp(logits), self.starts, axis=1)))
        return logits

    def log_likelihood(self, log_p: np.ndarray) -> np.ndarray:
        return np.vecdot(self.counts, np.where(self.counts > 0, log_p, 0))


class Maximum(NamedTuple):
    theta: np.ndarray  # [G, b, 1]
    spread: np.ndarray  # [G, b, b], the S with SSᵀ the inverse of the information
    log_likelihood: np.ndarray  # [G]
    converged: np.ndarray  # [G]


def maximum(choices: Choices, penalty: np.ndarray) -> Maximum:
    """Of the log-likelihood less ½‖penalty·θ‖², which must have one. Penalties are [G, b, b]."""
    theta, spread = np.zeros((*penalty.shape[:2], 1)), np.zeros(penalty.shape)
    converged, todo = np.zeros(len(theta), bool), np.arange(len(theta))
    log_p, times = choices.log_probabilities(theta), choices.within(np.add, choices.counts)
    for _ in range(MOST_STEPS):
        own = choices.only(todo), penalty[todo], theta[todo], log_p[todo]
        slope, spread[todo] = _slope_and_spread(*own, times[todo])
        white = spread[todo].mT @ slope
        step, decrement = spread[todo] @ white, (white**2).sum(axis=(1, 2))
        lengths, log_p[todo] = _lengths(*own, step, decrement)
        theta[todo] += lengths[:, None, None] * step
        converged[todo] = decrement <= _TOLERANCE
        if not len(todo := todo[~converged[todo] & (lengths > 0)]):
            break
    return Maximum(theta, spread, choices.log_likelihood(log_p), converged)


def _slope_and_spread(
    choices: Choices, penalty: np.ndarray, theta: np.ndarray, log_p: np.ndarray, times: np.ndarray
) -> tuple[Any, Any]:
    """`times` is how often each row's choice was made."""
    p = np.exp(log_p)
    rows = choices.for_rows(choices.means(p))
    np.subtract(choices.features, rows, out=rows)
    slope = (choices.counts[:, None] @ rows).mT - penalty.mT @ (penalty @ theta)
    rows *= np.sqrt(times * p)[..., None]
    return slope, np.linalg.inv(triangle(rows, penalty, _LEAST_ROOT * np.eye(theta.shape[1])))


def _lengths(
    choices: Choices,
    penalty: np.ndarray,
    theta: np.ndarray,
    log_p: np.ndarray,
    step: np.ndarray,
    promised: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """[G], the first of 1, ½, ¼, ... that gains a fair share of what was `promised`, or else 0.

    `log_p` is moved there too.
    """

    def cost(problems: np.ndarray, point: np.ndarray) -> np.ndarray:
        return ((penalty[problems] @ point) ** 2).sum(axis=(1, 2)) / 2

    lengths, todo = np.zeros(len(theta)), np.arange(len(theta))
    before = choices.log_likelihood(log_p) - cost(todo, theta)
    before -= 1e-12 * (abs(before) + choices.counts.sum(axis=1))  # what rounding may hide
    for length in 0.5 ** np.arange(_MOST_HALVINGS):
        own, point = choices.only(todo), theta[todo] + length * step[todo]
        tried = own.log_probabilities(point)
        after = own.log_likelihood(tried) - cost(todo, point)
        gained = after >= before[todo] + 1e-4 * length * promised[todo]
        lengths[todo[gained]], log_p[todo[gained]] = length, tried[gained]
        if not len(todo := todo[~gained]):
            break
    return lengths, log_p
