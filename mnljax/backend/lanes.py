"""Code for one run, or for one pair, applied to many along a last axis.

With that axis innermost, a CPU vectorises every formula across it, and a GPU's threads read
neighbouring addresses. The function is traced once, and each of its steps is bound again.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core
from jax.extend.random import threefry_prng_impl

from mnljax.backend.agreeing import at_least
from mnljax.backend.entries import by_entries
from mnljax.backend.fences import computed_once
from mnljax.backend.fusion import worth_storing
from mnljax.backend.graph import Graph, Step, Value, abstract
from mnljax.backend.lane_rules import RULES, Lanes, bind, by_vmap
from mnljax.backend.loops import scan_in_place
from mnljax.backend.target import Target, target, targeting

# Each turn of a GPU's loop costs launches and copies, so a loop up to this size is written out.
_MOST_UNROLLED_TURNS, _MOST_UNROLLED_STEPS = 16, 2000

_HASHES: dict[str, Callable] = {
    "random_bits": lambda own, key: threefry_prng_impl.random_bits(
        key, own["bit_width"], own["shape"]
    ),
    "random_split": lambda own, key: threefry_prng_impl.split(key, own["shape"]),
    "random_fold_in": lambda _, key, data: threefry_prng_impl.fold_in(key, data),
}

Storing = dict[Value, Callable]  # for some values, what their readers get in their place


def over_last_axis(function: Callable) -> Callable:
    """Like `vmap` over the last axis of every leaf. A leaf of length 1 there is shared by all."""
    return partial(_lifted, function, None)


def side_by_side(function: Callable, gpu: bool) -> Callable:
    """`over_last_axis` for a whole program, in the form for its device. It has no derivative."""
    return partial(_lifted, function, gpu)


def streamlined(function: Callable) -> Callable:
    """The function with fences, and with loops that do just once what is the same in every turn.

    It is for a part that is called alone or differentiated. A whole run gets the same in one pass.
    """

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        own = partial(function, *arguments, **named)
        if target().whole:
            return own()
        with targeting(target()._replace(whole=True)):
            program, shapes = jax.make_jaxpr(lambda: own(), return_shape=True)()
        if program.effects:  # what follows one would be taken to vary
            return own()
        found = _Interpreter(1, fenced=True).call(program, [])
        return jax.tree.unflatten(jax.tree.structure(shapes), [x.array for x in found])

    return call


def _lifted(function: Callable, gpu: bool | None, *arguments: Any) -> Any:
    leaves, structure = jax.tree.flatten(arguments)
    width = max(leaf.shape[-1] for leaf in leaves)
    inputs = [
        Lanes(x, True) if x.shape[-1] > 1 else Lanes(lax.squeeze(x, [x.ndim - 1])) for x in leaves
    ]
    one = [abstract(jax.typeof(x.array).update(shape=x.shape)) for x in inputs]
    if gpu is None:
        chosen, interpreter = target(), _Interpreter(width)
    else:
        chosen = Target(gpu, width > 1, whole=True)
        interpreter = _Interpreter(width, True, gpu, not gpu)
    with targeting(chosen), jax.default_matmul_precision("highest"):
        program, shapes = jax.make_jaxpr(function, return_shape=True)(
            *jax.tree.unflatten(structure, one)
        )
    if _holds_refs(program):
        found = [Lanes(x, True) for x in by_vmap(core.jaxpr_as_fun(program), inputs, width)]
    else:
        found = interpreter.call(program, inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), [x.spread(width) for x in found])


def specialised(program: core.ClosedJaxpr, inputs: Sequence[Any], gpu: bool) -> list[Any]:
    """One run of a traced function, in the form for its device."""
    found = _Interpreter(1, True, gpu, not gpu).call(program, list(map(Lanes, inputs)))
    return [x.array for x in found]


@dataclass
class _Interpreter:
    width: int
    final: bool = False  # whether the result will be neither differentiated nor mapped again
    gpu: bool = False
    fenced: bool = False

    def call(self, program: Any, inputs: Sequence[Lanes]) -> list[Lanes]:
        return self._body(self._graph(program), [])(inputs)

    def _graph(self, program: Any) -> Graph:
        if self.gpu:
            program = by_entries(Graph(program, final=True, dropped=["fence"]))
        return Graph(program, self.final)

    def _body(self, graph: Graph, fixed: Sequence[Lanes]) -> Callable[..., list[Lanes]]:
        """The graph as a function of its other inputs. What needs only the `fixed` is done now."""
        stored = dict.fromkeys(worth_storing(graph) if self.fenced else (), computed_once)
        known = {value: Lanes(constant) for value, constant in graph.constants.items()}
        known.update(zip(graph.inputs, fixed, strict=False))
        early = graph.invariants(len(fixed))
        found = self._evaluate(graph.needed(early), dict(known), stored)
        known.update((value, found[value]) for value in early)
        steps = graph.needed(graph.outputs, known, effects=True)

        def body(rest: Sequence[Lanes], storing: Storing | None = None) -> list[Lanes]:
            given = known | dict(zip(graph.inputs[len(fixed) :], rest, strict=True))
            values = self._evaluate(steps, given, stored | (storing or {}))
            return [values[x] for x in graph.outputs]

        return body

    def _evaluate(self, steps: Iterable[Step], values: dict, stored: Storing) -> dict:
        for step in steps:
            found = self._step(step, [values[x] for x in step.inputs])
            for value, x in zip(step.outputs, found, strict=True):
                values[value] = Lanes(stored[value](x.array), x.varies) if value in stored else x
        return values

    def _step(self, step: Step, inputs: list[Lanes]) -> Sequence[Lanes]:
        equation, varies = step.equation, any(x.varies for x in inputs)
        if step.name == "scan":
            return self._scan(equation, inputs)
        if step.name == "while":
            return self._while(equation, inputs)
        if step.name == "cond" and self.final and not equation.params.get("branches_platforms"):
            return self._cond(equation, inputs)
        if step.name == "at_least" and varies:
            return [Lanes(at_least(inputs[0].array.max(axis=-1)))]
        if not varies:
            found = bind(equation, *(x.array for x in inputs))
        elif step.name in _HASHES and _is_one_threefry_key(inputs[0]):
            return self._hashed(equation, *inputs)
        else:
            found = RULES[step.name](equation, inputs, self.width) if step.name in RULES else None
            if found is None:
                found = by_vmap(partial(bind, equation), inputs, self.width)
        results = found if equation.primitive.multiple_results else [found]
        return [Lanes(x, varies) for x in results]

    def _hashed(self, equation: core.JaxprEqn, key: Lanes, *more: Lanes) -> list[Lanes]:
        """The generator's own steps, so that its words come out with the lanes last."""
        given = Lanes(computed_once(jax.random.key_data(key.array).T), key.varies), *more
        with equation.ctx.manager:
            hashed = jax.make_jaxpr(partial(_HASHES[equation.primitive.name], equation.params))
            program = hashed(*(jax.ShapeDtypeStruct(x.shape, jnp.uint32) for x in given))
        words = computed_once(self.call(program, given)[0].array)
        if equation.primitive.name != "random_bits":
            words = jax.random.wrap_key_data(words.swapaxes(-1, -2), impl="threefry2x32")
        return [Lanes(words, True)]

    def _arrays(self, values: Iterable[Lanes], varying: Iterable[bool]) -> list[Any]:
        pairs = zip(values, varying, strict=True)
        return [x.spread(self.width) if varies else x.array for x, varies in pairs]

    def _scan(self, equation: core.JaxprEqn, inputs: list[Lanes]) -> list[Lanes]:
        params, graph = equation.params, self._graph(equation.params["jaxpr"])
        # JAX's versions name these counts differently. What is scanned over has one more axis.
        carried = _same_rank(equation.outvars, graph.outputs)
        fixed = _same_rank(equation.invars, graph.inputs) - carried
        body, first = self._body(graph, inputs[:fixed]), inputs[fixed : fixed + carried]
        tables, length = inputs[fixed + carried :], params["length"]
        varying = _varying(graph, [x.varies for x in inputs], fixed, carried)
        if self.gpu and _unrolls(graph.steps, length):
            # Stored, or each turn's kernel would take in all that makes the whole table.
            rows, tables = {}, [x._replace(array=lax.optimization_barrier(x.array)) for x in tables]
            for i in sorted(range(length), reverse=params["reverse"]):
                slices = (x._replace(array=lax.index_in_dim(x.array, i, 0, False)) for x in tables)
                found = body([*first, *slices])
                first, rows[i] = found[:carried], self._arrays(found, varying)[carried:]
            columns = map(jnp.stack, zip(*(rows[i] for i in range(length)), strict=True))
            return [*first, *map(Lanes, columns, varying[carried:])]

        def turn(carry: list, slices: list, storing: Storing | None = None) -> tuple[list, list]:
            own = *map(Lanes, carry, varying), *map(Lanes, slices, (x.varies for x in tables))
            found = self._arrays(body(own, storing), varying)
            return found[:carried], found[carried:]

        start, scanned = self._arrays(first, varying[:carried]), [x.array for x in tables]
        if self.gpu and length:
            last, stacks = scan_in_place(turn, start, scanned, params, graph.outputs[carried:])
        else:
            last, stacks = lax.scan(
                turn, start, scanned, length, params["reverse"], params["unroll"]
            )
        return list(map(Lanes, [*last, *stacks], varying))

    def _while(self, equation: core.JaxprEqn, inputs: list[Lanes]) -> list[Lanes]:
        """Goes on while any lane does. A lane that has ended keeps its values."""
        params = equation.params
        test, graph = self._graph(params["cond_jaxpr"]), self._graph(params["body_jaxpr"])
        tested, fixed = params["cond_nconsts"], params["body_nconsts"]
        goes_on, body = (
            self._body(test, inputs[:tested]),
            self._body(graph, inputs[tested:][:fixed]),
        )
        first, flags = inputs[tested + fixed :], [x.varies for x in inputs]
        varying = _varying(graph, flags[tested:], fixed, len(first))
        (uneven,) = _varying(test, flags[:tested] + varying, 0, 0)
        varying = [True] * len(first) if uneven else varying

        def with_test(carry: list) -> tuple[Any, list]:
            return self._arrays(goes_on(list(map(Lanes, carry, varying))), [uneven])[0], carry

        def turn(state: tuple[Any, list]) -> tuple[Any, list]:
            going, old = state
            new = self._arrays(body(list(map(Lanes, old, varying))), varying)
            return with_test(_chosen(going, new, old) if uneven else new)

        start = self._arrays(first, varying)
        if uneven:
            last = lax.while_loop(lambda state: state[0].any(), turn, with_test(start))[1]
        else:  # in this form XLA can count the turns
            last = lax.while_loop(lambda x: with_test(x)[0], lambda x: turn((None, x))[1], start)
        return list(map(Lanes, last, varying))

    def _cond(self, equation: Any, inputs: list[Lanes]) -> list[Lanes]:
        """A branch that no lane takes is skipped. Under `vmap` all would be computed."""
        (index, *operands), varies = inputs, any(x.varies for x in inputs)
        graphs = list(map(self._graph, equation.params["branches"]))
        varying = [varies] * len(equation.outvars)

        def branch(graph: Graph) -> list[Any]:
            return self._arrays(self._body(graph, [])(operands), varying)

        def taken(graph: Graph, chosen: Any, others: list[Any]) -> list[Any]:
            return _chosen(chosen, branch(graph), others) if index.varies else branch(graph)

        idle = next((graph for graph in graphs if not graph.steps), None)
        shapes = (Lanes(jnp.zeros(x.aval.shape, x.aval.dtype)) for x in equation.outvars)
        found = branch(idle) if idle else self._arrays(shapes, varying)
        for number, graph in enumerate(graphs):
            if graph is not idle:
                chosen = jnp.asarray(index.array == number)
                found = lax.cond(chosen.any(), partial(taken, graph, chosen), lambda x: x, found)
        return list(map(Lanes, found, varying))


def _holds_refs(program: Any) -> bool:
    """Whether a mutable array varies shows only after it is made, so these are left to `vmap`."""
    jaxprs = [program.jaxpr]
    for jaxpr in jaxprs:
        jaxprs += core.subjaxprs(jaxpr) if jaxpr.effects else ()
    return any(step.primitive.name == "new_ref" for jaxpr in jaxprs for step in jaxpr.eqns)


def _unrolls(steps: Sequence[Step], turns: int) -> bool:
    small = 0 < turns <= _MOST_UNROLLED_TURNS and turns * len(steps) <= _MOST_UNROLLED_STEPS
    return small and not any(step.name in ("scan", "while", "cond") for step in steps)


def _is_one_threefry_key(key: Lanes) -> bool:
    return not key.shape and jax.random.key_impl(key.array) == "threefry2x32"


def _same_rank(outer: Sequence[Any], inner: Sequence[Value]) -> int:
    return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))


def _chosen(lanes: Any, new: list[Any], old: list[Any]) -> list[Any]:
    return [
        lax.select(jnp.broadcast_to(lanes, x.shape), x, y) for x, y in zip(new, old, strict=True)
    ]


def _varying(graph: Graph, inputs: list[bool], fixed: int, carried: int) -> list[bool]:
    """Which outputs of a loop's body vary in some turn. The first `carried` are inputs again."""
    while True:
        sources = (x for x, own in zip(graph.inputs, inputs, strict=True) if own)
        reached = graph.reached_from(sources, barred="at_least")
        outputs = [x in reached for x in graph.outputs]
        before = inputs[fixed : fixed + carried]
        after = [old or new for old, new in zip(before, outputs, strict=False)]
        if after == before:
            return after + outputs[carried:]
        inputs = inputs[:fixed] + after + inputs[fixed + carried :]
