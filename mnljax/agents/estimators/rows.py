"""Maximum likelihood from the rows themselves, where features change and counts will not do."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.parts import Estimator
from mnljax.agents.settings import Episode, Setting, formula, prior_shape, recorded, resolve
from mnljax.agents.states import Stamped
from mnljax.backend.axes import choose, largest, take, total
from mnljax.backend.matrices import matvec, transposed
from mnljax.kernels import likelihood
from mnljax.kernels.linalg import block_dot, rounded_up, safe_sqrt, sandwich, solved
from mnljax.kernels.newton import MOST_STEPS, damped_newton
from mnljax.kernels.omd import Observation
from mnljax.kernels.rows import Moments, Rows
from mnljax.models import Trajectory
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node

_RESTRAINING_SHARE = 0.1  # tuned
_TIE_BREAKING_NATS = 1e-6  # a ridge that picks the shortest of equally likely θ on the ball


class RowEstimate(Stamped):
    theta: Array  # [b, G, T]
    rows: Rows
    gram: Array  # [b, b, G, T], Σφφᵀ
    reach: Array  # the largest norm of a stored feature so far, in the user's units

    @property
    def episodes(self) -> Array:
        return self.rows.filled

    def moved(self, change: Array, inverse: Array) -> Self:
        groups, turn = self.rows.groups, transposed(inverse)
        own = take(turn[..., None, None], groups.block, 2)  # [b, b, groups, H, rows]
        features = jnp.einsum("ijghn,gujhn->guihn", own, groups.features, precision="highest")
        return self.replace(
            theta=matvec(change, self.theta),
            rows=self.rows.replace(groups=groups._replace(features=features)),
            gram=sandwich(turn, self.gram),
        )


class RowLikelihood(Node, Estimator[Any, RowEstimate]):
    """The MLE by Newton's method from the last one. Its cost grows with the number of episodes.

    With `on_ball` it minimises the plain loss within the ball, and λ enters only its matrices. A
    share of a tuned λ stays in the loss, since a loose ball would not restrain the estimate. It has
    no reverse derivative.
    """

    regularization: Setting  # λ
    kappa: Setting | None = None  # for the Gram matrix (λ/κ)·I + Σφφᵀ; 1 if not given
    on_ball: bool = struct.field(pytree_node=False, default=False)

    def centred(self, model: Any) -> Any:
        return model.centred(formula(self.regularization).is_standard)

    def init(self, model: Any) -> RowEstimate:
        theta = jnp.zeros(model.parameter_shape)
        size, steps, outcomes = len(theta), model.horizon, model.outcomes
        index = jnp.zeros(steps, jnp.int32)
        seen = Observation(
            index, jnp.zeros((outcomes, size, steps)), jnp.zeros((outcomes, steps)), index
        )
        return RowEstimate(
            theta, Rows.for_episodes_like(seen), theta * theta[:, None], jnp.zeros(())
        )

    @takes_pieces
    def update(self, model: Any, state: RowEstimate, trajectory: Trajectory) -> RowEstimate:
        seen = model.observe(trajectory)
        seen = seen._replace(block=jnp.int32(seen.block), outcome=jnp.int32(seen.outcome))
        added = seen.spread(likelihood.gram(seen.features, seen.offsets), state.theta.shape[1])
        scaled = seen.features / take(model.basis.lengths[..., None], seen.block, 1)
        state = state.replace(
            rows=state.rows.added(seen),
            gram=state.gram + (added.sum(axis=-1, keepdims=True) if model.shared else added),
            reach=jnp.maximum(state.reach, safe_sqrt(total(scaled.swapaxes(0, 1) ** 2).max())),
        )
        ridge, lengths = self.ridge(model, state), model.basis.lengths[..., None]
        if self.on_ball:
            slight = _TIE_BREAKING_NATS / model.bound**2 * prior_shape(1.0, model)
            ridge = jnp.where(
                formula(self.regularization).is_standard, _RESTRAINING_SHARE * ridge, slight
            )

        def improve(theta: Array) -> tuple[Array, Array]:
            _, gradient, hessian = state.rows.moments(theta)
            metric = rounded_up(hessian + ridge)
            step = -solved(metric, gradient + matvec(ridge, theta))
            if self.on_ball:
                step = model.ball.nearest(theta + step, metric) - theta
            by_length = state.reach**2 * block_dot(lengths * step, lengths * step)
            by_data = jnp.abs(block_dot(step, matvec(state.gram, step)))
            spread = 2 * largest(jnp.sqrt(jnp.minimum(by_length, by_data))) + 1e-30
            # Along a direction with hardly any curvature, steps of pure rounding would never end.
            last = largest(block_dot(step, matvec(metric, step))) < 8 * jnp.finfo(step.dtype).eps
            return choose(last, (step * jnp.log1p(spread) / spread, 0 * spread), (step, spread))

        theta, _ = damped_newton(improve, state.theta, MOST_STEPS - 1)
        return state.replace(theta=jnp.where(state.episodes > state.rows.room, jnp.nan, theta))

    def moments(self, model: Any, state: RowEstimate) -> Moments:
        """At the estimate, without the penalty."""
        return state.rows.moments(state.theta)

    def hessian(self, model: Any, state: RowEstimate) -> Array:
        return rounded_up(self.moments(model, state).hessian + self.ridge(model, state))

    def gram(self, model: Any, state: RowEstimate) -> Array:
        kappa = resolve(1.0 if self.kappa is None else self.kappa, model)
        return rounded_up(state.gram + self.ridge(model, state) / kappa)

    def constants(self, model: Any, episode: Episode) -> dict[str, Array]:
        return recorded(model, episode, regularization=self.regularization, kappa=self.kappa)

    def ridge(self, model: Any, state: RowEstimate) -> Array:
        weight = resolve(self.regularization, model, state.episodes + 1)
        return weight * prior_shape(self.regularization, model)
