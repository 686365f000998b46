"""A sweep's programs. Each is traced once, and the trace that is hashed is the one that runs."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from mnljax.backend import identity, retracing
from mnljax.backend.devices import SET_UP_OPTIONS, sweep_options
from mnljax.experiments import labels, tiles
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Form
from mnljax.kernels.rows import stores
from mnljax.precision import rounded_from_float64

Options = tuple[tuple[str, Any], ...]  # for the compiler

_SET_UP: Options = tuple(SET_UP_OPTIONS.items())
_LOOKING_UP = threading.Lock()
_prepare = rounded_from_float64(tiles.prepare)
_facts = rounded_from_float64(tiles.facts)


@dataclass(frozen=True)
class Program:
    """A traced function of pytrees. Those that compute the same share one compilation."""

    digest: str
    name: str
    options: Options
    x64: bool
    jaxpr: core.ClosedJaxpr = field(compare=False)
    returns: Any = field(compare=False)  # shapes and dtypes

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(self.x64):
            leaves = self._compiled.function(*jax.tree.leaves(arguments))
        return self._structure.unflatten(leaves)

    def first_call(self, *arguments: Any) -> Any:
        """Threads that met it together would each compile it."""
        with self._compiled.first_call:
            return self(*arguments)

    def device_bytes(self, *arguments: Any) -> int:
        """What a call needs beside its results, by the compiler's own account."""
        with self._compiled.first_call, jax.enable_x64(self.x64):
            compiled = self._compiled.function.lower(*jax.tree.leaves(arguments)).compile()
        account: Any = compiled.memory_analysis()
        return account.argument_size_in_bytes + account.temp_size_in_bytes

    @cached_property
    def _structure(self) -> Any:
        return jax.tree.structure(self.returns)

    @cached_property
    def _compiled(self) -> _Compiled:
        if self.jaxpr.effects:  # each calls back its own functions
            compiled = _Compiled(self.name, self.options)
        else:
            with _LOOKING_UP:  # threads that missed the cache together would each get their own
                compiled = _compiled(self.digest, self.name, self.options, self.x64)
        compiled.jaxpr = self.jaxpr  # an earlier one's arrays may have been changed in place
        return compiled


class _Compiled:
    jaxpr: core.ClosedJaxpr

    def __init__(self, name: str, options: Options) -> None:
        def evaluate(*leaves: Any) -> Any:
            return core.jaxpr_as_fun(self.jaxpr)(*leaves)

        evaluate.__name__ = name
        self.function = jax.jit(evaluate, compiler_options=dict(options))
        self.first_call = threading.Lock()


@lru_cache(maxsize=256)
def _compiled(digest: str, name: str, options: Options, x64: bool) -> _Compiled:
    return _Compiled(name, options)


class TilePrograms(NamedTuple):
    prepare: Program
    begin: Program
    advance: Program
    digest: str  # the same for any length of run


def _digest(*programs: Program) -> str:
    if any(one.digest.startswith(identity.UNKNOWABLE) for one in programs):
        return identity.UNKNOWABLE + identity.digest(*(one.digest for one in programs))
    recorded = sorted(programs[-1].returns[1])
    return identity.digest(*((one.digest, one.options) for one in programs), recorded)


class Programs:
    """The experiment's code as it is now.

    Unless `fresh` is set, earlier traces may serve where nothing but mnljax's code can run.
    """

    def __init__(self, experiment: Experiment, fresh: bool) -> None:
        self.experiment, self._fresh = experiment, fresh
        self._traced: dict[Any, Any] = {}
        self._refresh_arrays = cache(retracing.refresh_arrays)
        # One for each kind of agent, since JAX takes static fields of 1 and 1.0 for the same.
        self._generation = cache(lambda kind: retracing.new_generation())

    def of_tile(self, kind: int, shape: int, form: Form) -> TilePrograms:
        if (kind, shape, form) in self._traced:
            return self._traced[kind, shape, form]
        agent, env = self.experiment.of_kind[kind], self.experiment.of_shape[shape]
        stage_size = env.model.stage_size
        copies, lanes = 1 if form.shared else form.width, np.zeros(form.width, np.uint32)
        env = jax.tree.map(lambda leaf: _abstract(leaf, copies), env)
        prepare = self._in_float64((shape, copies), tiles.prepare, _prepare, env)

        leaves, structure = jax.tree.flatten(agent)
        widths = (form.width if number in form.varying else 1 for number in range(len(leaves)))
        agent = jax.tree.unflatten(structure, map(_abstract, leaves, widths))
        key, asked, dynamics = self.experiment.key, self.experiment.asked, prepare.returns
        inputs = key, lanes, lanes, dynamics, agent
        options = tuple(sweep_options(form.width * stage_size).items())

        def advance_from(begin: Program) -> Program:
            arguments = asked, form.gpu, begin.returns[0], dynamics, agent, begin.returns[1], 0, 0
            return self._trace(kind, tiles.advance, *arguments, static=(0, 1), options=options)

        advance = advance_from(begin := self._trace(kind, tiles.begin, *inputs))
        for name in advance.returns[1]:
            labels.require_name("the diagnostic", name)
        digest = _digest(prepare, begin, advance)
        if stores(begin.returns):  # their size changes no result
            room = 1 << (self.experiment.episodes - 1).bit_length()
            begin = self._trace(kind, tiles.begin_with_room, room, *inputs, static=(0,))
            advance = advance_from(begin)
        programs = TilePrograms(prepare, begin, advance, digest)
        return self._traced.setdefault((kind, shape, form), programs)

    def of_facts(self, shape: int) -> Program:
        return self._in_float64(shape, tiles.facts, _facts, self.experiment.of_shape[shape])

    def of_constants(self, kind: int, shape: int) -> Program:
        if (place := (tiles.constants, kind, shape)) not in self._traced:
            agent, env = self.experiment.of_kind[kind], self.experiment.of_shape[shape]
            self._traced[place] = self._trace(kind, tiles.constants, agent, env.model, 1)
            for name in self._traced[place].returns:
                labels.require_name("the constant", name)
        return self._traced[place]

    def _in_float64(self, place: Any, plain: Callable, rounded: Callable, env: Any) -> Program:
        if (plain, place) not in self._traced:
            function = plain if self.experiment.dtype == "float64" else rounded
            self._traced[plain, place] = self._trace(None, function, env, x64=True)
        return self._traced[plain, place]

    def _trace(
        self,
        kind: int | None,
        function: Callable,
        *arguments: Any,
        static: tuple[int, ...] = (),
        options: Options = _SET_UP,
        x64: bool = False,
    ) -> Program:
        built_in, x64 = identity.is_built_in(arguments), x64 or self.experiment.dtype == "float64"
        if not built_in:
            self._refresh_arrays()
        is_new = self._fresh or not built_in
        context = self._generation(None if built_in else kind) if is_new else nullcontext
        with context(), jax.enable_x64(x64):
            jaxpr, returns = jax.make_jaxpr(function, static, return_shape=True)(*arguments)
        digest = identity.of_program(jaxpr, built_in)
        return Program(digest, function.__name__, options, x64, jaxpr, returns)


def _abstract(leaf: Any, copies: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*np.shape(leaf), copies), jax.typeof(leaf).dtype)
