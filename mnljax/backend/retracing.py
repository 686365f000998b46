"""Tracing code as it is now. JAX has two caches that would hide an edit in a running process."""

import gc
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np

# JAX never drops a generation's traces, which take some megabytes for each kind of agent.
MOST_GENERATIONS = 100

_generation, _generations = jax.make_user_context(0), count(1)


def new_generation() -> Callable[[], AbstractContextManager]:
    """Makes contexts that share their traces with each other, and with nothing earlier.

    JAX otherwise reuses a function's trace after a global or a helper that it reads has changed.
    """
    number = next(_generations)
    if number % MOST_GENERATIONS == 0:
        jax.clear_caches()
    return partial(_generation, number)


def refresh_arrays() -> None:
    """Bring JAX's float32 copies of NumPy arrays up to date, where those were changed in place.

    It keeps each copy for as long as any trace holds it, under a weak reference to the array.
    """
    referents = (one() for one in gc.get_objects() if type(one) is weakref.ref)
    for array in [x for x in referents if type(x) is np.ndarray and x.dtype.kind in "iufc"]:
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            traced: Any = jax.make_jaxpr(lambda array=array: array)()
            copy = traced.consts[0] if traced.consts else traced.jaxpr.outvars[0].val
            if isinstance(copy, np.ndarray):
                np.copyto(np.asarray(copy), array, casting="unsafe")
