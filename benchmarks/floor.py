"""The least time that an episode of UCRL-MNL-OL can take: its operations and its bytes."""

import time

import jax
import jax.numpy as jnp

from benchmarks.reporting import best_seconds

_EXP, _SQRT = 10, 4  # about how many multiply-adds each takes on a vector


def operations(states: int, actions: int, outcomes: int, dim: int, horizon: int) -> float:
    """Multiply-adds, or single additions and comparisons, using every symmetry."""
    triangle = dim * (dim + 1) / 2
    probability = dim + 4 + _EXP  # the logit, and its softmax
    bonus = triangle + 4 * dim + _SQRT + 2  # Wφ; its mean, centring and two norms; sum and maximum
    planning = states * actions * (outcomes * (probability + bonus + 1) + 4)
    evaluation = states * outcomes
    hessians = 2 * outcomes * (probability + 2 * dim + triangle)
    return horizon * (planning + evaluation + hessians + dim**3 / 2 + 2 * triangle)


def own_bytes(states: int, actions: int, outcomes: int, dim: int, horizon: int) -> int:
    """What a run must read and write for itself: its estimates, their rounding, and its policy."""
    return 4 * horizon * (4 * (dim + dim * dim) + 2 * states * actions)


def peak_rates() -> tuple[float, float]:
    """Multiply-adds a second in a large float32 matrix product, and bytes a second in a sum."""
    matrix, table = jnp.ones((4096, 4096)), jnp.ones(2**26)
    product, add = (
        jax.jit(lambda x: jnp.matmul(x, x, precision="highest")),
        jax.jit(jnp.add, donate_argnums=0),
    )
    multiplying = best_seconds({"": lambda: product(matrix).block_until_ready()}, rounds=4)[""]
    total = add(table + 1, table).block_until_ready()
    started = time.perf_counter()
    for _ in range(10):
        total = add(total, table)
    total.block_until_ready()
    return len(matrix) ** 3 / multiplying, 30 * table.nbytes / (time.perf_counter() - started)
