"""Where a CPU's program needs fences: at values that XLA would otherwise compute many times."""

import math
from collections import defaultdict

from mnljax.backend.graph import VIEWS, Graph, Step, Value
from mnljax.backend.lane_rules import ELEMENTWISE

# Tuned: storing a value is worth this many repeated operations on it.
_WORTH_STORING = 12
_LONG = 1000
_COSTLY = {"div", "erf_inv", "exp", "expm1", "log", "log1p", "logistic", "pow", "rsqrt", "sqrt"}
_SCALAR = {"log1p"}  # a loop that has one of these is not vectorised
_FUSED = (ELEMENTWISE | VIEWS | {"concatenate", "stack"}) - {"fence"}


def worth_storing(graph: Graph) -> set[Value]:
    """XLA fuses a value into each loop that reads it, and so repeats all that leads up to it."""
    stored, cost = _before_broadcasts(graph.steps)
    loops = defaultdict[Value, set[Value]](set, {x: {x} for x in graph.outputs})
    for step in reversed(graph.steps):
        reading = set[Value]().union(*(loops[x] for x in step.outputs))
        stored.update(x for x in step.outputs if cost[x] * (len(reading) - 1) >= _WORTH_STORING)
        if step.name not in _FUSED or not stored.isdisjoint(step.outputs):
            reading = set(step.outputs[:1])
        for x in step.inputs:
            loops[x] |= reading
    return stored


def _before_broadcasts(steps: list[Step]) -> tuple[set[Value], dict[Value, int]]:
    """The values whose elements are each read often, and the operations that make each other."""
    stored, cost = set[Value](), defaultdict[Value, int](int)
    viewed: dict[Value, Value] = {}
    for step in steps:
        sources = [viewed.get(x, x) for x in step.inputs]
        if step.name not in _FUSED:
            stored.update(x for x in _reordered(step) if cost[viewed.get(x, x)])
            continue
        for x, source in zip(step.inputs, sources, strict=True):
            repeats = _size(step.outputs[0]) // _size(x) - 1 + (step.name in _SCALAR)
            if cost[source] * repeats >= _WORTH_STORING or (cost[source] and _is_long_exp(step)):
                stored.add(source)
                cost[source] = 0
        if step.name in VIEWS:
            viewed.update(dict.fromkeys(step.outputs, sources[0]))
        else:
            own = _WORTH_STORING // 2 if step.name in _COSTLY else 1
            cost.update(dict.fromkeys(step.outputs, own + sum(cost[x] for x in set(sources))))
    return stored, cost


def _reordered(step: Step) -> list[Value]:
    """The inputs that a step reads out of order. A formula fused there is not vectorised."""
    if step.name == "gather" and _size(step.outputs[0]) > _size(step.inputs[0]):
        return step.inputs[:1]
    return [x for x in step.inputs if step.name == "dot_general" and _size(x) > _LONG]


def _is_long_exp(step: Step) -> bool:
    """In a loop of its own, with nothing broadcast, that is twice as fast."""
    return step.name == "exp" and _size(step.outputs[0]) > _LONG


def _size(value: Value) -> int:
    return max(math.prod(value.aval.shape), 1)
