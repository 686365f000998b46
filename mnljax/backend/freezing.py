"""A user's function, traced once and then held as data."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.extend import core

from mnljax.backend import identity
from mnljax.backend.graph import Graph
from mnljax.backend.lane_rules import bind
from mnljax.pytree import Node, is_key


class _Code(str):
    """A digest, so that functions that compute the same are equal, and share their programs."""

    program: core.ClosedJaxpr


class Frozen(Node):
    """The arrays that it closed over are its leaves. Later edits to its code do not reach it."""

    arrays: list[Array]
    code: _Code = struct.field(pytree_node=False)

    def __call__(self, *arguments: Any) -> list[Array]:
        program, given = self.code.program, [*self.arrays, *arguments]
        # A sweep may have passed the arrays through float64.
        pairs = zip(given, program.in_avals, strict=True)
        return core.jaxpr_as_fun(program)(
            *(x if is_key(x) else x.astype(y.dtype) for x, y in pairs)
        )


def dependents(program: core.ClosedJaxpr, inputs: Iterable[int]) -> tuple[int, ...]:
    """The numbers of the outputs that may depend on the inputs with these numbers."""
    graph = Graph(program, final=False)
    reached = graph.reached_from(graph.inputs[number] for number in inputs)
    return tuple(number for number, x in enumerate(graph.outputs) if x in reached)


def frozen(program: core.ClosedJaxpr, outputs: Sequence[int], *arguments: Any) -> Frozen:
    """The part of a traced function that gives these outputs, for arguments of this form."""
    graph = Graph(program, final=False)
    wanted = [graph.outputs[number] for number in outputs]
    steps = graph.needed(wanted)
    read = {*wanted, *(x for step in steps for x in step.inputs)}
    held = {
        value: x
        for value, x in graph.constants.items()
        if value in read and (value.aval.shape or isinstance(x, jax.Array))
    }

    def evaluate(arrays: list[Array], *inputs: Any) -> list[Array]:
        values = graph.constants | dict(zip(graph.inputs, inputs, strict=True))
        for (value, given), x in zip(held.items(), arrays, strict=True):
            values[value] = jax.random.wrap_key_data(x, dtype=given.dtype) if is_key(given) else x
        for step in steps:
            found = bind(step.equation, *(values[x] for x in step.inputs))
            several = step.equation.primitive.multiple_results
            values.update(zip(step.outputs, found if several else [found], strict=True))
        return [values[x] for x in wanted]

    arrays = [jax.random.key_data(x) if is_key(x) else jnp.asarray(x) for x in held.values()]
    own = jax.make_jaxpr(jax.jit(evaluate))(arrays, *arguments)
    code = _Code(identity.of_program(own))
    code.program = own
    return Frozen(arrays, code)
