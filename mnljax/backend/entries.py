"""Computing a small array entry by entry, where only its entries are read.

XLA's GPU compiler sends an array through memory as soon as several slices are taken of it. With
the slices moved up to the inputs, a whole formula is elementwise, and becomes one kernel.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import jax
from jax import lax
from jax.extend import core

from mnljax.backend.graph import Graph, Step, Value, abstract
from mnljax.backend.lane_rules import ELEMENTWISE, bind

_LONGEST_AXIS, _MOST_PARTS = 16, 64  # beyond these, the program would grow more than it gains

# Some axes of an array, each with one position along it. The part keeps them, with length 1.
Part = frozenset[tuple[int, int]]
_WHOLE = Part()


def by_entries(graph: Graph) -> core.ClosedJaxpr:
    """The same function."""
    wanted = defaultdict[Value, set[Part]](set, {x: {_WHOLE} for x in graph.outputs})
    plans = []
    for step in reversed(graph.steps):
        parts = _coarsest(wanted[step.outputs[0]]) if len(step.outputs) == 1 else []
        sources = {part: _sources(step, part) for part in parts}
        if not 0 < len(sources) <= _MOST_PARTS or None in sources.values():
            sources = {_WHOLE: None}
        for found in sources.values():
            for value, part in found or ((x, _WHOLE) for x in step.inputs):
                wanted[value].add(part)
        plans.append((step, sources))

    def evaluate(*inputs: Any) -> list[Any]:
        given = graph.constants | dict(zip(graph.inputs, inputs, strict=True))
        arrays = defaultdict[Value, dict](dict, {value: {_WHOLE: x} for value, x in given.items()})
        for step, sources in reversed(plans):
            for part, found in sources.items():
                if found is None:
                    results = bind(step.equation, *(arrays[x][_WHOLE] for x in step.inputs))
                    several = step.equation.primitive.multiple_results
                    for value, x in zip(
                        step.outputs, results if several else [results], strict=True
                    ):
                        arrays[value][_WHOLE] = x
                else:
                    own = [_read(arrays[value], wanted) for value, wanted in found]
                    arrays[step.outputs[0]][part] = _computed(step, part, own)
        return [arrays[x][_WHOLE] for x in graph.outputs]

    return jax.make_jaxpr(evaluate)(*(abstract(x.aval) for x in graph.inputs))


def _coarsest(parts: set[Part]) -> list[Part]:
    """Without those that can be read from another."""
    return sorted((x for x in parts if not any(other < x for other in parts)), key=sorted)


def _read(computed: dict[Part, Any], part: Part) -> Any:
    if part not in computed:
        source = next(x for x in computed if x < part)
        array, rest = computed[source], dict(part - source)
        ends = [rest[axis] + 1 if axis in rest else n for axis, n in enumerate(array.shape)]
        computed[part] = lax.slice(array, [rest.get(axis, 0) for axis in range(len(ends))], ends)
    return computed[part]


def _sources(step: Step, part: Part) -> list[tuple[Value, Part]] | None:
    """The parts of a step's inputs that make this part of its result, if parts will do."""
    name, params, at = step.name, step.equation.params, dict(part)
    shape = step.outputs[0].aval.shape

    def of(value: Value, positions: dict[int, int]) -> tuple[Value, Part]:
        lengths = value.aval.shape
        return value, Part(
            (axis, i) for axis, i in positions.items() if lengths and lengths[axis] > 1
        )

    def through(axes: Sequence[int]) -> list[tuple[Value, Part]]:
        """For a step that makes axis i of its input the axis `axes[i]`."""
        return [of(step.inputs[0], {i: at[axis] for i, axis in enumerate(axes) if axis in at})]

    if name in ELEMENTWISE:
        return [of(x, at) for x in step.inputs]
    if name in ("broadcast_in_dim", "transpose"):
        order = params.get("permutation", ())
        return through(params.get("broadcast_dimensions") or list(map(order.index, sorted(order))))
    if name in ("reshape", "squeeze") and (name == "squeeze" or params["dimensions"] is None):
        before, after = step.inputs[0].aval.shape, iter(i for i, n in enumerate(shape) if n != 1)
        if [n for n in before if n != 1] == [n for n in shape if n != 1]:
            return through([-1 if n == 1 else next(after) for n in before])
    if name == "slice" and set(params["strides"] or ()) <= {1}:
        before, starts = step.inputs[0].aval.shape, params["start_indices"]
        at |= {i: 0 for i, n in enumerate(shape) if n == 1 and before[i] <= _LONGEST_AXIS}
        if all(i in at or n == before[i] for i, n in enumerate(shape)):
            return [of(step.inputs[0], {axis: starts[axis] + i for axis, i in at.items()})]
    if name == "concatenate":
        if (axis := params["dimension"]) not in at:
            return [of(x, at) for x in step.inputs]
        ends = accumulate(x.aval.shape[axis] for x in step.inputs)
        value, end = next(
            pair for pair in zip(step.inputs, ends, strict=True) if pair[1] > at[axis]
        )
        return [of(value, at | {axis: at[axis] - end + value.aval.shape[axis]})]
    if name == "stack":
        axis = params["axis"]
        inner = {own - (own > axis): i for own, i in at.items() if own != axis}
        return [of(x, inner) for x in ([step.inputs[at[axis]]] if axis in at else step.inputs)]
    return None


def _computed(step: Step, part: Part, inputs: list[Any]) -> Any:
    at = dict(part)
    shape = tuple(1 if axis in at else n for axis, n in enumerate(step.outputs[0].aval.shape))
    if step.name == "broadcast_in_dim":
        return bind(step.equation, *inputs, shape=shape)
    if step.name in ELEMENTWISE or step.name == "transpose" or len(inputs) > 1:
        return bind(step.equation, *inputs)
    return lax.reshape(inputs[0], shape)
