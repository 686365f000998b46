"""The public kernels under a user's `jit(vmap)`, beside the same formulas on `jnp.linalg`."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.reporting import best_seconds, print_table, seconds
from mnljax import kernels

SIZES = [(4, 8, 4096), (5, 16, 4096), (7, 24, 1024), (32, 64, 256)]  # U, d and the batch


def _centred(theta, features):
    p = jax.nn.softmax(features @ theta)
    return p, features - p @ features


def _hessian(theta, features):
    p, centred = _centred(theta, features)
    return (centred.T * p) @ centred


def _step(theta, hessian, features):
    """With no projection."""
    theta += jnp.linalg.solve(hessian + _hessian(theta, features), _centred(theta, features)[1][0])
    return theta, hessian + _hessian(theta, features)


def _bonus(theta, hessian, features):
    p = _centred(theta, features)[0]
    z = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(hessian), features.T, lower=True).T
    return p @ jnp.linalg.norm(z - p @ z, axis=1) + 2.5 * (z * z).sum(1).max()


PAIRS = {
    "log_probabilities": (
        lambda t, h, f: kernels.log_probabilities(t, f),
        lambda t, h, f: jax.nn.log_softmax(f @ t),
    ),
    "loss": (lambda t, h, f: kernels.loss(t, f, 0), lambda t, h, f: -jax.nn.log_softmax(f @ t)[0]),
    "gradient": (lambda t, h, f: kernels.gradient(t, f, 0), lambda t, h, f: -_centred(t, f)[1][0]),
    "hessian": (lambda t, h, f: kernels.hessian(t, f), lambda t, h, f: _hessian(t, f)),
    "project_to_ball": (lambda t, h, f: kernels.project_to_ball(t, h, 0.5), None),
    "omd_step": (partial(kernels.omd_step, outcome=0, step_size=1, bound=100), _step),
    "taylor_bonus": (partial(kernels.taylor_bonus, radius=1, horizon=1), _bonus),
}


def _cell(name: str, outcomes: int, dim: int, batch: int) -> str:
    shapes = (batch, dim), (batch, dim, dim), (batch, outcomes, dim)
    theta, root, features = (
        jax.random.normal(jax.random.key(i), x) / dim**0.5 for i, x in enumerate(shapes)
    )
    inputs = theta, root @ root.mT + jnp.eye(dim), features
    mapped = [jax.jit(jax.vmap(function)) for function in PAIRS[name] if function]
    jobs = {i: lambda f=f: jax.block_until_ready(f(*inputs)) for i, f in enumerate(mapped)}
    compiling = seconds(jobs[0])
    ours, *plain = (1e9 * took / batch for took in best_seconds(jobs, rounds=7).values())
    return f"{ours:,.0f}" + "".join(f" / {x:,.0f}" for x in plain) + f" ({compiling:.1f} s)"


def public_kernels() -> None:
    """Nanoseconds for one item, ours / plain, and our time to compile."""
    header = ["kernel", *(f"U = {outcomes}, d = {dim}" for outcomes, dim, _ in SIZES)]
    print_table(header, ([f"`{name}`", *(_cell(name, *size) for size in SIZES)] for name in PAIRS))
