"""Ellipsoidal confidence sets around an estimate."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.settings import Setting, resolve
from mnljax.kernels.likelihood import softmax
from mnljax.kernels.linalg import inverse_cholesky, safe_sqrt, squared_norm, whiten
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel


class Pair(struct.PyTreeNode):
    """One state and action, with the ellipsoid that holds its block of θ."""

    features: Array  # [U, b], zero for a masked outcome
    offsets: Array  # [U], −∞ for a masked outcome
    theta: Array  # [b], the centre
    whitener: Array  # [b, b], the W with WᵀW = 𝓗⁻¹
    radius: Array  # β
    horizon: int = struct.field(pytree_node=False)

    @property
    def probabilities(self) -> Array:
        """[U], under the centre."""
        return softmax(self.theta, self.features, self.offsets)

    def norms(self, vectors: Array) -> Array:
        """‖v‖ in the norm of 𝓗⁻¹, for each of [n, b] vectors."""
        return safe_sqrt(squared_norm(whiten(self.whitener, vectors)))


class EllipsoidRegion(struct.PyTreeNode):
    """{θ: ‖θ − theta‖_metric ≤ radius} at each stage."""

    theta: Array  # [b, G, T]
    metric: Array  # [b, b, G, T]
    radius: Array

    def pairs(self, model: FiniteModel) -> Pair:
        """Every pair at once: each leaf is a [..., T, N] table."""
        theta, whitener = model.per_pair(self.theta), model.per_pair(inverse_cholesky(self.metric))
        radius = model.as_table(self.radius)
        return Pair(model.features, model.offsets, theta, whitener, radius, model.horizon)


class Ellipsoid(struct.PyTreeNode):
    """A ball of radius β in the norm of the estimator's matrix (Li et al. 2024, Lemma 2)."""

    radius: Setting

    @handles_runs
    def region(self, model: FiniteModel, state: Any) -> EllipsoidRegion:
        radius = resolve(self.radius, model, state.episodes + 1)
        return EllipsoidRegion(state.theta, state.metric, radius)

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        constants = {"radius": resolve(self.radius, model, episode)}
        delta = getattr(self.radius, "delta", None)
        return constants if delta is None else constants | {"delta": jnp.asarray(delta)}
