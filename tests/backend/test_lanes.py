"""Code for one run gives the same along a last axis as it does in a Python loop."""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from mnljax.backend.lanes import over_last_axis, side_by_side, streamlined

WIDTH = 5


def shapes(x, y):
    padded = jnp.pad(x, ((1, 0), (0, 2)), constant_values=y[0, 0])
    joined = jnp.concatenate([x, y], axis=1), jnp.stack([x, y], axis=2), jnp.tile(x, (2, 1))
    return padded, joined, x.T[1:3, ::2], (x * y).T[2], x.reshape(2, -1)[::-1], jnp.split(x, 3)


def entries(x, y):
    rows = jnp.stack([x, y], 1) * jnp.concatenate([y[:, :1], x[:, 1:]], 1)[:, None]
    return sum(jnp.where(x > y, x, y).T[1]) + rows[2, 1, 3] + rows[0, 0], list(x + y[0])


def reductions(x, y):
    return (x + y).sum(0), x.max(), x.argmax(1), jnp.cumsum(y, 1), jnp.argsort(x * y, axis=0)


def products(x, y):
    tall = jnp.tile(x, (1, 10)) @ jnp.tile(y, (1, 10)).T
    batched = jnp.einsum("bi,bj,bk->bijk", x, y, x)
    return (
        x @ y.T,
        x[0] @ y[1],
        jnp.vdot(x, y),
        jnp.einsum("bij,bjk->bik", *batched[:2]),
        tall,
    )


def look_ups(x, y):
    row, columns = y[:, 0].argmax(), y.argmax(1)
    updated = x.at[row].set(y[0]), x.at[:, columns].add(y[:, :3]), x.at[np.array([0, 2])].max(y[:2])
    return x[row], x[:, columns], jnp.take_along_axis(x, columns[:, None], 1), x[row + 5], updated


def loops(x, y):
    def turn(carry, row):
        count, total, steady = carry
        return (count + 1, total * row + y[count], steady + 1), (total.sum(), jnp.sin(y).sum())

    scanned = lax.scan(turn, (0, jnp.ones(4), y[0]), x, reverse=True)
    uneven = lax.while_loop(
        lambda c: c[0] < 9 * y[0, 0] ** 2, lambda c: (c[0] + 1, c[1] / 2), (0, x)
    )
    return scanned, uneven, lax.fori_loop(0, 3, lambda i, own: own.at[i].mul(y[i]), x)


def long_loop(x, y):
    """It is not written out for a GPU. Its outputs repeat, pass through or never change."""

    def turn(total, number):
        total = total / 2 + y[0] * number
        return total, (total, total, number, x[1], total.max() * x[2, 0])

    return lax.scan(turn, x[0], jnp.arange(20.0), reverse=True)


def branches(x, y):
    chosen = lax.switch(y[:, 1].argmax(), [lambda: x, lambda: x * y, lambda: jnp.zeros((3, 4))])
    return chosen, lax.cond(y[0, 0] > 0, lambda: (x + 1, y), lambda: (x * 2, -y))


def library(x, y):
    matrix = x @ x.T + jnp.eye(3)
    return jnp.linalg.solve(matrix, y), jax.nn.relu(x), jax.checkpoint(jnp.arctan2)(x, y)


def arguments(varying):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(3, 4, WIDTH if own else 1)).astype("float32") for own in varying]


def one_by_one(function, *arrays):
    found = [function(*(x[..., lane % x.shape[-1]] for x in arrays)) for lane in range(WIDTH)]
    return jax.tree.map(lambda *lanes: np.stack(lanes, -1), *found)


FUNCTIONS = shapes, entries, reductions, products, look_ups, loops, long_loop, branches, library
FORMS = {
    "differentiable": over_last_axis,
    "cpu": partial(side_by_side, gpu=False),
    "gpu": partial(side_by_side, gpu=True),
}


@pytest.mark.parametrize(("function", "form"), list(product(FUNCTIONS, FORMS)))
def test_every_lane_is_the_function_of_its_own_arguments(function, form):
    cases = [arguments(varying) for varying in [(True, True), (True, False), (False, True)]]
    found = jax.jit(lambda cases: [FORMS[form](function)(*case) for case in cases])(cases)
    with jax.default_matmul_precision("highest"):
        expected = [one_by_one(jax.jit(function), *case) for case in cases]
    jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-5, strict=True), found, expected)


@pytest.mark.parametrize("partitionable", [True, False])
def test_draws_are_those_of_jax_bit_for_bit(partitionable):
    def draw(key):
        first, second = jax.random.split(jax.random.fold_in(key, 7))
        return jax.random.bits(first, (3,)), jax.random.bits(second, (20, 31))

    keys = jax.random.split(jax.random.key(0), WIDTH)
    with jax.threefry_partitionable(partitionable):
        found, expected = jax.jit(side_by_side(draw, gpu=False))(keys), one_by_one(draw, keys)
    jax.tree.map(assert_array_equal, found, expected)


def test_a_map_keeps_custom_derivatives():
    steep = jax.custom_jvp(jnp.sin)
    steep.defjvp(lambda primals, tangents: (jnp.sin(*primals), 3 * tangents[0]))
    slopes = jax.grad(lambda x: over_last_axis(lambda x: steep(x) + lax.stop_gradient(x))(x).sum())
    assert_array_equal(slopes(jnp.arange(4.0)), 3)


def counted(calls, x):
    def note(x):
        calls.append(1)
        return x

    return jax.pure_callback(note, x, x, vmap_method="broadcast_all")


@pytest.mark.parametrize(("due", "calls"), [([0, 0, 0], 0), ([0, 1, 1], 1)])
def test_a_branch_that_no_run_takes_is_skipped(due, calls):
    seen = []

    def run(due, x):
        return lax.cond(due > 0, lambda: counted(seen, x) + 1, lambda: x)

    assert_array_equal(jax.jit(side_by_side(run, gpu=False))(jnp.array(due), jnp.zeros(3)), due)
    assert len(seen) == calls


def test_a_loop_does_once_what_is_the_same_in_every_turn():
    @streamlined
    def loop(x):
        return lax.scan(lambda total, y: (total + y * jnp.exp(x), None), 0.0, jnp.arange(4.0))[0]

    assert "exp" in [step.primitive.name for step in jax.make_jaxpr(loop)(1.0).eqns]
    assert_allclose(jax.value_and_grad(loop)(1.0), 6 * np.e, rtol=1e-6)


def test_a_log_in_a_nested_loop_changes_no_shape():
    seen = []

    def inner(_, x):
        jax.debug.callback(seen.append, x)
        return x + 1

    twice = streamlined(
        lambda x: lax.fori_loop(0, 2, lambda _, y: lax.fori_loop(0, 3, inner, y), x)
    )
    assert jax.jit(twice)(1.0).tolist() == 7
    jax.effects_barrier()
    assert len(seen) == 6


def test_a_run_may_hold_a_mutable_array():
    def run(x):
        total = jax.new_ref(jnp.zeros(()))
        total[...] += x
        return total[...]

    assert_array_equal(jax.jit(side_by_side(run, gpu=False))(jnp.arange(3.0)), [0, 1, 2])
