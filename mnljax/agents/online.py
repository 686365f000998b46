"""Estimators whose cost per episode is constant."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mnljax.agents.settings import Setting, resolve
from mnljax.kernels.linalg import diagonal, identity
from mnljax.kernels.omd import Iterate, Observation, implicit_step, mirror_step, online_newton_step
from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel, Trajectory
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node


class OnlineEstimate(Node):
    """`model.unpack(state.theta)` gives the estimate in the user's order and units."""

    iterate: Iterate  # its last axis is T, one estimate per stage or one for all
    episodes: Array  # how many have been seen
    ridge: Array | None = None  # [b, G, T], the prior's precision, in a `LaplaceFilter`

    @property
    def theta(self) -> Array:
        """[b, G, T]"""
        return self.iterate.theta


class OnlineEstimator(Node):
    """Starts from θ = 0 and the matrix λI, and takes one `step` for each transition."""

    step_size: Setting  # η
    regularization: Setting  # λ, one number or a [b, G, T] diagonal

    def init(self, model: FiniteModel) -> OnlineEstimate:
        theta = jnp.zeros(model.parameter_shape)
        ridge = identity(len(theta), 2) * resolve(self.regularization, model)
        return OnlineEstimate(Iterate.at(theta, ridge + jnp.zeros_like(theta)), jnp.int32(0))

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        raise NotImplementedError

    @handles_runs
    @takes_pieces
    def update(
        self, model: FiniteModel, state: OnlineEstimate, trajectory: Trajectory
    ) -> OnlineEstimate:
        seen = model.observe(trajectory)
        if not model.shared:
            iterate = self.step(model, state.iterate, seen)
            return state.replace(iterate=iterate, episodes=state.episodes + 1)

        # One parameter takes the episode's H steps in order, each as a batch of one stage.
        axis = -1 - model.batch_rank
        steps = jax.tree.map(lambda x: jnp.expand_dims(jnp.moveaxis(x, axis, 0), axis), seen)
        iterate, _ = jax.lax.scan(
            lambda iterate, one: (self.step(model, iterate, one), None), state.iterate, steps
        )
        return state.replace(iterate=iterate, episodes=state.episodes + 1)

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        return {
            "step_size": resolve(self.step_size, model),
            "regularization": resolve(self.regularization, model).mean(),
        }


class OnlineMirrorDescent(OnlineEstimator):
    """Mirror descent on a second-order model of each loss (Li et al. 2024, Eq. 9)."""

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return mirror_step(iterate, seen, resolve(self.step_size, model), model.bound)

    def hessian(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        return state.iterate.hessian


class LaplaceFilter(OnlineEstimator):
    """Mirror descent with no ball. At η = 1 it is the extended Kalman filter for θ ~ N(0, 1/λ)."""

    def init(self, model: FiniteModel) -> OnlineEstimate:
        first = super().init(model)
        return first.replace(ridge=diagonal(first.iterate.hessian))

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return mirror_step(iterate, seen, resolve(self.step_size, model), None)

    def hessian(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        return state.iterate.hessian

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        scale = getattr(self.regularization, "logit_scale", None)
        return super().constants(model, episode) | ({} if scale is None else {"logit_scale": scale})


class ImplicitMirrorDescent(OnlineEstimator):
    """Mirror descent on each loss itself (Li et al. 2024, Eq. 8)."""

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return implicit_step(iterate, seen, resolve(self.step_size, model), model.bound)

    def hessian(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        return state.iterate.hessian


class OnlineNewton(OnlineEstimator):
    """The online Newton step of RRL-MNL (Cho et al. 2024), in a Gram matrix weighted by κ/2."""

    kappa: Setting

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        kappa, step_size = resolve(self.kappa, model), resolve(self.step_size, model)
        return online_newton_step(iterate, seen, kappa, step_size, model.bound)

    def gram(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        return state.iterate.hessian

    def constants(self, model: FiniteModel, episode: Any) -> dict[str, Array]:
        return super().constants(model, episode) | {"kappa": resolve(self.kappa, model)}
