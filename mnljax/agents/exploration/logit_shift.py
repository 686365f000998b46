"""The rule of `logit_ucb`. It does not depend on the units of rewards or features."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence.ellipsoid import Ellipsoid, EllipsoidRegion, Pair
from mnljax.agents.epochs import UntilDeterminantOrTimeDoubles
from mnljax.agents.estimators.adaptive import AdaptiveFilter
from mnljax.agents.exploration.utilities import GrowingBonus
from mnljax.agents.parts import Rule
from mnljax.agents.settings import Episode, recorded
from mnljax.backend.axes import choose, dot, extremes, largest, take, total
from mnljax.backend.lanes import over_last_axis
from mnljax.backend.matrices import inverse_cholesky, matvec
from mnljax.kernels.likelihood import mean_feature
from mnljax.kernels.linalg import folded, quadratic_form, safe_sqrt, sandwich, whiten
from mnljax.models import FiniteModel
from mnljax.models.kinds import continues
from mnljax.pytree import Node, Scalar

# The tuned constants of `LogitShift`'s radius.
_PATIENCE, _DOUBT, _MOSTLY_PRIOR, _TRIALS, _MOST_MAGNIFIED = 3, 2, 0.6, 4, 1e4


class LogitShift(Node, Rule[EllipsoidRegion]):
    """Raises the next value by β of its standard errors, on a logit scale.

    The mean of the outcomes' values lies between the worst and the best of them at a share m.
    logit m rises by β times its standard error from the delta method. With two outcomes that is the
    exact maximum over the ellipsoid. With more, the slope can vanish where m still depends on θ, so
    the rise is at least the second-order term along one axis of the ellipsoid; the axes take turns.

    In episode k, β² = radius² + `growth`·[log u + ½·log(1 + k/3n) + 2k·max(ρ − 0.6, 0)]:

    - u counts the steps of an episode that one direction of θ governs, the stakes of misjudging it;
    - the error of m is worth n samples, so a neglected action is tried again;
    - a share ρ of that error comes from the prior, so what is untested gets tried, even if its
      features are small. This term acts in only 4√k of k episodes, since trying a nearly certain
      outcome never makes it count as tested.
    """

    growth: Scalar

    fits: ClassVar = (Ellipsoid,)
    epochs: ClassVar = UntilDeterminantOrTimeDoubles

    def for_bandits(self, estimator: Any, confidence: Any) -> tuple[Any, Any, Any]:
        if isinstance(estimator, AdaptiveFilter):  # tuned: a fixed prior had less regret
            estimator = estimator.replace(adapts=0.0)
        return estimator, confidence, GrowingBonus(self.growth)

    def constants(self, model: FiniteModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, radius_growth=self.growth)

    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        episode = region.episode
        trial = jnp.floor(_TRIALS * jnp.sqrt(episode)) > jnp.floor(_TRIALS * jnp.sqrt(episode - 1))
        doubt = jnp.where(trial, self.growth * _DOUBT * episode, 0)
        schedule = _Schedule(episode, jnp.asarray(self.growth), jnp.log(_uses(model)), doubt)
        # With two outcomes only their order matters, so one answer for each serves all stages.
        tabulated = model.outcomes == 2 and model.count_shape[1] == 1

        def backup(stage: tuple[Pair, Array], values: Array) -> tuple[Array, Array | None]:
            raised = partial(raised_share, schedule, *stage)
            worst, best = extremes(values, stage[0].offsets > -jnp.inf)
            if tabulated:
                high, fading = choose(values[0] > values[1], *map(raised, jnp.eye(2)))
            else:
                high, fading = raised((values - worst) / jnp.where(best > worst, best - worst, 1))
            span = best - worst  # measured from the nearer end, so that a ruin costs no digits
            value = jnp.where(high > 1 / 2, best - span * (1 - high), worst + span * high)
            return value, span * fading if model.shared else None

        prior = jnp.zeros_like(region.metric) if region.prior is None else region.prior
        untried = folded(sandwich(inverse_cholesky(region.metric), prior))
        tables = region.pairs(model), model.per_pair(untried)
        if continues(model) and not tabulated:
            criterion: Any = model.criterion
            p = model.probabilities(region.theta)
            solution = criterion.solve_mixed(model, over_last_axis(backup), tables, p)
        else:
            solution = model.solve(over_last_axis(backup), tables, relative=True)
        return _with_near_ties(model, solution) if model.shared else solution


class _Schedule(NamedTuple):
    """The terms of β² that all pairs share in an episode."""

    episode: Array  # k
    growth: Array
    stakes: Array  # log u
    doubt: Array  # 2k·growth, or 0


def raised_share(now: _Schedule, pair: Pair, untried: Array, shares: Array) -> tuple[Array, Array]:
    """The optimistic m of one pair, and how much of its rise one more sample would take away.

    `shares` are its outcomes' values, from 0 for the worst to 1 for the best. `untried` is the
    prior's part of the whitened metric, `folded`.
    """
    p = pair.probabilities
    mean, rest = dot(p, shares), dot(p, 1 - shares)
    weighted = p * (shares - mean)
    slope = jnp.concatenate(whiten(pair.whitener, mean_feature(weighted, pair.features)[None]))
    error = dot(slope, slope)  # the variance of m, by the delta method

    per_sample = _ratio(error, dot(weighted, shares - mean))  # 1/n
    neglect = jnp.log(1 + per_sample * (now.episode / _PATIENCE)) / 2
    squared = pair.radius**2 + now.growth * (now.stakes + neglect)
    from_prior = 1 - _ratio(error - quadratic_form(untried, slope), error)  # ρ; 1 with no slope
    untested = now.doubt * jnp.maximum(from_prior - _MOSTLY_PRIOR, 0)

    in_doubt = jnp.maximum(error, jnp.minimum(_MOST_MAGNIFIED * error, (mean * rest) ** 2))
    first_order = safe_sqrt(squared * error + untested * in_doubt)
    moves = matvec(pair.features, take(pair.whitener, now.episode % len(pair.theta)))
    bend = dot(weighted, jnp.square(moves - dot(p, moves)))
    bend -= (rest - mean) * _ratio(dot(weighted, moves) ** 2, mean * rest)
    shift = _ratio(jnp.maximum(first_order, (squared + untested) / 2 * bend), mean * rest)

    high = _ratio(mean, mean + rest * jnp.exp(-shift))
    return high, (high - mean) * (1 - jax.lax.rsqrt(1 + per_sample))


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
    shape = model.horizon, model.states, model.actions
    q, fading = solution.unclipped.reshape(shape), solution.details.reshape(shape)
    best, floor = (largest(jnp.moveaxis(x, 2, 0))[:, :, None] for x in (q, q - fading))
    return solution.replace(
        unclipped=jnp.where(q >= floor, best, q).reshape(solution.unclipped.shape)
    )
