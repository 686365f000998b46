"""Exact Dirichlet draws, vectorised. `jax.random.gamma` draws one number at a time on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import LONGEST_UNROLLED, largest, positions, take, total


def _proposal(key: Array, attempt: Any, concentration: Array) -> tuple[Array, Array]:
    """A try of Marsaglia and Tsang's (2000) sampler at α + 1, times U^(1/α), and whether it failed.

    In logarithms, since the draw itself underflows at a small α.
    """
    keys, d = jax.random.split(jax.random.fold_in(key, attempt)), concentration + 2 / 3
    t = jax.random.normal(keys[0], d.shape) / jnp.sqrt(9 * d)
    log_v = 3 * jnp.log1p(t)
    # Their test, log U < x²/2 + d(1 − v + log v), with the terms that cancel taken out. By the
    # lack of memory, the margin by which it passes is a fresh exponential, which serves as −log U.
    margin = jax.random.exponential(keys[1], d.shape) + d * (log_v - 3 * t + 1.5 * t**2 - t**3)
    return jnp.log(d) + log_v - margin / concentration, ~(margin > 0) & jnp.isfinite(d)


def _log_gamma(key: Array, concentration: Array) -> Array:
    """Few first tries fail, so each later round tries again for only one entry in each group."""
    size, members = concentration.size, positions(LONGEST_UNROLLED, 1).astype(jnp.int32)
    padded = jnp.pad(concentration.ravel(), (0, -size % len(members)), mode="edge")
    groups = padded.reshape(len(members), -1)

    def again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, found, pending = carry
        chosen = jnp.maximum(31 - jax.lax.clz(pending), 0)
        draw, failed = _proposal(key, attempt, take(groups, chosen))
        served = (pending > 0) & ~failed
        place = jnp.where(served, chosen, len(members)), jnp.arange(len(chosen))
        return attempt + 1, found.at[place].set(draw, mode="drop"), pending - (served << chosen)

    found, failed = _proposal(key, 0, groups)
    first = jnp.int32(1), found, total(failed << members)  # a bit for each entry that is pending
    found = jax.lax.while_loop(lambda carry: carry[2].any(), again, first)[1]
    return found.ravel()[:size].reshape(concentration.shape)


def dirichlet(key: Array, concentration: Array, mask: Array) -> Array:
    """A distribution over the leading axis, zero where `mask` is false."""
    logits = jnp.where(mask, _log_gamma(key, concentration), -jnp.inf)
    weights = jnp.exp(logits - largest(logits))
    return weights / total(weights)
