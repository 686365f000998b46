"""The base class of every frozen dataclass in mnljax, and looking into pytrees."""

import inspect
from typing import Any

import jax
import numpy as np
from flax import struct

Scalar = float | jax.Array  # a number, which may be traced


class Node(struct.PyTreeNode):
    """A `flax.struct` dataclass whose class is part of its structure.

    JAX finds the structures of two dataclasses equal if their fields are alike, whatever their
    classes. `jit` then at times runs the program compiled for one on the other, with no error.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        cls.__annotations__ = inspect.get_annotations(cls) | {"_kind": type}
        tag = struct.field(pytree_node=False, default=cls, kw_only=True, repr=False)
        setattr(cls, "_kind", tag)  # noqa: B010 (type checkers should not see it as a field)
        super().__init_subclass__(**options)
        super(struct.PyTreeNode, cls).__init_subclass__()  # which flax skips, and generics need


class Inert:
    """The base of a static field that no traced code reads."""


def classes_in(tree: Any) -> tuple[type, ...]:
    """The class of every container in a pytree: a tag for one that is not made of `Node`s."""

    def walk(structure: Any) -> tuple[type, ...]:
        own = () if structure.node_data() is None else (structure.node_data()[0],)
        return sum(map(walk, structure.children()), own)

    return walk(jax.tree.structure(tree))


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) and jax.dtypes.issubdtype(
        leaf.dtype, jax.dtypes.prng_key
    )


def host_array(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def size_of(tree: Any) -> int:
    """The bytes of its arrays."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
