"""Work that is done once, and so can afford float64 even where runs are in float32."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax.validation import is_traced


def _cast(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype) if np.result_type(x).kind == "f" else x, tree)


def rounded_from_float64(function: Callable) -> Callable:
    """A function of float32 arrays that works in float64. Call it under `jax.enable_x64()`."""

    @wraps(function)
    def rounded(*arguments: Any) -> Any:
        return _cast(function(*_cast(arguments, jnp.float64)), jnp.float32)

    return rounded


def in_float64(function: Callable) -> Callable:
    """`jit(function)`, computed in float64 unless an argument is traced, and then rounded."""
    as_given, rounded = jax.jit(function), jax.jit(rounded_from_float64(function))

    @wraps(function)
    def compute(*arguments: Any) -> Any:
        if is_traced(arguments) or jnp.result_type(float) == jnp.float64:
            return as_given(*arguments)
        with jax.core.eval_context(), jax.enable_x64():
            return rounded(*arguments)

    return compute


def host_float64(tree: Any) -> Any:
    """Its leaves as NumPy arrays, with those of floats in float64."""
    return _cast(jax.tree.map(np.asarray, tree), np.float64)


def on_host(function: Callable) -> Callable:
    """A function written for `array_module`: NumPy in float64, or compiled if it is traced."""
    compiled = jax.jit(function)

    @wraps(function)
    def compute(*arguments: Any) -> Any:
        if is_traced(arguments):
            with jax.default_matmul_precision("highest"):
                return compiled(*arguments)
        return function(*host_float64(arguments))

    return compute


def on_device(tree: Any) -> Any:
    """Its NumPy leaves as JAX arrays, in the precision in use. Indices take 32 bits."""

    def stored(leaf: Any) -> Any:
        if is_traced(leaf):
            return leaf
        array = np.asarray(leaf)
        dtype: Any = {"f": jnp.result_type(float), "b": bool}.get(array.dtype.kind, np.int32)
        return jax.device_put(array.astype(dtype, order="C"))

    with jax.core.eval_context():
        return jax.tree.map(stored, tree)


def in_two_parts(value: Any) -> tuple[Any, Any]:
    """The value rounded to the precision in use, and what that leaves out, rounded too."""
    dtype = jnp.result_type(float)
    rounded = value.astype(dtype).astype(value.dtype)
    return rounded, (value - rounded).astype(dtype).astype(value.dtype)


def constant(value: Any) -> Any:
    """`stop_gradient`, which leaves NumPy arrays on the host."""
    return jax.lax.stop_gradient(value) if is_traced(value) else value
