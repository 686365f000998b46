"""One step of online mirror descent (Li et al. 2024, Eqs. 8 and 9), or of online Newton."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.axes import as_floats, positions, take
from mnljax.backend.lanes import streamlined
from mnljax.backend.matrices import inverse_cholesky, matmul, matvec, transposed
from mnljax.kernels import likelihood
from mnljax.kernels.linalg import checked_metric, compensated_add, identity, rounded_up, solved
from mnljax.kernels.newton import damped_newton
from mnljax.kernels.projection import Ball

_WIDEST_REFACTORISED = 8  # up to here, a fresh factorisation is cheaper than an update


class Iterate(NamedTuple):
    """An online estimate, as G blocks of b coordinates. Dense features are one block."""

    theta: Array  # [b, G, ...]
    hessian: Array  # [b, b, G, ...], the diagonal blocks of 𝓗
    theta_lost: Array  # what rounding has left out of each running sum
    hessian_lost: Array

    @classmethod
    def at(cls, theta: Array, hessian: Array) -> Iterate:
        return cls(theta, hessian, jnp.zeros_like(theta), jnp.zeros_like(hessian))


class Observation(NamedTuple):
    """One transition, whose features all lie in one block."""

    block: Array  # [...]
    features: Array  # [U, b, ...]
    offsets: Array  # [U, ...]
    outcome: Array  # [...]

    def probabilities(self, theta: Array) -> Array:
        return likelihood.softmax(take(theta, self.block, 1), self.features, self.offsets)

    def loss(self, theta: Array) -> Array:
        own = take(theta, self.block, 1)
        return likelihood.loss(own, self.features, self.outcome, offsets=self.offsets)

    def gradient(self, theta: Array) -> Array:
        p = self.probabilities(theta)
        return likelihood.mean_feature(p - likelihood.indicator(self.outcome, p), self.features)

    def hessian(self, theta: Array) -> Array:
        return likelihood.covariance(self.probabilities(theta), self.features)

    def curvature(self, theta: Array, factor: Array) -> Curvature:
        """`factor` times the Hessian."""
        p = self.probabilities(theta)
        return Curvature(factor * p, likelihood.centred(p, self.features))

    def spread(self, local: Array, blocks: int) -> Array:
        """A vector or matrix of this block as one over all blocks, zero in the others."""
        local = jnp.expand_dims(local, -1 - self.block.ndim)
        if blocks == 1:
            return local
        return jnp.where(positions(blocks, self.block.ndim) == self.block, local, 0)


class Curvature(NamedTuple):
    """Σ_u weight_u·vector_u·vector_uᵀ, in one block."""

    weights: Array  # [U, ...]
    vectors: Array  # [U, b, ...]

    @property
    def matrix(self) -> Array:
        return likelihood.outer_sum(*self)


def _solved_directly(hessian: Array, added: Curvature, vector: Array) -> Array:
    return solved(hessian[:, :, 0] + added.matrix, vector)


@jax.custom_jvp
def _solved_by_update(hessian: Array, added: Curvature, vector: Array) -> Array:
    """The same by Woodbury's identity, from the factor of 𝓗 that a planner has just made."""
    whitener = inverse_cholesky(hessian)[:, :, 0]
    rows = transposed(
        matmul(whitener, transposed(added.vectors * jnp.sqrt(added.weights)[:, None]))
    )
    small = matmul(rows, transposed(rows)) + identity(len(rows), rows.ndim - 2)
    whitened = matvec(whitener, vector)
    whitened -= matvec(transposed(rows), solved(rounded_up(small), matvec(rows, whitened)))
    return matvec(transposed(whitener), whitened)


_solved_by_update.defjvp(partial(jax.jvp, _solved_directly))


def projected_step(
    iterate: Iterate, seen: Observation, added: Curvature, step_size: Array, ball: Ball | None
) -> Iterate:
    """Step against the gradient, then project, both in the norm of 𝓗 plus what is `added`."""
    size, blocks = iterate.theta.shape[:2]
    wide = size > max(_WIDEST_REFACTORISED, 2 * len(added.weights))
    own = iterate.hessian if blocks == 1 else take(iterate.hessian, seen.block, 2)[:, :, None]
    step = (_solved_by_update if wide else _solved_directly)(
        own, added, seen.gradient(iterate.theta)
    )
    step = seen.spread(-step_size * step, blocks)
    theta, lost = compensated_add(iterate.theta, iterate.theta_lost, step)

    def projected(ball: Ball) -> Array:
        return ball.nearest(theta, iterate.hessian + seen.spread(added.matrix, blocks))

    if ball is not None and wide:
        theta = jax.lax.cond(ball.holds(theta).all(), lambda _: theta, projected, ball)
    elif ball is not None:
        theta = projected(ball)
    return iterate._replace(theta=theta, theta_lost=lost)


def accumulate(iterate: Iterate, seen: Observation, curvature: Array) -> Iterate:
    """Add `curvature` [b, b, ...] to the observed block of 𝓗."""
    increment = seen.spread(rounded_up(curvature), iterate.theta.shape[1])
    hessian, lost = compensated_add(iterate.hessian, iterate.hessian_lost, increment)
    return iterate._replace(hessian=hessian, hessian_lost=lost)


def mirror_step(
    iterate: Iterate, seen: Observation, step_size: Array, ball: Ball | None
) -> Iterate:
    """`omd_step` on block-diagonal storage. With no `ball` it does not project."""
    iterate = projected_step(
        iterate, seen, seen.curvature(iterate.theta, step_size), step_size, ball
    )
    return accumulate(iterate, seen, seen.hessian(iterate.theta))


def online_newton_step(
    iterate: Iterate, seen: Observation, kappa: Array, step_size: Array, ball: Ball
) -> Iterate:
    """RRL-MNL's update: A gains (κ/2)·Σφφᵀ, then θ steps and is projected in the norm of A."""
    added = Curvature(kappa / 2 * (seen.offsets > -jnp.inf), seen.features)
    return accumulate(projected_step(iterate, seen, added, step_size, ball), seen, added.matrix)


def implicit_step(iterate: Iterate, seen: Observation, step_size: Array, ball: Ball) -> Iterate:
    """Eq. 8: minimise η·ℓ(θ) + ½‖θ − θ_k‖²_𝓗 over the ball, by projected Newton steps."""
    theta = implicit_point(iterate, seen, step_size, ball)
    return accumulate(iterate._replace(theta=theta), seen, seen.hessian(theta))


def implicit_point(iterate: Iterate, seen: Observation, step_size: Array, ball: Ball) -> Array:
    blocks = iterate.theta.shape[1]

    def improve(theta: Array) -> tuple[Array, Array]:
        metric = iterate.hessian + seen.spread(step_size * seen.hessian(theta), blocks)
        gradient = seen.spread(step_size * seen.gradient(theta), blocks)
        gradient += matvec(iterate.hessian, theta - iterate.theta)
        step = ball.nearest(theta - solved(metric, gradient), metric) - theta
        return step, likelihood.logit_spread(take(step, seen.block, 1), seen.features, seen.offsets)

    return damped_newton(improve, iterate.theta)[0]


@jax.jit
@streamlined
def omd_step(
    theta: ArrayLike,
    hessian: ArrayLike,
    features: ArrayLike,
    outcome: ArrayLike,
    *,
    step_size: ArrayLike,
    bound: ArrayLike,
    mask: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The next estimate θ [d] and running Hessian 𝓗 [d, d], after one observed outcome.

    The step and its projection onto ‖θ‖ ≤ `bound` use the norm of 𝓗 + η·H(θ), with η the
    `step_size`. 𝓗 then gains the Hessian at the *new* estimate.
    """
    theta, hessian, features, step_size, bound = as_floats(
        theta, hessian, features, step_size, bound
    )
    theta, features, offsets = likelihood.checked_inputs(theta, features, mask, offsets)
    seen = Observation(jnp.zeros(theta.shape[1:], int), features, offsets, jnp.asarray(outcome))
    iterate = Iterate.at(theta[:, None], checked_metric(hessian, theta)[:, :, None])
    new = mirror_step(iterate, seen, step_size, Ball(bound))
    return new.theta[:, 0], new.hessian[:, :, 0]
