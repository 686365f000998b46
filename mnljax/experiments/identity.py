"""What makes two agents the same, also in two processes."""

import hashlib
import inspect
from collections.abc import Mapping, Set
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from mnljax.experiments.storage import host_array


def fingerprint(tree: Any) -> str:
    """A digest of its classes and fields. `repr` would not do: closures all print alike."""
    return hashlib.sha256(repr(_described(tree, ())).encode()).hexdigest()[:16]


def _described(value: Any, within: tuple[int, ...]) -> Any:
    if id(value) in within:
        return "itself"
    part = partial(_described, within=(*within, id(value)))
    match value:
        case int() if abs(value) > 2**53:
            return value
        case int() | float() | np.number() | np.ndarray() | jax.Array():
            array = host_array(value)
            content = array.astype(float) if array.dtype.kind in "biuf" else array
            return array.shape, hashlib.sha256(content.tobytes()).hexdigest()
        case Mapping():
            return sorted(repr(part(item)) for item in value.items())
        case Set():
            return sorted(repr(part(item)) for item in value)
        case list() | tuple():
            return part(type(value)), list(map(part, value))
        case ModuleType():
            return value.__name__
        case type():
            # A class made inside a function may close over that function's arguments.
            members = vars(value).items() if "<locals>" in value.__qualname__ else ()
            own = {name: x for name, x in members if not name.startswith("_") or name == "__call__"}
            return value.__module__, value.__qualname__, part(own)
        case FunctionType():
            closed = inspect.getclosurevars(value).nonlocals
            code = value.__code__, value.__defaults__, value.__kwdefaults__
            return value.__module__, value.__qualname__, part((*code, closed))
        case CodeType():
            return value.co_code, value.co_names, part(value.co_consts)
        case MethodType():
            return part((value.__self__, value.__func__))
        case partial():
            return part((value.func, value.args, value.keywords))
    if hasattr(value, "__wrapped__"):
        return part(value.__wrapped__)
    # Where the text holds an address, the object is at worst taken for a new one.
    return (
        (part(type(value)), part(vars(value))) if getattr(value, "__dict__", None) else repr(value)
    )
