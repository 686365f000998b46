"""Checks on users' input. Each error names the argument, the index and the fix.

Values are checked on the host. Traced values have none yet, so only their shapes are checked.
"""

import difflib
import math
import numbers
import re
from collections.abc import Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mnljax import memory

# The relative error that float32 input may carry, in a sum of probabilities or in a norm.
ROUNDING = 1e-5
MOST_STAGES = 10**6


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def array_module(*values: Any) -> Any:
    """NumPy, to work on the host in float64, or `jax.numpy` if a value is traced."""
    return jnp if is_traced(*values) else np


def count(name: str, value: Any, least: int = 1, most: int = 2**63 - 1) -> int:
    """A whole number, also when written as 1e4."""
    if is_traced(value):
        raise ValueError(f"{name} sets a shape, so it cannot be traced; pass a Python integer")
    scalar = value.item() if getattr(value, "shape", None) == () else value
    real = isinstance(scalar, numbers.Real) and not isinstance(scalar, bool)
    if not (real and least <= scalar < math.inf and scalar % 1 == 0):
        bare = ", without quotes" * isinstance(value, str)
        raise ValueError(f"{name} is {value!r}; pass a whole number of at least {least}{bare}")
    if scalar > most:
        raise ValueError(f"{name} is {value!r}; pass at most {most:,}")
    return int(scalar)


def horizon(value: Any, least: int = 1) -> int:
    return count("horizon", value, least, MOST_STAGES)


def number(name: str, value: Any, *, zero: bool = False, below: float = np.inf) -> Any:
    """A positive real as a Python float, so that 1 and 1.0 share a compiled program."""
    scalar = real_array(name, value)
    if scalar.ndim:
        raise ValueError(f"{name} has shape {scalar.shape}; pass one number")
    if is_traced(scalar):
        return scalar
    if not (0 < scalar < below or (zero and scalar == 0)):
        allowed = "of at least 0" if zero else "above 0"
        limit = "" if below == np.inf else f" and below {below:g}"
        raise ValueError(f"{name} is {scalar}; pass a finite number {allowed}{limit}")
    return float(scalar)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} is {value!r}; pass true or false, without quotes")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        nearest = difflib.get_close_matches(str(value), options, n=1)
        hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
        raise ValueError(f"{name} is {value!r}{hint}; pass one of {', '.join(map(repr, options))}")
    return value


def bare(name: object) -> str:
    """UCRL-MNL+, RiverSwim and ucrl_mnl_plus are all names as people write them."""
    return re.sub(r"[\W_]", "", str(name).replace("+", "plus")).casefold()


def unknown(what: str, name: object, known: Iterable[object]) -> str:
    """A message that gives the nearest valid spelling, or all if none is near."""
    by_bare = {bare(option): option for option in known}
    nearest = difflib.get_close_matches(bare(name), by_bare, n=1)
    if nearest:
        return f"unknown {what} {name!r}; did you mean {by_bare[nearest[0]]!r}?"
    choices = ", ".join(map(str, by_bare.values()))
    return f"unknown {what} {name!r}; the choices are {choices or 'none'}"


def real_array(name: str, value: Any, *, masked: float | None = None) -> Any:
    """A float64 NumPy array, or a JAX array if the value is traced.

    Sparse matrices are read as their dense values. The masked entries of a masked array stand for
    `masked`, and are refused without it. Both kinds may come in lists. Booleans in an array are
    0 and 1, but one on its own is refused.
    """
    if _is_boolean(value) and not np.ndim(value):
        raise ValueError(f"{name} is a boolean; pass a number")
    value = _densified(name, value)
    hidden = None
    try:
        if any(issubclass(kind, np.ma.MaskedArray) for kind in _kinds(value)):
            hidden = np.asarray(jax.tree.map(_mask, value))
            value = jax.tree.map(lambda x: x.filled(0) if np.ma.isMA(x) else x, value)
        if is_traced(value):
            array: Any = jnp.asarray(value, float)
        else:
            array = np.asarray(value).astype(float, casting="same_kind")
    except TypeError, ValueError:
        raise ValueError(f"{name} must hold real numbers, in rows of equal length") from None
    if hidden is None:
        return array
    if masked is None:
        require(name, ~hidden, hidden, "is masked; give it a number, as with .filled(...)")
        return array
    return array_module(array).where(hidden, masked, array)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)


def _kinds(value: Any) -> set[type]:
    return set(map(type, jax.tree.leaves(value)))


def _mask(part: Any) -> np.ndarray:
    return np.broadcast_to(np.ma.getmask(part), np.shape(part))


def _densified(name: str, value: Any) -> Any:
    """With SciPy's sparse matrices made dense. They are known by a method, to save the import."""
    # MDP toolboxes keep one sparse matrix for each action in an array of objects.
    boxed = type(value) is np.ndarray and value.dtype == object
    parts = value.tolist() if boxed else value
    if not any(hasattr(kind, "toarray") for kind in _kinds(parts)):
        return value
    size = sum(math.prod(np.shape(part)) for part in jax.tree.leaves(parts))
    fix = "list each pair's few outcomes with from_arrays instead"
    memory.require(f"{name}, made dense,", 3 * 8 * size, fix)  # the parts, stacked, then cast
    return jax.tree.map(lambda x: x.toarray() if hasattr(x, "toarray") else x, parts)


def require(name: str, valid: Any, values: Any, fix: str) -> None:
    """Raise for the first index at which `valid` is false, showing `values` there."""
    if is_traced(valid, values) or np.all(valid):
        return
    index = tuple(np.argwhere(~np.asarray(valid))[0])
    place = f"[{', '.join(map(str, index))}]" if index else ""
    raise ValueError(f"{name}{place} {fix.format(np.asarray(values)[index])}")


def require_finite(name: str, values: Any) -> None:
    """Finite also after conversion to the precision in use."""
    dtype = jnp.result_type(float)
    fix = f"is {{}}; replace it with a number that is finite in {dtype}"
    require(name, abs(values) <= float(jnp.finfo(dtype).max), values, fix)


def require_distributions(name: str, rows: Any) -> None:
    """Probability distributions along the last axis."""
    require(name, rows >= 0, rows, "is {}; replace it with a probability between 0 and 1")
    sums = rows.sum(-1)
    require(name, abs(sums - 1) <= ROUNDING, sums, "sums to {:.7g}; rescale it to sum to 1")


def random_key(key: Any) -> jax.Array:
    """One typed key, also from the raw form that `jax.random.PRNGKey` gives."""
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(key)
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not typed or key.ndim:
        raise ValueError("key must be one random key, such as jax.random.key(0)")
    return key


def shaped(name: str, value: Any, shape: tuple[int, ...], axes: str = "") -> Any:
    """A finite array of exactly this shape."""
    array = real_array(name, value)
    if array.shape != shape:
        wanted = f"[{axes}] = {shape}" if axes else f"one of shape {shape}"
        raise ValueError(f"{name} has shape {array.shape}; pass {wanted}")
    require_finite(name, array)
    return array


def definite(name: str, value: Any, size: int, *, semi: bool = False) -> Any:
    """A symmetric positive definite matrix, or semidefinite if `semi`. A number c stands for c·I.

    The test is on the matrix scaled to a unit diagonal, so the coordinates' units do not matter.
    """
    matrix = real_array(name, value)
    matrix = shaped(name, matrix * np.eye(size) if matrix.ndim == 0 else matrix, (size, size))
    if is_traced(matrix):
        return (matrix + matrix.T) / 2
    roots = np.sqrt(abs(np.diag(matrix)))
    units = np.outer(roots, roots)
    fix = "is {:g}, unlike the entry across the diagonal; pass a symmetric matrix"
    require(name, abs(matrix - matrix.T) <= ROUNDING * units, matrix, fix)
    matrix = (matrix + matrix.T) / 2
    least = np.linalg.eigvalsh(matrix / np.where(units > 0, units, 1))[0]
    floor = -ROUNDING if semi else 8 * jnp.finfo(jnp.result_type(float)).eps
    if least < floor or matrix[units == 0].any():
        raise ValueError(
            f"{name} is not positive {'semi' * semi}definite: its eigenvalues run from "
            "{:.3g} to {:.3g}".format(*np.linalg.eigvalsh(matrix)[[0, -1]])
        )
    return matrix - min(least, 0) * np.diag(np.diag(matrix))  # undo what rounding made negative


def staged(name: str, value: Any, axes: str, shape: tuple[int, ...], horizon: int) -> Any:
    """An array of `shape`, with or without a leading axis of stages."""
    array = real_array(name, value)
    if array.shape not in (shape, (horizon, *shape)):
        raise ValueError(
            f"{name} has shape {array.shape}; pass [{axes}] = {shape}, "
            f"or [H, {axes}] = {(horizon, *shape)} for horizon={horizon}"
        )
    return array


def indices(name: str, value: Any, stop: int) -> Any:
    """Whole numbers from 0 up to `stop`, which is left out."""
    if any(map(_is_boolean, jax.tree.leaves(value))):
        raise ValueError(f"{name} has a boolean; use whole numbers from 0 to {stop - 1}")
    if is_traced(value):
        return jnp.asarray(value, int)
    array = real_array(name, value)
    valid = (array >= 0) & (array < stop) & (array == np.floor(array))
    require(name, valid, array, f"is {{:g}}; use a whole number from 0 to {stop - 1}")
    return array.astype(int)
