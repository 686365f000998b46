"""Ellipsoidal confidence sets around an estimate."""

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.parts import WithRadius
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels.likelihood import softmax
from mnljax.kernels.linalg import block_dot, safe_sqrt, squared_norm, whiten
from mnljax.models import FiniteModel
from mnljax.pytree import Node, Scalar


class Pair(Node):
    """One state and action, with the ellipsoid that holds its block of θ."""

    features: Array  # [U, b], in the model's stored coordinates; zero for a masked outcome
    offsets: Array  # [U], −∞ for a masked outcome
    theta: Array  # [b], the centre
    whitener: Array  # [b, b], the W with WᵀW = 𝓗⁻¹
    radius: Array  # β
    horizon: int = struct.field(pytree_node=False)
    restraint: Scalar = 1.0  # less for an outlying pair under a tuned radius
    values: Any = None  # [U], each outcome's reward plus its next value, for rewards in [0, 1]

    @property
    def probabilities(self) -> Array:
        """[U], under the centre."""
        return softmax(self.theta, self.features, self.offsets)

    def norms(self, vectors: Array) -> Array:
        """‖v‖ in the norm of 𝓗⁻¹, for each of [n, b] vectors."""
        return safe_sqrt(squared_norm(whiten(self.whitener, vectors)))


class EllipsoidRegion(Node):
    """{θ: ‖θ − theta‖_metric ≤ radius} at each stage."""

    theta: Array  # [b, G, T]
    metric: Array  # [b, b, G, T]
    radius: Array
    episode: Array  # the one that it is for, counted from 1
    prior: Array | None = None  # [b, b, G, 1], the metric's part that is no data, if it is kept
    tuned: bool | Array = False  # whether the radius is a tuned one

    def pairs(self, model: FiniteModel) -> Pair:
        """Every pair at once: each leaf is a [..., T, N] table."""
        theta, whitener = model.per_pair(self.theta), model.per_pair(inverse_cholesky(self.metric))
        radius = model.as_table(self.radius)
        restraint = jnp.where(self.tuned, model.restraint, 1)
        return Pair(
            model.features, model.offsets, theta, whitener, radius, model.value_span, restraint
        )

    def contains(self, theta: Array) -> Array:
        """Whether the set holds a stored θ at every stage."""
        error = theta - self.theta
        return (jnp.sqrt(block_dot(error, matvec(self.metric, error))) <= self.radius).all(axis=0)


class _EllipsoidSet(WithRadius[FiniteModel, EllipsoidRegion]):
    reads: ClassVar[str]

    def region(self, model: FiniteModel, estimator: Any, state: Any) -> EllipsoidRegion:
        metric = getattr(estimator, self.reads)(model, state)
        radius = self.size(model, state, lambda: estimator.gain(model, state))
        prior = getattr(state, "prior", None)
        tuned = jnp.asarray(self.standard_units)
        return EllipsoidRegion(state.theta, metric, radius, state.episodes + 1, prior, tuned)


class Ellipsoid(_EllipsoidSet):
    """A ball of radius β in the norm of the estimator's Hessian (Li et al. 2024, Lemma 2)."""

    reads: ClassVar = "hessian"


class GramEllipsoid(_EllipsoidSet):
    """A ball of radius β in the norm of the features' Gram matrix (Li et al. 2024, Eq. 2)."""

    reads: ClassVar = "gram"
