"""The rule of UCMNLK, as reconstructed in docs/continuing.md."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.ellipsoid import Ellipsoid, EllipsoidRegion
from mnljax.agents.epochs import UntilDeterminantDoubles
from mnljax.agents.exploration.randomized import CHO_WEIGHT
from mnljax.agents.parts import Rule
from mnljax.agents.settings import Episode, recorded
from mnljax.kernels.balls import best_in_l1
from mnljax.kernels.bonus import whitened_taylor_bonus
from mnljax.kernels.linalg import whiten
from mnljax.pytree import Node, Scalar

_DEFAULT_LEAK = 0.01


class PolytopeOptimism(Node, Rule[EllipsoidRegion]):
    """Discounted extended value iteration over an L1 ball around each pair's probabilities.

    Its radius is the Taylor bonus without H, and with 3 for 5/2.
    """

    leak: Scalar | None  # 1 less its discount; by default the environment's, or else 0.01

    fits: ClassVar = (Ellipsoid,)
    epochs: ClassVar = UntilDeterminantDoubles

    def constants(self, model: Any, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, discount=1 - self._leak(model))

    def solve(self, key: Array, model: Any, region: EllipsoidRegion) -> planning.Solution:
        pairs = region.pairs(model)
        whitened, p = whiten(pairs.whitener, pairs.features), pairs.probabilities
        radius = whitened_taylor_bonus(p, whitened, pairs.radius * pairs.restraint, 1, CHO_WEIGHT)
        model = model.replace(criterion=model.criterion.replace(leak=self._leak(model)))
        return model.solve(best_in_l1, (p, radius, model.mask))

    def _leak(self, model: Any) -> Array:
        given = self.leak, model.criterion.leak, _DEFAULT_LEAK
        return jnp.asarray(next(x for x in given if x is not None), float)
