"""The parts of `logit_ucb`. Neither depends on the units of the rewards or of any feature."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.confidence import Ellipsoid, EllipsoidRegion, Pair
from mnljax.kernels.axes import computed_once, dot, extremes, largest, total
from mnljax.kernels.counts import block_sums
from mnljax.kernels.likelihood import anchored, mean_feature
from mnljax.kernels.linalg import safe_sqrt, squared_norm, whiten
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel
from mnljax.pytree import Node

# The radius starts to grow once a pair has one effective sample for this many episodes. Tuned.
_PATIENCE = 32


class StandardisedPrior(Node):
    """A diagonal λ, [b, G, 1], under which a typical pair's logits have this standard deviation."""

    logit_scale: Any

    def __call__(self, model: FiniteModel, episode: Any) -> Array:
        even = model.mask / total(model.mask.astype(float))
        features = anchored(model.features, model.offsets)
        variances = mean_feature(even, jnp.square(features - mean_feature(even, features)))
        used = (variances > 0).astype(float)

        def summed(table: Array) -> Array:
            shape = *model.parameter_shape[:2], 1
            return block_sums(jnp.ones_like(table[:1]), table[None], model.block, shape)

        # A pair's variance is shared evenly among the coordinates that it uses.
        load, users = summed(variances * total(used)), summed(used)
        return jnp.where(users > 0, load / jnp.maximum(users, 1), 1) / self.logit_scale**2


class LogitShift(Node):
    """Raises the next value by β of its standard errors, on a logit scale.

    The mean of the outcomes' values is placed between the worst and the best of them as a share
    m, whose standard error s follows from the delta method. Then logit m rises by β·s/(m(1 − m)).
    With two outcomes this is the exact maximum over the ellipsoid; with more, to first order.

    n = Var/s² counts the samples that s is worth, and in episode k, β² = radius² +
    `growth`·log(1 + k/32n). So an action that was unlucky at first is tried again in the end.
    """

    growth: Any

    fits: ClassVar = (Ellipsoid,)

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        return {"radius_growth": jnp.asarray(self.growth, float)}

    @handles_runs
    def solve(self, key: Array, model: FiniteModel, region: EllipsoidRegion) -> planning.Solution:
        def backup(prepared: tuple[Pair, Array], values: Array) -> tuple[Array, Array | None]:
            pair, p = prepared
            worst, best = map(computed_once, extremes(values, pair.offsets > -jnp.inf))
            shares = (values - worst) / jnp.where(best > worst, best - worst, 1)
            mean, rest = computed_once(dot(p, shares)), computed_once(dot(p, 1 - shares))
            weighted = computed_once(p * (shares - mean))
            slope = computed_once(mean_feature(weighted, pair.features))
            error = computed_once(squared_norm(whiten(pair.whitener, slope[None]))[0])
            per_sample = _ratio(error, dot(weighted, shares - mean))
            neglect = jnp.log1p(per_sample * (region.episode / _PATIENCE))
            shift = _ratio(safe_sqrt(error * (pair.radius**2 + self.growth * neglect)), mean * rest)
            raised = _ratio(mean, mean + rest * jnp.exp(-shift))
            span = best - worst
            fading = span * (raised - mean) * (1 - jax.lax.rsqrt(1 + per_sample))
            return worst + span * raised, fading if model.shared else None

        solution = planning.backward_induction(
            model,
            backup,
            region.pairs(model),
            prepare=lambda pair: (pair, computed_once(pair.probabilities)),
        )
        return _with_near_ties(model, solution) if model.shared else solution


def _ratio(numerator: Array, denominator: Array) -> Array:
    """0 where the denominator has vanished: there is then nothing to learn."""
    some = denominator > jnp.finfo(denominator.dtype).tiny ** 0.5
    return jnp.where(some, numerator, 0) / jnp.where(some, denominator, 1)


def _with_near_ties(model: FiniteModel, solution: planning.Solution) -> planning.Solution:
    """Round up to the best Q-value those that would overtake it after one more sample.

    A plan stands for a whole episode. Where stages share θ it would otherwise spend all H steps
    on an action that one step can rule out.
    """

    def best(table: Array) -> Array:
        return jnp.repeat(largest(model.by_action(table)), model.actions, axis=1)

    q = solution.q
    return solution.replace(unclipped=jnp.where(q >= best(q - solution.details), best(q), q))
