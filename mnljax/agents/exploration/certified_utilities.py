"""The rule of `certified_ucb` in a bandit, and its bound on regret."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.confidence.sublevel import LENIENCE, MixtureSet
from mnljax.agents.exploration.utilities import (
    MANY_SEARCHES,
    Choice,
    UtilityRule,
    centre_and_whitener,
    most_hopeful_arm,
)
from mnljax.backend.axes import dot, largest, positions
from mnljax.backend.matrices import matvec
from mnljax.kernels import shelves
from mnljax.kernels.linalg import safe_sqrt
from mnljax.models import BanditModel

_MOST_SEARCHES = 48  # among more items, only the most promising are searched, a few at a time


class CertifiedUtilities(UtilityRule):
    """Bounds each utility on an ellipsoid, and those that matter on the set itself."""

    fits: ClassVar = (MixtureSet,)

    def vectorises_alone(self, model: BanditModel) -> bool:
        return model.size >= MANY_SEARCHES

    def solve(self, key: Array, model: Any, region: Any) -> Any:
        if model.items is None:
            return most_hopeful_arm(model, region.outer, region.outer.radius)
        if model.size <= _MOST_SEARCHES:
            return Choice.best(model, _tight_bounds(region, model.items))

        def is_in(choice: Array) -> Array:
            return largest(choice.reshape(-1, 1) == positions(model.size))

        def search_more(carry: tuple[Choice, Array]) -> tuple[Choice, Array]:
            (high, choice, value), searched = carry
            margin = 1 if model.prices is None else jnp.maximum(model.prices - value, 0)
            promise = jnp.where(is_in(choice), jnp.inf, high + jnp.log(margin))
            which = jax.lax.top_k(jnp.where(searched, -jnp.inf, promise), MANY_SEARCHES)[1]
            high = high.at[which].set(_tight_bounds(region, model.items[:, which]))
            return Choice.best(model, high), searched.at[which].set(True)

        first = Choice.best(model, _quick_bounds(model, region)), jnp.zeros(model.size, bool)
        return jax.lax.while_loop(
            lambda carry: (is_in(carry[0].choice) & ~carry[1]).any(), search_more, first
        )[0]

    def certificate(self, model: Any, region: Any, solution: Any, policy: Array) -> Array:
        low = -_tight_bounds(region, -model.shown(policy).T)
        if model.prices is None:
            least, most = jax.nn.sigmoid(low[0]), 1.0
        else:
            low = jnp.where(policy == shelves.EMPTY, -jnp.inf, low)
            high = shelves.on_shelf(solution.utilities, policy, -jnp.inf)
            least = shelves.least_revenue(low, high, shelves.on_shelf(model.prices, policy, 0))
            most = model.prices.max()
        gap = solution.value * (1 + 32 * jnp.finfo(low.dtype).eps) - least
        return jnp.where(region.refuted | ("truth" in model.changes), most + 0 * gap, gap)


def _quick_bounds(model: BanditModel, region: Any) -> Array:
    """[N], the largest utilities on the ellipsoid and, unless it is refuted, on the ball."""
    theta, whitener = centre_and_whitener(region.outer)
    high = model.utilities(theta) + region.outer.radius * model.widths(whitener)
    most = LENIENCE * model.bound / model.feature_scale * safe_sqrt(dot(model.items, model.items))
    return jnp.minimum(high + _rounding(model, theta), jnp.where(region.refuted, jnp.inf, most))


def _tight_bounds(region: Any, items: Array) -> Array:
    model = region.model.replace(items=items)
    found = region.highest(items) + _rounding(model, region.theta[:, 0, 0])
    quick = _quick_bounds(model, region)
    return jnp.where(~region.refuted & (found < quick), found, quick)


def _rounding(model: BanditModel, theta: Array) -> Array:
    sizes = dot(matvec(jnp.abs(model.axes), jnp.abs(theta))[:, None], jnp.abs(model.items))
    return 8 * jnp.finfo(theta.dtype).eps * sizes
