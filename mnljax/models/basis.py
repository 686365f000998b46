"""The coordinates in which a model stores its features and θ."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.backend.matrices import matmul, transposed
from mnljax.precision import in_two_parts, on_device, on_host
from mnljax.pytree import Node
from mnljax.validation import array_module


class Basis(Node):
    """Within each block, the user's θ is V·(lengths·stored θ) for an orthogonal V.

    The axes are the features' principal axes, scaled so that the stored features vary about equally
    along each. float32 then copes with any units and correlations, and the user's ‖θ‖ is still a
    weighted sum of squares.
    """

    coordinates: Array  # [b, G], the user's index of each row of V; d marks padding
    rotation: Array  # [b, b, G], V
    rotation_lost: Array  # what rounding V left out, which correlated features would magnify
    lengths: Array  # [b, G], powers of two
    live: Array  # [b, G], false along axes in which no pair's outcomes differ
    naming: Array  # 0, or a digest of the support whose order numbers a tabular model's θ
    dim: int = struct.field(pytree_node=False)

    @property
    def axes(self) -> Array:
        """[b, b, G], a column for each stored coordinate, in the user's coordinates."""
        return (self.rotation + self.rotation_lost) * self.lengths

    @property
    def duals(self) -> Array:
        """[b, b, G], the transposed inverse of `axes`. It maps stored features to the user's."""
        return (self.rotation + self.rotation_lost) / self.lengths

    def pack(self, theta: Any) -> Array:
        """From the user's [T, d] to [b, G, T]."""
        return on_device(_packed(self, theta))

    def pack_exactly(self, theta: Any) -> tuple[Array, Array]:
        """`pack`, and what its rounding left out."""
        return on_device(in_two_parts(_packed(self, theta)))

    def unpack(self, theta: Array, lost: Array | None = None) -> Array:
        """From [b, G, T] to the user's [T, d]."""
        return on_device(_unpacked(self, theta, lost))

    def in_order(self, blocks: Any) -> Any:
        """[b, G, ...] values of the coordinates, as [d, ...] in the user's order."""
        places = self.coordinates.ravel().argsort()[: self.dim]
        return blocks.reshape(-1, *blocks.shape[2:])[places]

    def dense(self, blocks: Array) -> Array:
        """A [b, b, G] block-diagonal matrix as [d, d], placed as the user's coordinates are."""
        padded = jnp.zeros((self.dim + 1, self.dim + 1), blocks.dtype)
        return padded.at[self.coordinates[:, None], self.coordinates].set(blocks)[:-1, :-1]

    def as_one_block(self) -> Self:
        return self.replace(
            coordinates=jnp.arange(self.dim, dtype=jnp.int32)[:, None],
            rotation=self.dense(self.rotation)[..., None],
            rotation_lost=self.dense(self.rotation_lost)[..., None],
            lengths=self.in_order(self.lengths)[:, None],
            live=self.in_order(self.live)[:, None],
        )

    def change_from(self, other: Basis) -> Array:
        """[b, b, G], the matrix that takes a θ stored in `other` to this basis, block by block."""
        return matmul(transposed(self.duals), other.axes)


@on_host
def _packed(basis: Basis, theta: Any) -> Any:
    given = array_module(theta).pad(theta.T, ((0, 1), (0, 0)))[basis.coordinates]

    def stored(blocks: Any) -> Any:
        return (basis.duals[..., None] * blocks[:, None]).sum(axis=0)

    # V is orthogonal only to rounding, which features such as year² would magnify.
    first = stored(given)
    return first + stored(given - (basis.axes[..., None] * first).sum(axis=1))


@on_host
def _unpacked(basis: Basis, theta: Any, lost: Any) -> Any:
    theta = theta if lost is None else theta + lost
    return basis.in_order((basis.axes[..., None] * theta).sum(axis=1)).T
