"""What each work-around for XLA's CPU compiler buys: python -m benchmarks.workarounds [WORD ...]

One tile plays with it and without it, in turns, on a problem where it should matter.
"""

import math
import sys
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
from mnljax.backend.target import Target
from mnljax.experiments import tiles
from mnljax.experiments.catalogue import AGENTS
from mnljax.planning import backward
from mnljax.tiling import widest_tile


def _dense(*shape: int) -> Callable:
    return lambda: environment(workload.random_instance(0, *shape))


PROBLEMS = {
    "small": _dense(*SMALL),
    "medium": _dense(*MEDIUM),
    "d = 24": _dense(50, 4, 5, 24, 10),
    "grid": partial(mj.envs.sinusoidal, points=21, limit=3),
    "factored": partial(mj.envs.sysadmin, 4),
    "linear": mj.envs.laplacian,
}


def everywhere(function: Callable, other: Callable) -> list:
    modules = [x for name, x in sys.modules.items() if name.startswith("mnljax.")]
    name = function.__name__
    return [mock.patch.object(x, name, other) for x in modules if vars(x).get(name) is function]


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


def cases() -> Iterator[tuple[str, str, list]]:
    """The work-around, an agent on a problem, and the patches that turn it off."""
    fold, products = axes._fold, matrices.row_products

    def short_only(*given):
        return (_reduction if max(map(len, jax.tree.leaves(given[3]))) > 16 else fold)(*given)

    def off(name: str, value: object) -> list:
        return [mock.patch(f"mnljax.{name}", value)]

    def unfenced(module: str) -> list:
        return off(f"{module}.computed_once", lambda x: x)

    small, medium, wide = (f"ucrl_mnl_ol, {size}" for size in ("small", "medium", "d = 24"))
    yield "all fences", small, everywhere(fences.computed_once, lambda x: x)
    yield "automatic fences", "logit_ucb, small", off("backend.lanes.worth_storing", lambda _: ())
    yield "a fence before log1p", "exp_psrl, small", off("backend.fusion._SCALAR", ())
    yield "fences in sums and look-ups", "exp_psrl, grid", unfenced("backend.axes")
    yield "fences in matrix products", "exp_ucrl, linear", unfenced("backend.matrices")
    yield "a fence on each stage's tables", small, unfenced("backend.loops")
    yield "fences on the bonuses", "orrl_mnl, medium", unfenced("kernels.bonus")
    yield "a fence on transposed features", "exp_ucrl, medium", unfenced("kernels.counts")
    yield "tables indexed in place", "ucbvi, medium", off("backend.loops.target", Target)
    yield "short sums term by term", small, everywhere(fold, _reduction)
    yield "long sums in eighths", "exp_psrl, grid", everywhere(fold, short_only)
    yield "sums over several axes", "exp_ucrl, factored", everywhere(axes.sum_to, _plain_sum)
    yield "whitening in one loop", small, off("backend.matrices.MOST_FUSED_LOADS", 0)
    yield "triangular bands", wide, everywhere(products, lambda *x, triangular=0: products(*x))
    yield "Cholesky by rows", small, off("backend.matrices._by_rows", _by_library)
    yield "Cholesky by halves", wide, off("backend.matrices._by_halves", _by_library)
    as_stored = off("kernels.counts.Counts.arranged_for", lambda data, theta: (data, theta))
    yield "stages as a batch axis", "exp_psrl, medium", as_stored
    unpaired = off("kernels.counts._MOST_PAIRED_OUTCOMES", 0)
    yield "Hessians from pairs of outcomes", "ucrl_mnl, small", unpaired
    narrow = off("kernels.counts._WIDEST_SUMMED", 99)
    yield "wide sums as matrix products", "ucrl_mnl, medium", narrow
    automatic = off("planning.criteria.sensitivity", _by_autodiff)
    yield "the planner's gradient written out", "exp_ucrl, factored", automatic
    rolled = off("backend.lane_rules._FEWEST_FUSED_DRAWS", math.inf)
    yield "Threefry written out", "psrl, small", rolled
    mapped = off("backend.lanes._is_one_threefry_key", lambda key: False)
    yield "draws with the runs last", "psrl, small", mapped
    library = [mock.patch.dict(lane_rules.RULES, dot_general=lambda *_: None)]
    yield "a user's products written out", "Bernstein, small", library
    yield "slices before transposes", wide, off("backend.graph.Graph._sliced_first", _sliced_last)
    # Either of these two makes up for the lack of the other.
    neither = off("backend.devices._LARGE_STAGE", math.inf)
    neither += off("backend.fusion._is_long_exp", lambda _: False)
    yield "large loops in many kernels, and exp alone", medium, neither


def _sliced_last(graph, equation, transpose):
    del graph._transposes[transpose.outputs[0]]
    return graph._add(equation, transpose.outputs)


def _by_library(matrix):
    stack = jnp.moveaxis(matrix.reshape(len(matrix), len(matrix), -1), -1, 0)
    return jnp.moveaxis(matrices._by_library(stack), 0, -1).reshape(matrix.shape)


def tile(case: str, patches: list) -> Callable[[int], object]:
    """A function that plays some episodes after the fifth."""
    name, problem = case.split(", ")
    env, agent = PROBLEMS[problem](), (AGENTS | {"Bernstein": bernstein})[name]()
    width = devices.even_width(128, widest_tile(env.model, agent))
    lanes, agents = np.arange(width, dtype=np.uint32), tiles.stacked([agent])
    dynamics = jax.tree.map(lambda x: x[..., None], mj.envs.dynamics_of(env))
    keys, state = jax.jit(tiles.begin)(jax.random.key(0), 0 * lanes, lanes, dynamics, agents)
    jax.clear_caches()
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        options = devices.sweep_options(width * env.model.stage_size)
        advance = jax.jit(partial(tiles.advance, (), False), compiler_options=options)
        play = partial(
            advance.lower(keys, dynamics, agents, state, 0, 0).compile(), keys, dynamics, agents
        )
    state = play(state, 0, 5)[0]
    return lambda count: jax.block_until_ready(play(state, 5, count))


@cache
def _as_it_is(case: str) -> Callable[[int], object]:
    return tile(case, [])


def row(name: str, case: str, patches: list) -> list[object]:
    own, plain = _as_it_is(case), tile(case, patches)
    count = int(np.clip(0.2 / seconds(partial(plain, 2)), 1, 512))
    times = best_seconds({"with": partial(own, count), "without": partial(plain, count)}, rounds=7)
    return [name, case, times["without"] / times["with"]]


if __name__ == "__main__":
    print_setup()
    chosen = (
        case for case in cases() if not sys.argv[1:] or any(x in case[0] for x in sys.argv[1:])
    )
    header = "work-around", "case", "time without it"
    print_table(header, (row(*case) for case in chosen))
