"""Newton's method for multinomial-logit losses, without a line search."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

MOST_STEPS = 100


def damped_newton(
    improve: Callable[[Array], tuple[Array, Array]], start: Array, most_steps: int = MOST_STEPS
) -> tuple[Array, Array]:
    """The minimiser, and the size of the last step. Each member of a batch stops on its own.

    `improve(θ)` gives the Newton step and the most by which it changes a difference of logits.
    Along a step of that spread r the curvature grows by at most e^r, so the share log(1 + r)/r
    of it is sure to lower the loss. Convergence is quadratic: after a step with r under the root
    of the machine precision, only rounding error is left. Derivatives are implicit.
    """
    eps, improve = float(jnp.finfo(start.dtype).eps), jax.jit(improve)

    def advance(carry: Any) -> Any:
        steps, theta, last = carry
        step, spread = improve(theta)
        spread = jnp.where(spread < eps, eps, spread)
        moved, going = theta + jnp.log1p(spread) / spread * step, last > eps**0.5
        return steps + 1, jnp.where(going, moved, theta), jnp.where(going, spread, last)

    unknown = jnp.full(jax.eval_shape(improve, start)[1].shape, jnp.inf, start.dtype)
    _, theta, last = jax.lax.while_loop(
        lambda carry: (carry[2] > eps**0.5).any() & (carry[0] < most_steps),
        advance,
        (jnp.int32(0), start, unknown),
    )
    if most_steps < MOST_STEPS:  # not a minimiser, so the search itself is differentiated
        return theta, last
    theta, last = jax.lax.stop_gradient((theta, last))
    # Each step from the minimiser is 0, and doubles the orders of derivative that are exact.
    for _ in range(2):
        theta += _slope_only(improve(theta)[0])
    return theta, last


@jax.custom_jvp
def _slope_only(step: Array) -> Array:
    return jnp.zeros_like(step)


_slope_only.defjvp(lambda primals, tangents: (_slope_only(*primals), tangents[0]))
