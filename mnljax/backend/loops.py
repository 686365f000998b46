"""Loops over episodes and over stages."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from mnljax.backend.agreeing import at_least
from mnljax.backend.axes import choose
from mnljax.backend.fences import computed_once
from mnljax.backend.target import target
from mnljax.pytree import size_of

_MOST_SAVED_BYTES = 2**24
_LONGEST_WAIT = 64  # steps, which cost about as much as a small plan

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
    if length * size_of(jax.eval_shape(lambda: state)) <= _MOST_SAVED_BYTES:
        return jax.lax.scan(_remat(step), state, inputs)
    blocks = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    inputs = jax.tree.map(lambda x: x.reshape(blocks, -1, *x.shape[1:]), inputs)
    state, outputs = jax.lax.scan(_remat(partial(jax.lax.scan, _remat(step))), state, inputs)
    return state, jax.tree.map(lambda x: x.reshape(length, *x.shape[2:]), outputs)


def repeated(
    step: Callable[[Any, Any], Any], state: Any, first: Any, count: Any, room: int
) -> tuple[Any, Any]:
    """`lean_scan` over `room` numbers from the `first`, or over only a traced `count` of them.

    Then one program serves every count, but it has no reverse derivative.
    """
    if count is None:
        return lean_scan(step, state, first + jnp.arange(room))
    once = jax.jit(step)

    def turn(index: Any, carry: Any) -> Any:
        state, output = once(carry[0], first + index)
        put = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return state, jax.tree.map(put, carry[1], output)

    return jax.lax.fori_loop(0, count, turn, (state, _empty_record(once, state, first, room)))


def repeated_with_pauses(
    step: Callable[[Any, Any], Any],
    is_paused: Callable[[Any], Any],
    resume: Callable[[Any, Any], Any],
    state: Any,
    first: Any,
    count: Any,
    room: int,
) -> tuple[Any, Any]:
    """`repeated`, where a costly `resume(state, number)` must come before a paused state's step.

    Each run of a tile keeps its own clock. One that is paused waits a while, so that one call of
    `resume` serves many.
    """
    once, count = jax.jit(step), room if count is None else count

    def goes_on(carry: Any) -> Any:
        return (carry[0] < count) & ~is_paused(carry[1])

    def turn(carry: Any) -> Any:
        (done, state, record, waited), active = carry, goes_on(carry)
        new, output = once(state, first + done)
        place = jnp.where(active, done, room)
        record = jax.tree.map(lambda table, x: table.at[place].set(x, mode="drop"), record, output)
        state = choose(active, new, state) if target().wide else new
        return done + active, state, record, waited + at_least(~active & (done < count))

    def stretch(carry: Any) -> Any:
        done, state, record = carry
        due = (done < count) & is_paused(state)
        state = jax.lax.cond(due, resume, lambda state, _: state, state, first + done)
        carry = done, state, record, jnp.int32(0)
        return jax.lax.while_loop(
            lambda x: at_least(goes_on(x)) & (x[3] < _LONGEST_WAIT), turn, carry
        )[:3]

    start = jnp.int32(0), state, _empty_record(once, state, first, room)
    return jax.lax.while_loop(lambda x: at_least(x[0] < count), stretch, start)[1:]


def _empty_record(step: Callable, state: Any, first: Any, room: int) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(room, x.dtype), jax.eval_shape(step, state, first)[1])


def scan_tables(
    step: Callable, carry: Any, tables: Any, length: int, reverse: bool, sparse: bool
) -> tuple[Any, Any]:
    """`lax.scan` over the last axis but one of each table. One of length 1 serves every turn.

    A `sparse` step only looks up a few entries, so its tables are not copied out.
    """
    leaves, structure = jax.tree.flatten(tables)
    fixed = [leaf[..., 0, :] if leaf.shape[-2] == 1 else None for leaf in leaves]
    varying = [leaf if own is None else None for leaf, own in zip(leaves, fixed, strict=True)]

    def turn(carry: Any, slices: list[Any]) -> Any:
        slices = slices if sparse else jax.tree.map(computed_once, slices)
        filled = (own if x is None else x for own, x in zip(fixed, slices, strict=True))
        return step(carry, jax.tree.unflatten(structure, filled))

    def indexed(carry: Any, index: Any) -> Any:
        at = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return turn(carry, jax.tree.map(lambda x: at(x, index, x.ndim - 2), varying))

    # That saves transposing the tables, but its reverse derivative would fill one in every turn.
    if target().wide and not target().gpu:
        return jax.lax.scan(indexed, carry, np.arange(length, dtype=np.int32), reverse=reverse)
    stacks = jax.tree.map(lambda x: jnp.moveaxis(x, -2, 0), varying)
    return jax.lax.scan(turn, carry, stacks, length, reverse)


def scan_in_place(
    turn: Callable, start: list, scanned: list, params: Any, outputs: Sequence[Hashable]
) -> tuple[list, list]:
    """`lax.scan`, whose outputs are read back from their stacks, which saves copying them there.

    `turn(carry, slices, storing)` must pass each of its `outputs` through that entry of `storing`.
    """

    def outer(state: tuple[list, list], inputs: tuple[Any, list]) -> tuple[Any, None]:
        (carry, stacks), (index, slices), written = state, inputs, {}

        def put(number: int, row: Any) -> Any:
            if row.shape != stacks[number].shape[1:]:  # it has no lanes yet
                return row
            stack = jax.lax.dynamic_update_index_in_dim(stacks[number], row, index, 0)
            written[number] = jax.lax.optimization_barrier(stack)
            return jax.lax.dynamic_index_in_dim(written[number], index, keepdims=False)

        carry, rows = turn(carry, slices, {x: partial(put, n) for n, x in enumerate(outputs)})
        for number in set(range(len(rows))) - written.keys():
            put(number, rows[number])
        return (carry, [written[number] for number in range(len(rows))]), None

    length, rows = params["length"], jax.eval_shape(turn, start, [x[0] for x in scanned])[1]
    empty, numbers = (
        [jnp.zeros((length, *x.shape), x.dtype) for x in rows],
        jnp.arange(length, dtype="uint32"),
    )
    return jax.lax.scan(outer, (start, empty), (numbers, scanned), length, params["reverse"])[0]


def sum_of_first(count: Any, term: Callable, *tables: Any) -> Any:
    """Σ term(x[i], y[i], ...) over a traced count of rows. It has no reverse derivative.

    Later rows may be read too, so their terms must be 0.
    """
    once = jax.jit(term)

    def of_row(index: Any) -> Any:
        at = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        return once(*jax.tree.map(lambda x: computed_once(at(x, index)), tables))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_row, 0))
    return jax.lax.fori_loop(
        0, at_least(count), lambda i, x: jax.tree.map(jnp.add, x, of_row(i)), zeros
    )
