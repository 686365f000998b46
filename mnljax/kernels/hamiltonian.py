"""Draws from exp(−D) by Hamiltonian Monte Carlo around the Laplace approximation.

Coordinates are whitened by the Hessian at the mode. A leap rotates position and momentum, which is
the exact motion under the Laplace approximation, and kicks with the force that it leaves out. So
the nearer the posterior is to normal, the more is accepted, in any dimension. Blocks of θ are
independent, and each has its own Metropolis test.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.kernels.axes import computed_once, dot
from mnljax.kernels.divergence import LogitDivergence
from mnljax.kernels.linalg import matvec
from mnljax.kernels.runs import per_key, random_table

_LEAPS = 3
# Each transition draws its kick from this range: wide to cross a tail, narrow to leave a cliff.
_KICKS = 0.1, 0.6


def sample(key: Array, divergence: LogitDivergence, steps: Any) -> tuple[Array, Array]:
    """A Δ after `steps` transitions from the mode, and each block's mean chance of acceptance."""
    shape = divergence.theta.shape[:3]

    def energy_and_force(position: Array) -> tuple[Array, Array]:
        energy, gradient, _ = divergence.by_block(divergence.laplace(position))
        return energy, position - matvec(divergence.whitener, gradient)

    def transition(step: Array, carry: Any) -> Any:
        position, energy, force, accepted = carry
        keys = per_key(lambda key: tuple(jax.random.split(jax.random.fold_in(key, step))), key)
        momentum = random_table(jax.random.normal, keys[0], shape)
        share, threshold = random_table(jax.random.uniform, keys[1], (2, *shape[1:]))
        # With the kick as the tangent of half the angle, a leap is also exact on flat ground.
        kick = _KICKS[0] + share * (_KICKS[1] - _KICKS[0])
        cos, sin = (1 - kick**2) / (1 + kick**2), 2 * kick / (1 + kick**2)

        def leap(_: Array, state: Any) -> Any:
            position, momentum, _, force = state
            momentum += kick * force
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            energy, force = energy_and_force(computed_once(position))
            return position, momentum + kick * force, energy, force

        start = position, momentum, energy, force
        new_position, new_momentum, new_energy, new_force = jax.lax.fori_loop(
            0, _LEAPS, leap, start
        )
        gain = energy - new_energy + (dot(momentum, momentum) - dot(new_momentum, new_momentum)) / 2
        chance = jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))
        pairs = zip((new_position, new_energy, new_force), carry[:3], strict=True)
        return *(jnp.where(threshold < chance, new, old) for new, old in pairs), accepted + chance

    mode = jnp.zeros(shape + key.shape)
    position, _, _, accepted = jax.lax.fori_loop(
        0, steps, transition, (mode, mode[0], mode, mode[0])
    )
    return divergence.laplace(position), accepted / steps
