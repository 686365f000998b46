"""Exact Dirichlet draws, vectorised. `jax.random.gamma` draws one number at a time on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import largest, total


def _log_gamma(key: Array, concentration: Array) -> Array:
    """Marsaglia and Tsang's (2000) rejection sampler at α + 1, times U^(1/α).

    In logarithms, since the draw itself underflows at a small α.
    """
    d = concentration + 2 / 3

    def draw(attempt: Any, sampler: Any) -> Array:
        return sampler(jax.random.fold_in(key, attempt), [d.size]).reshape(d.shape)

    def propose(carry: Any) -> Any:
        attempt, result, pending = carry
        normal = draw(attempt, jax.random.normal)
        t = normal / jnp.sqrt(9 * d)
        log_v = 3 * jnp.log1p(t)
        # Their test, log U < x²/2 + d(1 − v + log v), with the terms that cancel taken out.
        accept = -draw(attempt + 1, jax.random.exponential) < d * (
            log_v - 3 * t + 1.5 * t**2 - t**3
        )
        return attempt + 2, jnp.where(pending, log_v, result), pending & ~accept & jnp.isfinite(d)

    start = jnp.int32(1), jnp.zeros_like(d), jnp.ones(d.shape, bool)
    log_v = jax.lax.while_loop(lambda carry: carry[2].any(), propose, start)[1]
    return jnp.log(d) + log_v - draw(0, jax.random.exponential) / concentration


def dirichlet(key: Array, concentration: Array, mask: Array) -> Array:
    """A distribution over the leading axis, zero where `mask` is false."""
    logits = jnp.where(mask, _log_gamma(key, concentration), -jnp.inf)
    weights = jnp.exp(logits - largest(logits))
    return weights / total(weights)
