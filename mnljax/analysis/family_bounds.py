"""The regret bounds of Chowdhury, Gopalan and Maillard (2021), from their constants.

Both are for rewards in [0, 1], and are infinite unless α > 0 and `feature_bound` is finite.
"""

from typing import Any

import numpy as np

from mnljax import validation
from mnljax.analysis.bounds import checked_episodes


def exp_ucrl_bound(
    episodes: Any,
    *,
    horizon: int,
    dim: int,
    alpha: float,
    beta: float,
    feature_bound: float,
    parameter_bound: float,
    regularization: float = 1.0,
    delta: float = 0.05,
) -> np.ndarray:
    """Theorem 2: with probability 1 − δ, Exp-UCRL's regret after each K is at most this.

    Args:
        episodes: K, so that there are N = KH steps.
        horizon: H.
        dim: d, the length of θ.
        alpha, beta: bounds on the eigenvalues of the covariance of ψ(s′), for all θ, s and a.
        feature_bound: B_φ, the largest eigenvalue of any 𝔸⁻¹G.
        parameter_bound: B_𝔸 ≥ ‖θ*‖_𝔸.
        regularization: η.
        delta: δ.
    """
    steps, delta = _steps(episodes, horizon), validation.number("delta", delta, below=1)
    constants = dim, alpha, beta, feature_bound, parameter_bound, regularization
    martingale = 2 * horizon * np.sqrt(2 * steps * np.log(2 / delta))
    return _learning_cost(steps, horizon, delta, *constants) + martingale


def exp_psrl_bound(
    episodes: Any,
    *,
    horizon: int,
    dim: int,
    alpha: float,
    beta: float,
    feature_bound: float,
    parameter_bound: float,
    regularization: float = 1.0,
) -> np.ndarray:
    """Theorem 3: Exp-PSRL's Bayesian regret after each K, with constants as in `exp_ucrl_bound`.

    The prior must keep ‖θ*‖_𝔸 within `parameter_bound`.
    """
    steps = _steps(episodes, horizon)
    constants = dim, alpha, beta, feature_bound, parameter_bound, regularization
    return _learning_cost(steps, horizon, 1 / steps, *constants) + 1


def _steps(episodes: Any, horizon: int) -> np.ndarray:
    return checked_episodes(episodes) * validation.count("horizon", horizon)


def _learning_cost(
    steps: np.ndarray,
    horizon: int,
    delta: Any,
    dim: int,
    alpha: float,
    beta: float,
    feature_bound: float,
    parameter_bound: float,
    regularization: float,
) -> np.ndarray:
    """2H·√(2N·S) + (2H/3)·S, where S bounds the sum of the KL divergences met (Eq. 23)."""
    dim, eta = validation.count("dim", dim), validation.number("regularization", regularization)
    alpha, beta = validation.number("alpha", alpha, zero=True), validation.number("beta", beta)
    squared_bound = validation.number("parameter_bound", parameter_bound, zero=True) ** 2
    if alpha > beta:
        raise ValueError(f"alpha is {alpha:g}, above beta; it is the lower of the two bounds")
    if alpha == 0 or feature_bound == np.inf:
        return np.full_like(steps, np.inf)
    rate = beta * validation.number("feature_bound", feature_bound) / eta
    gain = dim * np.log1p(rate * steps)
    radius = eta / 2 * squared_bound + gain + np.log(2 / delta)
    divergences = beta / alpha * (1 + rate * horizon) * radius * gain
    return 2 * horizon * (np.sqrt(2 * steps * divergences) + divergences / 3)
