"""Draws from exp(−D) by Hamiltonian Monte Carlo around the Laplace approximation.

Coordinates are whitened by the Hessian at the mode. A leap rotates position and momentum, which is
the exact motion under the Laplace approximation, and kicks with the force that it leaves out. So
the nearer the posterior is to normal, the more is accepted, in any dimension. Blocks of θ are
independent, and each has its own Metropolis test.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import choose, dot
from mnljax.backend.matrices import matvec
from mnljax.kernels.divergence import LogitDivergence

_LEAPS = 3
# Each transition draws its kick from this range: wide to cross a tail, narrow to leave a cliff.
_KICKS = 0.1, 0.6

# A block whose recent chance of acceptance falls below this starts its count again, with kicks half
# as large and twice as many transitions, down to `_FINEST` of the usual.
_STUCK, _FINEST = 0.3, 1 / 8


class _Pace(NamedTuple):
    """[G, T] each."""

    scale: Array  # on the kicks
    left: Array  # transitions to go, in units of full-sized ones
    recent: Array  # a moving average of the chance of acceptance
    accepted: Array  # the sum of those chances
    tried: Array

    def after(self, chance: Array, steps: int) -> _Pace:
        recent = 0.7 * self.recent + 0.3 * chance
        stuck = (recent < _STUCK) & (self.scale > _FINEST)
        afresh = self.scale / 2, steps, 1
        kept = self.scale, self.left - self.scale, recent
        scale, left, recent = choose(stuck, afresh, kept)
        return _Pace(scale, left, recent, self.accepted + chance, self.tried + 1)


def sample(key: Array, divergence: LogitDivergence, steps: int) -> tuple[Array, Array]:
    """A Δ after `steps` transitions from the mode, and each block's mean chance of acceptance."""
    shape = divergence.theta.shape

    def energy_and_force(position: Array) -> tuple[Array, Array]:
        energy, gradient = divergence.by_block(divergence.laplace(position))
        return energy, position - matvec(divergence.whitener, gradient)

    def transition(carry: Any) -> Any:
        step, point, pace = carry
        position, energy, force = point
        keys = jax.random.split(jax.random.fold_in(key, step))
        momentum = jax.random.normal(keys[0], shape)
        share, threshold = jax.random.uniform(keys[1], (2, *shape[1:]))
        # With the kick as the tangent of half the angle, a leap is also exact on flat ground.
        kick = pace.scale * (_KICKS[0] + share * (_KICKS[1] - _KICKS[0]))
        cos, sin = (1 - kick**2) / (1 + kick**2), 2 * kick / (1 + kick**2)

        def leap(_: Array, state: Any) -> Any:
            position, momentum, _, force = state
            momentum += kick * force
            position, momentum = cos * position + sin * momentum, cos * momentum - sin * position
            energy, force = energy_and_force(position)
            return position, momentum + kick * force, energy, force

        start = position, momentum, energy, force
        new_position, new_momentum, new_energy, new_force = jax.lax.fori_loop(
            0, _LEAPS, leap, start
        )
        gain = energy - new_energy + (dot(momentum, momentum) - dot(new_momentum, new_momentum)) / 2
        chance = jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))
        going, proposal = pace.left > 0, (new_position, new_energy, new_force)
        point = choose(going & (threshold < chance), proposal, point)
        return step + 1, point, choose(going, pace.after(chance, steps), pace)

    mode = jnp.zeros(shape)
    zero, one = mode[0], mode[0] + 1
    start = jnp.int32(0), (mode, zero, mode), _Pace(one, steps * one, one, zero, zero)
    _, point, pace = jax.lax.while_loop(lambda carry: (carry[2].left > 0).any(), transition, start)
    return divergence.laplace(point[0]), pace.accepted / pace.tried
