"""States that mean the same after the model changes, and are refused where they cannot."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from mnljax.backend.matrices import matvec
from mnljax.models import LogitModel
from mnljax.models.basis import Basis
from mnljax.models.labels import Names, labels_of
from mnljax.pytree import Node, is_key
from mnljax.validation import ROUNDING, array_module


@jax.jit
def fingerprint(tree: object) -> Array:
    """32 bits that change with any number in a pytree."""
    leaves = (jax.random.key_data(x) if is_key(x) else x for x in jax.tree.leaves(tree))
    numbers = jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in leaves])
    bits = jax.lax.stop_gradient(numbers).view(jnp.uint32)
    odd = 2 * jnp.arange(len(bits), dtype=jnp.uint32) + 1
    return ((bits ^ (bits >> 16)) * odd).sum(dtype=jnp.uint32)


def same_signature(first: ArrayLike, second: ArrayLike) -> Array:
    xp = array_module(first, second)
    (old, size), (new, _) = xp.asarray(first), xp.asarray(second)
    return (abs(new - old) <= 10 * ROUNDING * size).all()


class Stamp(Node):
    """What a state needs to know of the model that it was last used with."""

    basis: Basis
    signature: Array
    digest: Array  # of all that a stored plan depends on, beside the features
    features: Names | None = struct.field(pytree_node=False, default=None)  # their names, if any

    @classmethod
    def of(cls, model: LogitModel) -> Stamp:
        digest = fingerprint(model.plan_inputs())
        return jax.lax.stop_gradient(
            cls(model.basis, model.signature, digest, labels_of(model).features)
        )

    def same_probabilities(self, model: LogitModel) -> Array:
        return same_signature(self.signature, model.signature)

    def same_basis(self, basis: Basis) -> Array:
        return jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, self.basis, basis))).all()


class Stamped(Node):
    """A state. Without a `stamp` it is in the terms of the model at hand, as inside a run."""

    stamp: Stamp | None = struct.field(default=None, kw_only=True, repr=False)

    # Counts tell of θ only beside the features that they were counted under.
    reads_counts: ClassVar[bool] = False

    def moved(self, change: Array, inverse: Array) -> Self:
        """In other coordinates, in which θ is `change` times what it was. Both are [b, b, G, 1]."""
        return self

    def as_one_block(self) -> Self:
        """For a model with dense features, if it can be."""
        return self

    def following(self, earlier: Self) -> Self:
        """At the end of a `replay` that began from `earlier`."""
        return self


class CountedEstimate(Stamped):
    theta: Array  # [b, G, T]
    counts: Array  # [U, T, N], integers

    reads_counts: ClassVar = True

    def moved(self, change: Array, inverse: Array) -> Self:
        return self.replace(theta=matvec(change, self.theta))


def after_replay[S](state: S, earlier: S) -> S:
    """`Stamped.following` for each part of a state."""
    return jax.tree.map(
        lambda new, old: new.following(old) if isinstance(new, Stamped) else new,
        state,
        earlier,
        is_leaf=lambda part: isinstance(part, Stamped),
    )
