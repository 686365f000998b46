"""The estimator of unknown rewards, which all built-in agents share (docs/changing.md).

It works in shares of the rewards' range. Tables are [T, N].
"""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.backend.axes import dot, positions, sums_by_index
from mnljax.backend.matrices import inverse_cholesky, matvec, transposed
from mnljax.kernels.linalg import (
    ROUNDING_ULPS,
    compensated_add,
    diagonal,
    identity,
    log_determinant,
    solve,
    squared_norm,
    whiten,
)
from mnljax.models import LogitModel, Trajectory
from mnljax.models.unknown_rewards import UnknownRewards
from mnljax.pytree import Node, Scalar
from mnljax.solvers.dirichlet import dirichlet

# Tuned: the bonus is β standard errors, with β² = _BONUS + _GROWTH·log(1 + k/n) in episode k.
_BONUS, _GROWTH = 0.3, 0.3
_BETA_PRIOR = 0.15  # tuned for PSRL: the weight on each end of the range, in a draw
_LEAST_SCATTER = 1e-4
_FEW_PAIRS = 64  # with more, a single step is written in place


def told_of(model: LogitModel) -> UnknownRewards:
    assert model.unknown_rewards
    return model.unknown_rewards


class Belief(Protocol):
    """What the data say of each pair's mean."""

    @property
    def mean(self) -> Array: ...

    @property
    def worth(self) -> Array:
        """How many samples of the pair itself the data are worth."""

    @property
    def log_determinant(self) -> Array:
        """Of the Gram matrix, over its prior's."""

    def raised(self, squared: Array) -> Array:
        """The mean, plus as many standard errors as the root of `squared`."""

    def bounds(self, delta: Scalar) -> tuple[Array, Array]:
        """They hold every mean at all times, but for a chance of δ."""

    def draw(self, key: Array) -> Array: ...

    def surprise(self, model: LogitModel, pairs: Array, shares: Array) -> Array:
        """[H], −log of the chance of each step's reward, up to a constant."""


class RewardCounts(Node):
    sums: Array  # [2, T, N], each pair's visits and the total of its shares
    lost: Array  # what rounding has left out of those
    ends: Array  # [2], the low end and the span of the range that they are shares of
    episodes: Array

    @classmethod
    def none(cls, model: LogitModel) -> Self:
        told = told_of(model)
        zeros = jnp.zeros((2, told.stages, model.states * model.actions))
        return cls(zeros, zeros, jnp.stack([told.low, told.span]), jnp.int32(0))

    def for_range(self, model: LogitModel) -> Self:
        """The same data, as shares of this model's range."""
        ends = self.none(model).ends
        shift, scale = (self.ends[0] - ends[0]) / ends[1], self.ends[1] / ends[1]
        scale = jnp.where(self.ends[1] == ends[1], 1, scale)  # exactly, however XLA divides
        sums, lost = (jnp.stack([n, scale * x + shift * n]) for n, x in (self.sums, self.lost))
        return self.replace(sums=sums, lost=lost, ends=ends)

    def learnt(self, model: LogitModel, trajectory: Trajectory, forgetting: Scalar | None) -> Self:
        told = told_of(model)
        pairs, shares = model.pairs(trajectory), told.shares(trajectory.rewards)
        seen = trajectory.where_observed(jnp.stack([jnp.ones_like(shares), shares]))
        count = self.sums.shape[2]
        if model.horizon == 1 and forgetting is None and count > _FEW_PAIRS:
            own = (x.at[:, 0, pairs] for x in (self.sums, self.lost))
            sums, lost = compensated_add(self.sums[:, 0, pairs], self.lost[:, 0, pairs], seen)
            sums, lost = (table.set(new) for table, new in zip(own, (sums, lost), strict=True))
            return self.replace(sums=sums, lost=lost, episodes=self.episodes + 1)
        if told.stages == 1:
            added = sums_by_index(seen.T, pairs, count).T[:, None]
        else:
            added = jnp.where(positions(count) == pairs[:, None], seen[..., None], 0)
        added += 0 if forgetting is None else (forgetting - 1) * self.sums
        sums, lost = compensated_add(self.sums, self.lost, added)
        return self.replace(sums=sums, lost=lost, episodes=self.episodes + 1)

    def belief(self, model: LogitModel) -> Belief:
        told = told_of(model)
        visits, totals = jnp.maximum(self.sums[0], 0), self.sums[1]
        scatter = jnp.maximum(told.scatter, _LEAST_SCATTER)
        if told.features is not None:
            return _Linear.of(told.features, model.payoffs.own > -jnp.inf, visits, totals, scatter)
        if told.noise is None:
            return _Frequencies(visits, jnp.minimum(jnp.maximum(totals, 0), visits))
        return _Averages.of(visits, totals, scatter)

    def hopeful(self, model: LogitModel) -> Array:
        """The mean plus a tuned bonus. It grows slowly while a pair is neglected."""
        belief = self.belief(model)
        neglect = jnp.log(1 + (self.episodes + 1) / (belief.worth + 1))
        return belief.raised(_BONUS + _GROWTH * neglect)


class _Frequencies(NamedTuple):
    """For Bernoulli rewards with a mean for each pair."""

    worth: Array
    totals: Array

    @property
    def mean(self) -> Array:
        return (self.totals + 0.5) / (self.worth + 1)

    @property
    def log_determinant(self) -> Array:
        return jnp.log(1 + self.worth).sum()

    def raised(self, squared: Array) -> Array:
        return _upper_end(self.totals, self.worth, squared / 2)

    def bounds(self, delta: Scalar) -> tuple[Array, Array]:
        visits = self.worth
        level = jnp.log(visits.size / delta) + jnp.log(4 * jnp.maximum(visits, 1)) / 2
        low = 1 - _upper_end(visits - self.totals, visits, level)
        return low, _upper_end(self.totals, visits, level)

    def draw(self, key: Array) -> Array:
        weights = jnp.stack([self.totals, self.worth - self.totals]) + _BETA_PRIOR
        return dirichlet(key, weights, jnp.asarray(True))[0]

    def surprise(self, model: LogitModel, pairs: Array, shares: Array) -> Array:
        mean = jnp.clip(model.along(self.mean, pairs), 1e-6, 1 - 1e-6)
        return -shares * jnp.log(mean) - (1 - shares) * jnp.log(1 - mean)


def _upper_end(totals: Array, visits: Array, level: Array) -> Array:
    """At least every p with n·kl(f, p) ≤ level, from three quadratics under the divergence."""
    counted = jnp.maximum(visits, 1e-6)
    share, budget = totals / counted, level / counted
    if_small = budget + jnp.sqrt(budget * (budget + 2 * share))
    otherwise = jnp.sqrt(budget * jnp.minimum(2 * (1 - share), 0.5))
    return share + jnp.minimum(if_small, otherwise)


class _Regression(Node):
    """A ridge regression about the middle of the range. Subclasses say on what."""

    mean: Array
    leverage: Array  # each pair's features, squared in the inverse of the Gram matrix
    scatter: Array

    @property
    def worth(self) -> Array:
        return 1 / self.leverage

    def raised(self, squared: Array) -> Array:
        return self.mean + self.scatter * jnp.sqrt(squared * self.leverage)

    def radius(self, delta: Scalar) -> Array:
        raise NotImplementedError

    def bounds(self, delta: Scalar) -> tuple[Array, Array]:
        width = self.radius(delta) * jnp.sqrt(self.leverage)
        return self.mean - width, self.mean + width

    def surprise(self, model: LogitModel, pairs: Array, shares: Array) -> Array:
        variance = self.scatter**2 * (1 + model.along(self.leverage, pairs))
        return ((shares - model.along(self.mean, pairs)) ** 2 / variance + jnp.log(variance)) / 2


class _Averages(_Regression):
    """With a mean for each pair. The prior has a standard deviation of half the range."""

    @classmethod
    def of(cls, visits: Array, totals: Array, scatter: Array) -> Self:
        leverage = 1 / (visits + 4 * scatter**2)
        return cls(0.5 + (totals - visits / 2) * leverage, leverage, scatter)

    @property
    def log_determinant(self) -> Array:
        return self._growth.sum()

    def radius(self, delta: Scalar) -> Array:
        return self.scatter * (1 + jnp.sqrt(2 * jnp.log(self.mean.size / delta) + self._growth))

    def draw(self, key: Array) -> Array:
        normal = jax.random.normal(key, self.mean.shape)
        return self.mean + self.scatter * jnp.sqrt(self.leverage) * normal

    @property
    def _growth(self) -> Array:
        return -jnp.log(4 * self.scatter**2 * self.leverage)


class _Linear(_Regression):
    """The prior is a fraction of a visit to every allowed pair, so it needs no bound on weights."""

    features: Array  # [n, T, N]
    whitener: Array
    log_determinant: Array
    bias: Array  # the most that the prior and rounding can add to the radius

    @classmethod
    def of(
        cls, features: Array, allowed: Array, visits: Array, totals: Array, scatter: Array
    ) -> Self:
        size, flat = len(features), features.reshape(len(features), -1)
        allowed = jnp.broadcast_to(
            allowed if len(visits) > 1 else allowed.any(axis=0), visits.shape
        )
        strength = 4 * size * scatter**2
        products = (flat[:, None] * flat).reshape(size * size, -1)

        def gram(weights: Array) -> Array:
            return jnp.matmul(products, weights.ravel(), precision="highest").reshape(size, size)

        def whitener(matrix: Array) -> tuple[Array, Array]:
            lift = ROUNDING_ULPS * jnp.finfo(matrix.dtype).eps * diagonal(matrix).sum()
            return inverse_cholesky(matrix + lift * identity(size)), lift

        prior = gram(allowed * (strength / allowed.sum()))
        root, lift = whitener(prior + gram(visits))
        moment = jnp.matmul(flat, (totals - visits / 2).ravel(), precision="highest")
        mean = 0.5 + dot(solve(root, moment)[:, None, None], features)
        leverage = squared_norm(whiten(root[..., None, None], features[None]))[0]
        growth = 2 * (log_determinant(whitener(prior)[0]) - log_determinant(root))
        bias = jnp.sqrt(strength) / 2 + jnp.sqrt(lift)
        scale = jnp.sqrt(scatter**2 + lift / 4)
        return cls(mean, jnp.maximum(leverage, 1e-30), scale, features, root, growth, bias)

    def radius(self, delta: Scalar) -> Array:
        return self.bias + self.scatter * jnp.sqrt(self.log_determinant - 2 * jnp.log(delta))

    def draw(self, key: Array) -> Array:
        noise = matvec(transposed(self.whitener), jax.random.normal(key, (len(self.features),)))
        return self.mean + self.scatter * dot(noise[:, None, None], self.features)
