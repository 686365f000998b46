"""The parts of `logit_ucb`. Neither depends on the units of the rewards or of any feature."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence import Ellipsoid, EllipsoidRegion, Pair
from mnljax.kernels.axes import (
    add_all,
    choose,
    computed_once,
    dot,
    extremes,
    largest,
    positions,
    take,
    total,
)
from mnljax.kernels.likelihood import mean_feature
from mnljax.kernels.linalg import (
    identity,
    inverse_cholesky,
    matvec,
    safe_sqrt,
    sandwich,
    squared_norm,
    whiten,
)
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel
from mnljax.pytree import Node

# The tuned constants of `LogitShift`'s radius.
_PATIENCE, _DOUBT, _MOSTLY_PRIOR = 3, 2, 0.6


class StandardisedPrior(Node):
    """The prior under which a typical pair's centred logits have this standard deviation."""

    logit_scale: Any

    standard: ClassVar = 1

    def __call__(self, model: FiniteModel, episode: Any) -> Array:
        return 1 / self.logit_scale**2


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
        stakes = jnp.log(_uses(model))

        def raised(prepared: Any, shares: Array) -> tuple[Array, Array]:
            """The optimistic m, and how much of its rise one more sample would take away."""
            pair, untried, p, moves = prepared
            mean, rest = computed_once(dot(p, shares)), computed_once(dot(p, 1 - shares))
            weighted = computed_once(p * (shares - mean))
            slope = computed_once(mean_feature(weighted, pair.features))
            whitened = whiten(pair.whitener, slope[None])
            error = computed_once(squared_norm(whitened)[0])
            stacked = computed_once(jnp.stack(whitened, axis=1))
            prior_error = add_all(
                stacked[:, j] * x for j, x in enumerate(whiten(untried, stacked))
            )[0]
            from_prior = 1 - _ratio(error - prior_error, error)  # 1 with no slope
            per_sample = _ratio(error, dot(weighted, shares - mean))
            neglect = jnp.log(1 + per_sample * (region.episode / _PATIENCE)) / 2
            untested = _DOUBT * region.episode * jnp.maximum(from_prior - _MOSTLY_PRIOR, 0)
            growth = self.growth * (stakes + neglect + untested)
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
            prepared = pair, untried, computed_once(pair.probabilities), moves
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

        # The prior's share of the variance, as a quadratic form folded onto one triangle.
        prior = jnp.zeros_like(region.metric) if region.prior is None else region.prior
        untried = sandwich(inverse_cholesky(region.metric), prior)
        index = positions(len(prior), prior.ndim - 2)
        untried = computed_once(untried * (1 + jnp.sign(index[:, None] - index)))
        tables = region.pairs(model), model.per_pair(untried)
        solution = planning.backward_induction(
            model, backup, tables, prepare=prepare, relative=True
        )
        return _with_near_ties(model, solution) if model.shared else solution


def _uses(model: FiniteModel) -> Array:
    """H times the share of θ's directions that one state's actions use, within [1, H]."""
    if not model.shared:
        return jnp.ones(())
    directions = total(model.mask.astype(float)) - 1
    each = directions.sum(axis=(0, 1)) / jnp.maximum((directions > 0).sum(axis=(0, 1)), 1)
    share = model.actions * each / jnp.maximum(model.basis.live.sum(axis=(0, 1)), 1)
    return jnp.clip(model.horizon * share, 1, model.horizon)


def _ratio(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator has vanished: there is then nothing to learn. NaN stays NaN."""
    some = ~(denominator <= jnp.finfo(denominator.dtype).tiny ** 0.5)
    return jnp.where(some, numerator, 0) / jnp.where(some, denominator, 1)


def _with_near_ties(model: FiniteModel, solution: planning.Solution) -> planning.Solution:
    """Round up to the best Q-value those that would overtake it after one more sample.

    A plan stands for a whole episode. Where stages share θ it would otherwise spend all H steps
    on an action that one step can rule out.
    """
    shape = model.horizon, model.states, model.actions, *solution.unclipped.shape[2:]
    q, fading = solution.unclipped.reshape(shape), solution.details.reshape(shape)
    best, floor = (
        computed_once(largest(jnp.moveaxis(x, 2, 0)))[:, :, None] for x in (q, q - fading)
    )
    return solution.replace(
        unclipped=jnp.where(q >= floor, best, q).reshape(solution.unclipped.shape)
    )
