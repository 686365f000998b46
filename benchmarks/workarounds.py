"""What each work-around for XLA's CPU compiler buys: python -m benchmarks.workarounds [WORD]

One tile plays with it and without it, in turns, on a problem where it should matter.
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import mnljax as mj
from benchmarks import workload
from benchmarks.against_baselines import MEDIUM, SMALL, environment
from benchmarks.replanning import bernstein
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.backend import axes, devices, fences, lane_rules, matrices
from mnljax.experiments import tiles
from mnljax.planning import backward
from mnljax.tiling import widest_tile


def _dense(*shape: int) -> Callable:
    return lambda: environment(workload.random_instance(0, *shape))


PROBLEMS = {
    "small": _dense(*SMALL),
    "medium": _dense(*MEDIUM),
    "d = 24": _dense(50, 4, 5, 24, 10),
    "U = 64": _dense(100, 4, 64, 8, 10),
    "river": mj.envs.blind_river,
    "grid": partial(mj.envs.sinusoidal, points=21, limit=3),
    "factored": partial(mj.envs.sysadmin, 4),
    "linear": mj.envs.laplacian,
}


def setting(name: str, value: object) -> list:
    return [mock.patch(f"mnljax.{name}", value)]


def everywhere(function: Callable, other: Callable) -> list:
    modules = [x for name, x in sys.modules.items() if name.startswith("mnljax.")]
    name = function.__name__
    return [mock.patch.object(x, name, other) for x in modules if vars(x).get(name) is function]


def unfenced(*modules: str) -> list:
    return [x for module in modules for x in setting(f"{module}.computed_once", lambda x: x)]


def _reduction(pairwise, whole, term, operands):
    return whole(term(*operands), axis=0)


def _plain_sum(shape, *factors):
    product = math.prod(factors)
    summed = tuple(axis for axis, n in enumerate(product.shape) if n > shape[axis])
    return product.sum(summed, keepdims=True)


def _by_autodiff(model, probabilities, solved, policy):
    rewards = jnp.where(policy > 0, model.rewards, 0)
    value = partial(backward.evaluate, model, outcome_payoffs=model.outcome_rewards)
    return jax.grad(value)(probabilities, rewards, policy)


def cases() -> Iterator[tuple[str, str, str, list]]:
    """The work-around, an agent, a problem, and the patches that turn it off."""
    fold, factor = axes._fold, matrices.inverse_cholesky

    def short_only(*given):
        return (_reduction if max(map(len, jax.tree.leaves(given[3]))) > 16 else fold)(*given)

    def rules_without(name: str) -> list:
        return [mock.patch.dict(lane_rules.RULES, {name: lambda *_: None})]

    yield "all fences", "ucrl_mnl_ol", "small", everywhere(fences.computed_once, lambda x: x)
    no_fusion = setting("backend.lanes.worth_storing", lambda graph: set())
    yield "automatic fences", "logit_ucb", "small", no_fusion
    for module, agent, problem in [
        ("backend.axes", "ucrl_mnl_ol", "river"),
        ("backend.matrices", "ucrl_mnl_ol", "small"),
        ("backend.loops", "ucrl_mnl_ol", "small"),
        ("kernels.likelihood", "ucrl_mnl_ol", "small"),
        ("kernels.bonus", "ucrl_mnl_ol", "U = 64"),
        ("kernels.linalg", "logit_ucb", "small"),
        ("kernels.counts", "ucrl_mnl", "small"),
        ("kernels.divergence", "exp_psrl", "small"),
        ("kernels.intervals", "certified_ucb", "small"),
        ("kernels.likelihood_set", "certified_ucb", "small"),
        ("kernels.ridge", "ucrl_vtr", "small"),
        ("solvers.ascent", "exp_ucrl", "linear"),
        ("solvers.hamiltonian", "exp_psrl", "small"),
        ("solvers.dirichlet", "psrl", "small"),
        ("solvers.gradient_set", "ucrl_mnl_ll", "river"),
    ]:
        yield f"fences in {module}", agent, problem, unfenced(module)
    yield "short sums term by term", "ucrl_mnl_ol", "small", everywhere(fold, _reduction)
    yield "long sums in eighths", "exp_psrl", "grid", everywhere(fold, short_only)
    yield "sum_to", "exp_psrl", "small", everywhere(axes.sum_to, _plain_sum)
    yield "fused products", "ucrl_mnl_ol", "small", setting("backend.matrices.MOST_FUSED_LOADS", 0)
    products = matrices.row_products
    whole = everywhere(products, lambda *x, triangular=False: products(*x))
    yield "triangular bands", "ucrl_mnl_ol", "d = 24", whole
    lapack = everywhere(factor, lambda x, minor=False: _by_library(x))
    yield "Cholesky by rows", "ucrl_mnl_ol", "small", lapack
    yield (
        "Cholesky by halves",
        "ucrl_mnl_ol",
        "d = 24",
        setting("backend.matrices._by_halves", _by_library),
    )
    major = everywhere(factor, lambda x, minor=False: factor(x))
    yield "LAPACK for minor solves", "ucrl_mnl", "medium", major
    as_stored = setting("kernels.counts.Counts.arranged_for", lambda data, theta: (data, theta))
    yield "stages as a batch axis", "ucrl_mnl", "small", as_stored
    yield "stages as a batch axis", "exp_psrl", "medium", as_stored
    yield (
        "Hessians from pairs of outcomes",
        "ucrl_mnl",
        "small",
        setting("kernels.counts._MOST_PAIRED_OUTCOMES", 0),
    )
    yield (
        "wide sums as matrix products",
        "ucrl_mnl",
        "medium",
        setting("kernels.counts._WIDEST_SUMMED", 99),
    )
    transposed = setting("planning.criteria.sensitivity", _by_autodiff)
    for problem in "small", "grid", "factored":
        yield "the planner's gradient written out", "exp_ucrl", problem, transposed
    yield (
        "Threefry written out",
        "psrl",
        "small",
        setting("backend.lane_rules._FEWEST_FUSED_DRAWS", math.inf),
    )
    yield (
        "draws with the runs last",
        "psrl",
        "small",
        setting("backend.lanes._is_one_threefry_key", lambda key: False),
    )
    yield "products written out", "Bernstein", "small", rules_without("dot_general")
    hoisting = everywhere(backward.with_invariants_hoisted, lambda function: function())
    yield "the planner's invariants hoisted", "logit_ucb", "river", hoisting
    unsliced = setting("backend.graph.Graph._sliced_first", _sliced_last)
    yield "slices before transposes", "ucrl_mnl_ol", "d = 24", unsliced
    yield (
        "large loops in many kernels",
        "ucrl_mnl_ol",
        "medium",
        setting("backend.devices._LARGE_STAGE", math.inf),
    )


def _sliced_last(graph, equation, transpose):
    del graph._transposes[transpose.outputs[0]]
    return graph._add(equation, transpose.outputs)


def _by_library(matrix):
    stack = jnp.moveaxis(matrix.reshape(len(matrix), len(matrix), -1), -1, 0)
    return jnp.moveaxis(matrices._by_library(stack), 0, -1).reshape(matrix.shape)


def tile(name: str, problem: str, patches: list) -> tuple[Callable[[int], object], float]:
    """A function that plays some episodes after the 20th, and the seconds that it took to make."""
    env, agent = (
        PROBLEMS[problem](),
        (bernstein if name == "Bernstein" else getattr(mj.agents, name))(),
    )
    width = 1 if name == "ucrl_mnl_ll" else devices.even_width(128, widest_tile(env.model, agent))
    lanes, agents = np.arange(width, dtype=np.uint32), tiles.stacked([agent])
    dynamics = jax.tree.map(lambda x: x[..., None], mj.envs.dynamics_of(env))
    keys, state = jax.jit(tiles.begin)(jax.random.key(0), 0 * lanes, lanes, dynamics, agents)
    jax.clear_caches()
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        started, options = time.perf_counter(), devices.sweep_options(width * env.model.stage_size)
        lowered = jax.jit(partial(tiles.advance, (), False)).lower(
            keys, dynamics, agents, state, 0, 0
        )
        play, took = (
            partial(lowered.compile(options), keys, dynamics, agents),
            time.perf_counter() - started,
        )
    state = play(state, 0, 20)[0]
    return lambda count: jax.block_until_ready(play(state, 20, count)), took


@cache
def _as_it_is(agent: str, problem: str) -> tuple[Callable[[int], object], float]:
    return tile(agent, problem, [])


def row(name: str, agent: str, problem: str, patches: list) -> list[object]:
    (own, compiling), (plain, plain_compiling) = (
        _as_it_is(agent, problem),
        tile(agent, problem, patches),
    )
    count = int(np.clip(0.2 / seconds(partial(plain, 4)), 1, 512))
    times = best_seconds({"with": partial(own, count), "without": partial(plain, count)}, rounds=9)
    return [
        name,
        f"`{agent}`, {problem}",
        times["without"] / times["with"],
        plain_compiling / compiling,
    ]


if __name__ == "__main__":
    print_setup()
    chosen = (
        case for case in cases() if not sys.argv[1:] or any(x in case[0] for x in sys.argv[1:])
    )
    header = "work-around", "case", "time without it", "compile time without it"
    print_table(header, (row(*case) for case in chosen))
