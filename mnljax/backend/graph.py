"""A traced function as one flat list of steps, in which nothing is computed twice."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

_CALLS = {"jit", "closed_call", "eval_jaxpr"}
# These matter to derivatives alone.
_CALLS_WITH_RULES = {"custom_jvp_call", "custom_vjp_call", "remat2"}
_MARKS = {"stop_gradient", "name"}

# Steps that only choose where each element of the result is read from.
VIEWS = frozenset({"broadcast_in_dim", "reshape", "rev", "slice", "split", "squeeze", "transpose"})


@dataclass(eq=False, slots=True)
class Value:
    aval: Any


@dataclass(eq=False, slots=True)
class Step:
    name: str
    equation: core.JaxprEqn
    inputs: list[Value]
    outputs: list[Value]


class Graph:
    """A `final` one will not be differentiated. Steps with the `dropped` names are identities."""

    def __init__(self, program: Any, final: bool, dropped: Iterable[str] = ()) -> None:
        self._inlined = _CALLS | _CALLS_WITH_RULES if final else _CALLS
        self._dropped = {*dropped, *(_MARKS if final else ())}
        self._met: dict[Any, Any] = {}
        self._transposes: dict[Value, Step] = {}
        self.steps: list[Step] = []
        self.constants: dict[Value, Any] = {}
        self.inputs = [Value(one.aval) for one in program.jaxpr.invars]
        self.outputs = self._read(program, self.inputs)
        self.steps = self.needed(self.outputs, effects=True)

    def needed(
        self, wanted: Iterable[Value], given: Container[Value] = (), effects: bool = False
    ) -> list[Step]:
        """The steps that lead from the `given` values to the `wanted`, and those with `effects`."""
        live, steps = set(wanted), []
        for step in reversed(self.steps):
            missing = any(x in live and x not in given for x in step.outputs)
            if missing or (effects and step.equation.effects):
                steps.append(step)
                live.update(step.inputs)
        return steps[::-1]

    def reached_from(self, sources: Iterable[Value], barred: str = "") -> set[Value]:
        """These values, and all that may depend on them other than through a `barred` step."""
        reached = set(sources)
        for step in (step for step in self.steps if step.name != barred):
            if step.equation.effects or not reached.isdisjoint(step.inputs):
                reached.update(step.outputs)
        return reached

    def invariants(self, fixed: int) -> list[Value]:
        """The work that a loop can do beforehand, if its first `fixed` inputs never change.

        Views stay in the loop, where they are free, and so do constants, where XLA folds them.
        """
        steady = self.reached_from(self.inputs[:fixed]) - self.reached_from(self.inputs[fixed:])
        work = {x for step in self.steps if step.name not in VIEWS for x in step.outputs} & steady
        inside = self.needed(self.outputs, work, effects=True)
        read = [*(x for step in inside for x in step.inputs), *self.outputs]
        return [x for x in dict.fromkeys(read) if x in work]

    def _read(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = program.jaxpr
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, program.consts, strict=True):
            values[variable] = self._constant(id(constant), variable.aval, constant)

        def value(atom: Any) -> Value:
            if not isinstance(atom, core.Literal):
                return values[atom]
            return self._constant(np.asarray(atom.val).tobytes(), atom.aval, atom.val)

        for equation in jaxpr.eqns:
            outputs = self._add(equation, list(map(value, equation.invars)))
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(value, jaxpr.outvars))

    def _constant(self, content: Any, aval: Any, constant: Any) -> Value:
        value = self._met.setdefault((content, aval), Value(aval))
        self.constants[value] = constant
        return value

    def _add(self, equation: core.JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if name in self._dropped:
            return inputs
        if name in self._inlined:
            return self._read(params.get("jaxpr", params.get("call_jaxpr")), inputs)
        if name == "unstack":  # as slices, so that each has its own readers
            slices = jax.make_jaxpr(partial(_slices, axis=params["axis"]))
            return self._read(slices(abstract(inputs[0].aval)), inputs)
        if name == "slice" and inputs[0] in self._transposes:
            return self._sliced_first(equation, self._transposes[inputs[0]])
        key = object() if equation.effects else (equation.primitive, *inputs, *params.items())
        if key not in self._met:
            self._met[key] = [Value(one.aval) for one in equation.outvars]
            self.steps.append(Step(name, equation, inputs, self._met[key]))
            if name == "transpose":
                self._transposes[self._met[key][0]] = self.steps[-1]
        return self._met[key]

    def _sliced_first(self, equation: Any, transpose: Step) -> list[Value]:
        """Or XLA would store the whole transposed array, if several slices are taken of it."""
        back, result = (
            np.argsort(transpose.equation.params["permutation"]),
            equation.outvars[0].aval,
        )

        def unpermuted(entries: Any) -> Any:
            return entries and tuple(entries[axis] for axis in back)

        part = equation.replace(
            params=jax.tree.map(
                unpermuted, equation.params, is_leaf=lambda x: isinstance(x, tuple)
            ),
            outvars=[core.Var(jax.core.ShapedArray(unpermuted(result.shape), result.dtype))],
        )
        turned = transpose.equation.replace(outvars=equation.outvars)
        return self._add(turned, self._add(part, transpose.inputs))


def abstract(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _slices(x: Any, axis: int) -> list[Any]:
    return [jax.lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]
