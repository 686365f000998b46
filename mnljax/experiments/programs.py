"""A sweep's programs. Each is traced once, and the trace that is hashed is the one that runs."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from mnljax.experiments import identity, labels, retracing, tiles
from mnljax.experiments.experiment import Experiment
from mnljax.experiments.layout import Form
from mnljax.precision import rounded_from_float64

Options = tuple[tuple[str, Any], ...]  # for the compiler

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

    @cached_property
    def _structure(self) -> Any:
        return jax.tree.structure(self.returns)

    @cached_property
    def _compiled(self) -> "_Compiled":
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

    @property
    def digest(self) -> str:
        if any(one.digest.startswith(identity.UNKNOWABLE) for one in self):
            return identity.UNKNOWABLE + identity.digest(*(one.digest for one in self))
        recorded = sorted(self.advance.returns[1])
        return identity.digest(*((one.digest, one.options) for one in self), recorded)


class Programs:
    """The experiment's code as it is now.

    Unless `fresh` is set, earlier traces may serve where nothing but mnljax's code can run.
    """

    def __init__(self, experiment: Experiment, fresh: bool) -> None:
        self.experiment, fresh = experiment, fresh or not experiment.is_built_in
        self._context = retracing.new_generation() if fresh else nullcontext
        if not experiment.is_built_in:
            retracing.refresh_arrays()
        self._traced: dict[Any, Any] = {}

    def of_tile(self, row: int, position: int, form: Form) -> TilePrograms:
        experiment = self.experiment
        place = experiment.kinds[row], experiment.shapes[position], form
        if place in self._traced:
            return self._traced[place]
        copies, lanes = 1 if form.shared else form.width, np.zeros(form.width, np.uint32)
        env = jax.tree.map(lambda leaf: _abstract(leaf, copies), experiment.envs[position])
        leaves, structure = jax.tree.flatten(experiment.settings[row])
        widths = (form.width if number in form.varying else 1 for number in range(len(leaves)))
        agent = jax.tree.unflatten(structure, map(_abstract, leaves, widths))
        prepare = self._in_float64((place[1], copies), tiles.prepare, _prepare, env)
        begin = self._trace(tiles.begin, experiment.key, lanes, lanes, prepare.returns, agent)
        keys, state = begin.returns
        arguments = experiment.asked, keys, prepare.returns, agent, state, 0, 0
        options = tiles.options(alone=form.width == 1)
        advance = self._trace(tiles.advance, *arguments, static=(0,), options=options)
        for name in advance.returns[1]:
            labels.require_name("the diagnostic", name)
        return self._traced.setdefault(place, TilePrograms(prepare, begin, advance))

    def of_facts(self, position: int) -> Program:
        env, shape = self.experiment.envs[position], self.experiment.shapes[position]
        return self._in_float64(shape, tiles.facts, _facts, env)

    def of_constants(self, row: int, position: int) -> Program:
        experiment = self.experiment
        place = experiment.kinds[row], experiment.shapes[position], "constants"
        if place not in self._traced:
            arguments = experiment.settings[row], experiment.envs[position].model, 1
            self._traced[place] = self._trace(tiles.constants, *arguments)
            for name in self._traced[place].returns:
                labels.require_name("the constant", name)
        return self._traced[place]

    def _in_float64(self, place: Any, plain: Callable, rounded: Callable, env: Any) -> Program:
        if (plain, place) not in self._traced:
            with jax.enable_x64():
                function = plain if self.experiment.dtype == "float64" else rounded
                self._traced[plain, place] = self._trace(function, env)
        return self._traced[plain, place]

    def _trace(
        self, function: Callable, *arguments: Any, static: Any = (), options: Any = ()
    ) -> Program:
        with self._context():
            jaxpr, returns = jax.make_jaxpr(function, static, return_shape=True)(*arguments)
        options, x64 = tuple(dict(options).items()), jax.enable_x64.value
        return Program(identity.of_program(jaxpr), function.__name__, options, x64, jaxpr, returns)


def _abstract(leaf: Any, copies: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*np.shape(leaf), copies), jax.typeof(leaf).dtype)
