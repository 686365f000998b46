"""D(Δ) = Σ KL(θ̂, θ̂ + Δ) + (η/2)‖Δ‖²_𝔸 around the penalised MLE θ̂ (Chowdhury et al. 2021).

D equals L(θ̂ + Δ) − L(θ̂). Its sublevel sets are Theorem 1's confidence sets, and exp(−D) is the
posterior. It is summed from KL divergences because that difference cancels in float32.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, max_over, sum_over, total
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, transposed
from mnljax.kernels.counts import Counts, per_pair
from mnljax.kernels.likelihood import log_softmax
from mnljax.kernels.linalg import inner, log_determinant, rounded_up, solve

# Below this, five terms of the series of eˣ − 1 − x are as accurate as float32 allows.
_SMALL_SHIFT = 0.2


def kl_and_probabilities(log_p: Array, p: Array, shifts: Array) -> tuple[Array, Array]:
    """KL(p ‖ q) and q, where q has p's [U, ...] logits plus `shifts`. Accurate at every size."""
    mean = dot(p, shifts)
    peak = jnp.maximum(max_over(jnp.add, log_p, shifts) - mean - 1, 0)
    weights = jnp.exp(log_p + (shifts - (mean + peak)))
    small = _SMALL_SHIFT if shifts.dtype == jnp.float32 else _SMALL_SHIFT / 20

    def excess(p: Array, shift: Array, weight: Array) -> Array:
        x = shift - mean
        series = x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720))))
        return jnp.where(jnp.abs(x) < small, p * series, weight - p * (1 + x))

    mass = total(weights)
    above_one = jnp.where(peak > 0, mass - 1, sum_over(excess, p, shifts, weights))
    return peak + jnp.log1p(above_one), weights * (1 / mass)


class Divergence(Protocol):
    @property
    def theta(self) -> Array:
        """θ̂."""

    def inner(self, x: Array, y: Array) -> Array:
        """The inner product of two arrays shaped like θ."""

    def value(self, offset: Array) -> Array:
        """D(Δ)."""

    def value_and_gradient(self, offset: Array) -> tuple[Array, Array]: ...

    def solve(self, vector: Array) -> Array:
        """Multiplies by the inverse of the Hessian at θ̂."""

    def laplace(self, normal: Array) -> Array:
        """Standard normal numbers as a Δ whose precision is the Hessian at θ̂."""


class LogitDivergence(NamedTuple):
    """D for multinomial-logit data. It is a sum over the blocks and stages of θ."""

    data: Counts
    theta: Array  # [b, G, T]
    log_p: Array  # at θ̂, shaped like the counts of `data`
    p: Array
    whitener: Array  # [b, b, G, T], of the Hessian at θ̂

    @classmethod
    def around(cls, data: Counts, theta: Array) -> LogitDivergence:
        data, centre = data.arranged_for(theta)
        log_p = log_softmax(per_pair(centre, data.block), data.features, data.offsets)
        p = jnp.exp(log_p)
        hessian = _by_stage(data.hessian(centre, p), theta)
        return cls(data, theta, log_p, p, inverse_cholesky(hessian))

    def inner(self, x: Array, y: Array) -> Array:
        return total(total(dot(x, y)))

    def by_block(self, offset: Array) -> tuple[Array, Array]:
        """Each block's share of D, [G, T], and the gradient."""
        data, offset = self.data, self._for_data(offset)
        pull, shifts = data.pull(offset), data.logits(offset)
        kl, probabilities = kl_and_probabilities(self.log_p, self.p, shifts)
        summed = data.summed(data.visits[None], kl[None, None], offset)[0]
        surplus = data.visits * (probabilities - self.p)
        gradient = data.summed(surplus, data.features, offset) + pull
        shares = _by_stage(summed + dot(offset, pull) / 2, self.theta, leading=0)
        return shares, _by_stage(gradient, self.theta, leading=1)

    def value(self, offset: Array) -> Array:
        return total(total(self.by_block(offset)[0]))

    def value_and_gradient(self, offset: Array) -> tuple[Array, Array]:
        shares, gradient = self.by_block(offset)
        return total(total(shares)), gradient

    def solve(self, vector: Array) -> Array:
        return solve(self.whitener, vector)

    def laplace(self, normal: Array) -> Array:
        return matvec(transposed(self.whitener), normal)

    def log_volume_ratio(self, curvature: Array) -> Array:
        """½·logdet(I + (η𝔸)⁻¹·Σ curvature): above log C if no pair's Hessian exceeds its own."""
        data, theta = self.data, self._for_data(self.theta)
        curvature = jnp.expand_dims(curvature, range(4, 4 + theta.ndim - self.theta.ndim))[None]
        prior, posterior = (
            inverse_cholesky(rounded_up(data.matrix(visits, curvature, theta, data.regularization)))
            for visits in (jnp.zeros_like(data.visits[None]), data.visits[None])
        )
        growth = log_determinant(prior) - log_determinant(posterior)
        return total(total(_by_stage(growth, self.theta, leading=0)))

    def informed(self) -> Array:
        """[G, T], true for the blocks that have data."""
        data = self.data
        visits = (data.visits * (total((data.offsets > -jnp.inf).astype(int)) > 1))[None]
        summed = data.summed(visits, jnp.ones_like(visits)[None], self._for_data(self.theta))
        return _by_stage(summed[0], self.theta, leading=0) > 0

    def _for_data(self, offset: Array) -> Array:
        return offset[:, :, None] if self.data.counts.ndim > offset.ndim else offset


def _by_stage(x: Array, theta: Array, leading: int = 2) -> Array:
    """[..., G, T] as for θ, also from data whose stages have become a batch axis."""
    return x.squeeze(leading + 1) if x.ndim - leading == theta.ndim else x


class GaussianDivergence(NamedTuple):
    """D for linear-Gaussian data: ½‖R·Δ′‖², where Δ′ is Δ laid out as the regression's weights."""

    theta: Array  # [m, n]
    root: Array  # [r, r], R
    inverse_root: Array
    # Δ = row_scale·Δ′ᵀ and its inverse, if the rows of θ share R. Else Δ′ is Δ as one column.
    row_scale: Array | None
    row_whitener: Array | None

    def inner(self, x: Array, y: Array) -> Array:
        return inner(x, y, 2)

    def as_offset(self, weights: Array) -> Array:
        if self.row_scale is None:
            return weights.reshape(*self.theta.shape[:2], *weights.shape[2:])
        return matmul(self.row_scale, transposed(weights))

    def value(self, offset: Array) -> Array:
        whitened = matmul(self.root, self._as_columns(self.row_whitener, offset))
        return self.inner(whitened, whitened) / 2

    def value_and_gradient(self, offset: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.value)(offset)

    def solve(self, vector: Array) -> Array:
        scale = None if self.row_scale is None else transposed(self.row_scale)
        whitened = matmul(transposed(self.inverse_root), self._as_columns(scale, vector))
        return self.as_offset(matmul(self.inverse_root, whitened))

    def laplace(self, normal: Array) -> Array:
        columns = normal.reshape(len(self.root), -1, *normal.shape[2:])
        return self.as_offset(matmul(self.inverse_root, columns))

    def _as_columns(self, by_row: Array | None, offset: Array) -> Array:
        if by_row is None:
            return offset.reshape(-1, 1, *offset.shape[2:])
        return transposed(matmul(by_row, offset))
