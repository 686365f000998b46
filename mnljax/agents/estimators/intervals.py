"""The estimator of `certified_ucb`. docs/certified.md states and proves what it guarantees."""

import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mnljax import validation
from mnljax.agents.estimators.mle import MaximumLikelihood
from mnljax.agents.parts import Estimator
from mnljax.agents.settings import Episode, recorded
from mnljax.agents.states import CountedEstimate
from mnljax.backend.axes import choose, total
from mnljax.kernels.counts import Counts
from mnljax.kernels.intervals import Intervals, frequency_intervals
from mnljax.kernels.likelihood_set import likelihood_ellipsoid
from mnljax.models import FiniteModel, Trajectory
from mnljax.models.kinds import continues
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node, Scalar

_EPOCH_FITS = 2  # with no resets, θ is fitted only before each plan
_SETTLING_FITS = 16  # each one starts from the last one's intervals, and narrows them


class IntervalEstimate(CountedEstimate):
    """Its θ is the penalised MLE at the last refit."""

    intervals: Intervals  # [U, T, N]
    refuted: Array  # whether intervals ever clashed: the model is wrong, or δ's bad luck struck
    level: Array  # the log of 1 over the chance that one frequency interval may fail
    episodes: Array
    premises: Array  # δ and the papers' B, on which the intervals rest

    def following(self, earlier: Self) -> Self:
        intervals, empty = earlier.intervals.narrowed(self.intervals)
        return self.replace(
            intervals=intervals, refuted=earlier.refuted | self.refuted | empty.any()
        )


class AnytimeIntervals(Node, Estimator[FiniteModel, IntervalEstimate]):
    """Intervals that hold every outcome probability at all times, with probability 1 − δ.

    Half of δ goes to each pair's own frequencies, which count after every episode. The other half
    goes to a likelihood set for θ, refitted every `refit` episodes, through which pairs inform each
    other. It has no reverse derivative.
    """

    delta: Scalar
    refit: int = struct.field(pytree_node=False)

    reads_counts: ClassVar = True

    def init(self, model: FiniteModel) -> IntervalEstimate:
        exists = jnp.broadcast_to(model.mask, model.count_shape)
        sizes = total(exists.astype(float))
        # Two outcomes have one interval between them.
        tests = jnp.where(sizes > 2, sizes, sizes - 1).sum()
        return IntervalEstimate(
            jnp.zeros(model.parameter_shape),
            model.no_counts(),
            Intervals((exists & (sizes == 1)).astype(float), exists.astype(float)),
            jnp.asarray(False),
            jnp.log(2 * jnp.maximum(tests, 1)) - jnp.log(self._share(model)),
            jnp.int32(0),
            jax.lax.stop_gradient(jnp.array([self.delta, model.bound])),
        )

    def check_state(self, model: FiniteModel, state: object) -> None:
        own = self.delta, model.bound
        if not isinstance(state, IntervalEstimate) or validation.is_traced(state.premises, own):
            return
        if not np.allclose(state.premises, np.array(own), rtol=validation.ROUNDING, atol=0):
            raise ValueError(
                "state holds intervals that were proved for another delta or bound; "
                "keep both as they were, or start afresh and replay your log"
            )

    @takes_pieces
    def update(
        self, model: FiniteModel, state: IntervalEstimate, trajectory: Trajectory
    ) -> IntervalEstimate:
        counts, pairs = model.counted(state.counts, trajectory), model.pairs(trajectory)
        own = frequency_intervals(model.along(counts, pairs), state.level)
        own, empty = Intervals(*(model.along(x, pairs) for x in state.intervals)).narrowed(own)
        visited = slice(None), *model.cells(counts, pairs)
        intervals = jax.tree.map(lambda table, x: table.at[visited].set(x), state.intervals, own)
        due = state.episodes % self.refit == 0
        refuted = state.refuted | empty.any(axis=0)
        state = state.replace(
            counts=counts, intervals=intervals, refuted=refuted, episodes=state.episodes + 1
        )
        if continues(model):
            return state
        return jax.lax.cond(due, lambda: self._refitted(model, state), lambda: state)

    def before_epoch(self, model: FiniteModel, state: IntervalEstimate) -> IntervalEstimate:
        return jax.lax.fori_loop(0, _EPOCH_FITS, lambda _, x: self._refitted(model, x), state)

    def settled(self, model: FiniteModel, state: IntervalEstimate) -> IntervalEstimate:
        """Intervals from the final counts alone. Those on the way need rows in time order."""
        fresh = self.init(model).intervals
        own, _ = fresh.narrowed(frequency_intervals(state.counts, state.level))
        state = state.replace(intervals=own, refuted=jnp.asarray(False))
        return jax.lax.fori_loop(0, _SETTLING_FITS, lambda _, x: self._refitted(model, x), state)

    def _share(self, model: FiniteModel) -> Scalar:
        """Of δ. Unknown rewards take the other half."""
        return self.delta / 2 if model.unknown_rewards else self.delta

    def _refitted(self, model: FiniteModel, state: IntervalEstimate) -> IntervalEstimate:
        if not model.bounded:
            return state
        _, blocks, stages = model.parameter_shape
        bound, lengths = model.ball  # the proof is for lengths·θ, where the ball is round
        level = math.log(2 * blocks * stages) - jnp.log(self._share(model))
        data, last = _likelihood(model, state), state.theta * lengths
        theta, _ = data.minimise(last, steps=1)  # the set is valid around any centre
        # With a huge bound a step can overflow. That fit is then passed over.
        theta = jnp.where(jnp.isfinite(total(theta)), theta, last)
        found = likelihood_ellipsoid(data, theta, state.intervals.low, bound, level)
        intervals, empty = state.intervals.narrowed(found.intervals)
        refuted = state.refuted | empty.any(axis=(0, 1))
        return state.replace(theta=theta / lengths, intervals=intervals, refuted=refuted)

    def information(self, model: FiniteModel, state: IntervalEstimate) -> Array:
        data, lengths = _likelihood(model, state), model.ball.lengths
        theta = state.theta * lengths
        return data.hessian(theta, data.probabilities(theta)) * lengths * lengths[:, None]

    def diagnose(self, state: IntervalEstimate) -> dict[str, Array]:
        return {"refuted": state.refuted}

    def intervals(self, model: FiniteModel, state: IntervalEstimate) -> Intervals:
        """Under `jit`, a state that `check_state` would refuse rules out nothing."""
        premises = zip(state.premises, (self.delta, model.bound), strict=True)
        delta, bound = (jnp.isclose(*pair, rtol=validation.ROUNDING, atol=0) for pair in premises)
        return choose(
            delta & bound, state.intervals, Intervals(jnp.zeros(()), model.mask.astype(float))
        )

    def constants(self, model: FiniteModel, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, delta=self.delta, refit=self.refit)

    def working_size(self, model: FiniteModel) -> int:
        return MaximumLikelihood(1.0).working_size(model) + 28 * math.prod(model.count_shape)


def _likelihood(model: FiniteModel, state: IntervalEstimate) -> Counts:
    """Of lengths·θ, with the ridge that minimises the part of the radius that depends on it."""
    bound, lengths = model.ball
    ridge = model.parameter_shape[0] / bound**2
    data = Counts(model.features, model.offsets, model.block, state.counts.astype(float), ridge)
    return data.in_coordinates(lengths)._replace(penalty=None)
