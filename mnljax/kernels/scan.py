"""A scan over episodes whose gradient needs little memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

_MOST_SAVED_BYTES = 2**24

# Marks what the backward pass keeps instead of computing again.
kept = partial(checkpoint_name, name="kept")
_remat = partial(
    jax.checkpoint, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names("kept")
)


def lean_scan(step: Callable[[Any, Any], Any], state: Any, inputs: Any) -> tuple[Any, Any]:
    """`lax.scan`, of which reverse mode stores each state and recomputes the rest.

    If the states alone are large, it stores one for each of about √K blocks of steps. The blocks
    are equal, so a length with no divisor near its root saves less.
    """
    length = len(jax.tree.leaves(inputs)[0])
    size = sum(
        leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(lambda: state))
    )
    if length * size <= _MOST_SAVED_BYTES:
        return jax.lax.scan(_remat(step), state, inputs)
    blocks = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    inputs = jax.tree.map(lambda x: x.reshape(blocks, -1, *x.shape[1:]), inputs)
    state, outputs = jax.lax.scan(_remat(partial(jax.lax.scan, _remat(step))), state, inputs)
    return state, jax.tree.map(lambda x: x.reshape(length, *x.shape[2:]), outputs)
