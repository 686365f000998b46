"""Digests of what is computed, which are the same in every process and blind to names."""

import hashlib
import uuid
from collections.abc import Iterator, Mapping, MutableMapping
from enum import Enum
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend import core

from mnljax.pytree import Inert, host_array

# The start of a digest that no other will ever equal.
UNKNOWABLE = "unknowable-"

_RUN_UNSEEN_CODE = {"pure_callback", "io_callback", "buffer_callback", "ffi_call"}
# Names, and rules for transformations that can no longer be applied.
_IDLE_PARAMETERS = {"name", "out_trees", "policy"}
_READ_BEFORE: MutableMapping[core.Jaxpr, str] = WeakKeyDictionary()


def digest(*parts: Any) -> str:
    """Of values that `repr` shows in full."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def of_values(tree: Any) -> str:
    """Of a pytree's leaves, bit for bit."""
    return digest(*map(_array, jax.tree.leaves(tree)))


def of_program(program: core.ClosedJaxpr, built_in: bool = False) -> str:
    """Of a traced function's operations and constants, and of what decides how they compile.

    The parts of a `built_in` one are read only once, since nothing changes their arrays in place.
    """
    reader = _Reader(_READ_BEFORE if built_in else {})
    found = digest(reader.value(program), jax.__version__, jax.threefry_partitionable.value)
    return UNKNOWABLE + uuid.uuid4().hex if reader.met_unseen_code else found


def is_built_in(tree: Any) -> bool:
    """Whether tracing this pytree can run no code but mnljax's."""

    def own(value: Any) -> bool:
        if isinstance(value, tuple | list):
            return own(type(value)) and all(map(own, value))
        if isinstance(value, str) and value.startswith(UNKNOWABLE):
            return False
        module = getattr(value, "__module__", type(value).__module__)
        return str(module).partition(".")[0] in ("mnljax", "builtins") and (
            isinstance(value, type | int | float | str | Inert | None)
        )

    def nodes(structure: Any) -> Iterator[Any]:
        yield structure.node_data()
        for child in structure.children():
            yield from nodes(child)

    return all(map(own, nodes(jax.tree.structure(tree))))


def _array(value: Any) -> tuple[Any, ...]:
    array = host_array(value)
    return array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).hexdigest()


class _Reader:
    """JAX's own printing will not do: it has names and addresses, and abridges arrays."""

    def __init__(self, read: MutableMapping[core.Jaxpr, str]) -> None:
        self.met_unseen_code, self._read = False, read

    def value(self, value: Any) -> Any:
        match value:
            case None | int() | float() | str() | Enum() | np.dtype():
                return value
            case core.Literal():
                return _array(value.val)
            case core.ClosedJaxpr():
                return self._jaxpr(value.jaxpr), list(map(_array, value.consts))
            case core.Jaxpr():
                return self._jaxpr(value)
            case np.ndarray() | np.generic() | jax.Array():
                return _array(value)
            case tuple() | list():
                return list(map(self.value, value))
            case Mapping():
                return [(name, self.value(value[name])) for name in sorted(value)]
        # A function here is a rule of differentiation or batching, beside the operations it is for.
        is_rule = callable(value) or hasattr(value, "call_wrapped")
        return None if is_rule and not isinstance(value, type) else repr(value)

    def _jaxpr(self, jaxpr: core.Jaxpr) -> str:
        if jaxpr in self._read:
            return self._read[jaxpr]
        numbers: dict[Any, int] = {}

        def defined(variables: Any) -> list[Any]:
            numbers.update((one, n) for n, one in enumerate(variables, len(numbers)))
            return [(one.aval.shape, one.aval.dtype) for one in variables]

        def used(atoms: Any) -> list[Any]:
            return [self.value(x) if isinstance(x, core.Literal) else numbers[x] for x in atoms]

        steps: list[Any] = [defined([*jaxpr.constvars, *jaxpr.invars])]
        for step in jaxpr.eqns:
            name = step.primitive.name
            # A callback that returns nothing, as for logging, changes no result.
            self.met_unseen_code |= name in _RUN_UNSEEN_CODE and bool(step.outvars)
            given = {key: x for key, x in step.params.items() if key not in _IDLE_PARAMETERS}
            steps.append((name, self.value(given), used(step.invars), defined(step.outvars)))
        return self._read.setdefault(jaxpr, digest(steps, used(jaxpr.outvars)))
