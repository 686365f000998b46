"""The parts of `logit_ucb`. Neither depends on the units of the rewards or of any feature."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence import Ellipsoid, EllipsoidRegion, Pair
from mnljax.kernels.axes import add_all, choose, computed_once, dot, extremes, largest, take, total
from mnljax.kernels.counts import block_sums
from mnljax.kernels.likelihood import anchored, mean_feature
from mnljax.kernels.linalg import (
    identity,
    inverse_cholesky,
    matvec,
    safe_sqrt,
    squared_norm,
    whiten,
)
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel
from mnljax.pytree import Node

# The tuned constants of `LogitShift`'s radius.
_PATIENCE, _DOUBT, _MOSTLY_PRIOR = 3, 2, 0.6


class StandardisedPrior(Node):
    """A diagonal λ, [b, G, T], under which centred logits have about this standard deviation."""

    logit_scale: Any

    def __call__(self, model: FiniteModel, episode: Any) -> Array:
        even = model.mask / total(model.mask.astype(float))
        features = anchored(model.features, model.offsets)
        variances = mean_feature(even, jnp.square(features - mean_feature(even, features)))
        used = (variances > 0).astype(float)
        shape = *model.parameter_shape[:2], 1 if model.shared else used.shape[1]

        def summed(table: Array) -> Array:
            return block_sums(jnp.ones_like(table[:1]), table[None], model.block, shape)

        # A pair's variance is shared evenly among the coordinates that it uses.
        load, users = summed(variances * total(used)), summed(used)
        precision = jnp.where(users > 0, load / jnp.maximum(users, 1), 1)
        # A few pairs with large features must not leave the rest with no doubt.
        doubt = total(variances / model.per_pair(precision)).reshape(shape[2], -1)
        typical = jnp.nanquantile(jnp.where(doubt > 0, doubt, jnp.nan), 0.5, 1, method="lower")
        return precision * jnp.where(typical < 1 / 4, 4 * typical, 1) / self.logit_scale**2


class LogitShift(Node):
    """Raises the next value by β of its standard errors, on a logit scale.

    The mean of the outcomes' values lies between the worst and the best of them at a share m.
    logit m rises by β times its standard error from the delta method. With two outcomes that is the
    exact maximum over the ellipsoid. With more, the slope can vanish where m still depends on θ, so
    the rise is at least the second-order term along one axis of the ellipsoid; the axes take turns.

    In episode k, β² = radius² + `growth`·[log u + ½·log(1 + k/3n) + 2k·max(ρ − 0.6, 0)]:

    - u counts the steps of an episode that one block of θ governs, the stakes of misjudging it;
    - the error of m is worth n samples, so a neglected action is tried again;
    - a share ρ of that error comes from the prior, axis by axis, so what is untested gets tried.
    """

    growth: Any

    fits: ClassVar = (Ellipsoid,)

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        return {"radius_growth": jnp.asarray(self.growth, float)}

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def raised(prepared: Any, shares: Array) -> tuple[Array, Array]:
            """The optimistic m, and how much of its rise one more sample would take away."""
            pair, untried, p, moves = prepared
            mean, rest = computed_once(dot(p, shares)), computed_once(dot(p, 1 - shares))
            weighted = computed_once(p * (shares - mean))
            slope = computed_once(mean_feature(weighted, pair.features))
            whitened = whiten(pair.whitener, slope[None])
            error = computed_once(squared_norm(whitened)[0])
            prior_error = add_all(untried[j] * (x * x) for j, x in enumerate(whitened))[0]
            from_prior = 1 - _ratio(error - prior_error, error)  # 1 with no slope
            per_sample = _ratio(error, dot(weighted, shares - mean))
            neglect = jnp.log(1 + per_sample * (region.episode / _PATIENCE)) / 2
            untested = _DOUBT * region.episode * jnp.maximum(from_prior - _MOSTLY_PRIOR, 0)
            growth = self.growth * (math.log(_uses(model)) + neglect + untested)
            squared = computed_once(pair.radius**2 + growth)
            along = dot(weighted, moves)
            bend = dot(weighted, jnp.square(moves - dot(p, moves)))
            bend -= (rest - mean) * _ratio(along * along, mean * rest)
            shift = _ratio(jnp.maximum(safe_sqrt(squared * error), squared / 2 * bend), mean * rest)
            high = computed_once(_ratio(mean, mean + rest * jnp.exp(-shift)))
            return high, (high - mean) * (1 - jax.lax.rsqrt(1 + per_sample))

        # With two outcomes only their order matters, so one answer for each serves all stages.
        tabulated = model.outcomes == 2 and model.count_shape[1] == 1

        def prepare(tables: tuple[Pair, Array]) -> Any:
            pair, untried = tables
            moves = matvec(pair.features, take(pair.whitener, region.episode % len(pair.theta)))
            prepared = pair, computed_once(untried), computed_once(pair.probabilities), moves
            if not tabulated:
                return pair.offsets, prepared
            orders = identity(2, pair.radius.ndim).astype(float)
            return pair.offsets, [raised(prepared, shares) for shares in orders]

        def backup(stage: Any, values: Array) -> tuple[Array, Array | None]:
            offsets, prepared = stage
            worst, best = extremes(values, offsets > -jnp.inf)
            if tabulated:
                high, fading = choose(values[0] > values[1], *prepared)
            else:
                worst, best = computed_once(worst), computed_once(best)
                shares = (values - worst) / jnp.where(best > worst, best - worst, 1)
                high, fading = raised(prepared, shares)
            return worst + (best - worst) * high, (best - worst) * fading if model.shared else None

        ridge = jnp.zeros_like(region.theta) if region.ridge is None else region.ridge
        # The prior's share of the variance along each axis of the ellipsoid.
        untried = matvec(jnp.square(inverse_cholesky(region.metric)), ridge)
        tables = region.pairs(model), model.per_pair(untried)
        solution = planning.backward_induction(model, backup, tables, prepare=prepare)
        return _with_near_ties(model, solution) if model.shared else solution


def _uses(model: FiniteModel) -> float:
    """H·A/G within [1, H] if the stages share θ: a state has A pairs among the G blocks."""
    share = min(model.actions / model.parameter_shape[1], 1)
    return max(model.horizon * share, 1) if model.shared else 1


def _ratio(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator has vanished: there is then nothing to learn. NaN stays NaN."""
    some = ~(denominator <= jnp.finfo(denominator.dtype).tiny ** 0.5)
    return jnp.where(some, numerator, 0) / jnp.where(some, denominator, 1)


def _with_near_ties(model: FiniteModel, solution: planning.Solution) -> planning.Solution:
    """Round up to the best Q-value those that would overtake it after one more sample.

    A plan stands for a whole episode. Where stages share θ it would otherwise spend all H steps
    on an action that one step can rule out.
    """
    shape = model.horizon, model.states, model.actions, *solution.q.shape[2:]
    q, fading = solution.q.reshape(shape), solution.details.reshape(shape)
    best, floor = (
        computed_once(largest(jnp.moveaxis(x, 2, 0)))[:, :, None] for x in (q, q - fading)
    )
    return solution.replace(unclipped=jnp.where(q >= floor, best, q).reshape(solution.q.shape))
