"""What a model that stores θ in a `Basis` can say about it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import total
from mnljax.backend.matrices import inverse_cholesky, matmul, transposed
from mnljax.kernels.linalg import identity
from mnljax.kernels.projection import Ball
from mnljax.models.basis import Basis
from mnljax.validation import array_module


class Coordinates:
    """For a class that has these fields."""

    basis: Basis
    bound: Array
    feature_scale: Array
    shared: bool

    @property
    def dim(self) -> int:
        return self.basis.dim

    @property
    def ball(self) -> Ball:
        """The user's ‖θ‖ ≤ B, for a stored θ."""
        unit = jax.lax.stop_gradient(self.feature_scale)
        lengths = jnp.expand_dims(self.basis.lengths * unit, 2)
        return Ball(self.bound * (unit / self.feature_scale), lengths)

    @property
    def user_metric(self) -> Array:
        """[b, b, G], the user's identity matrix in stored coordinates."""
        lengths = self.basis.lengths
        return identity(len(lengths), lengths.ndim - 1) * lengths**2

    def pack(self, theta: Any) -> Array:
        """θ as the user writes it, [d] or [H, d], in stored form."""
        return self.basis.pack(array_module(theta).atleast_2d(theta))

    def unpack(self, theta: Array, lost: Array | None = None) -> Array:
        """A stored θ in the user's order and units: [d] if stages share it, else [H, d]."""
        stages = self.basis.unpack(theta, lost)
        return stages[0] if self.shared else stages

    def standard_errors(self, precision: Array) -> Array:
        """Of θ in the user's order and units, from the [b, b, G, T] precision of a stored θ."""
        root = matmul(inverse_cholesky(precision), transposed(self.basis.axes)[..., None])
        stages = self.basis.in_order(jnp.sqrt(total(root**2))).T
        return stages[0] if self.shared else stages
