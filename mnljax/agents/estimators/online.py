"""Estimators whose cost per episode is constant."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.agents.parts import Estimator
from mnljax.agents.settings import Episode, Setting, formula, prior_shape, recorded, resolve
from mnljax.agents.states import Stamped
from mnljax.backend.matrices import matvec, transposed
from mnljax.kernels.linalg import compensated_add, sandwich
from mnljax.kernels.omd import Iterate, Observation, implicit_step, mirror_step, online_newton_step
from mnljax.models import FiniteModel, Trajectory
from mnljax.models.trajectory import takes_pieces
from mnljax.pytree import Node, Scalar

_NO_PRECISION = 1e-12


class OnlineEstimate(Stamped):
    """`agent.estimate(model, state)` gives the estimate in the user's order and units."""

    iterate: Iterate  # its last axis is T, one estimate per stage or one for all
    episodes: Array  # how many have been seen
    prior: Array | None = None  # [b, b, G, 1], the prior's precision, in a `LaplaceFilter`
    # Whether the iterate's matrix sums φφᵀ and not Hessians, so that no agent mistakes it.
    is_gram: bool = struct.field(pytree_node=False, default=False)

    @property
    def theta(self) -> Array:
        """[b, G, T]"""
        return self.iterate.theta

    def moved(self, change: Array, inverse: Array) -> Self:
        return self._mapped(lambda x: matvec(change, x), lambda x: sandwich(transposed(inverse), x))

    def as_one_block(self) -> Self:
        assert self.stamp
        basis, dense = self.stamp.basis, jax.vmap(self.stamp.basis.dense, -1, -1)
        own = self._mapped(lambda x: basis.in_order(x)[:, None], lambda x: dense(x)[:, :, None])
        return own.replace(stamp=self.stamp.replace(basis=basis.as_one_block()))

    def _mapped(self, vector: Callable, matrix: Callable) -> Self:
        theta, hessian, theta_lost, hessian_lost = self.iterate
        iterate = Iterate(vector(theta), matrix(hessian), vector(theta_lost), matrix(hessian_lost))
        return self.replace(iterate=iterate, prior=jax.tree.map(matrix, self.prior))


class OnlineEstimator(Node, Estimator[FiniteModel, OnlineEstimate]):
    """Starts from θ = 0 and the matrix λI, and takes one `step` for each transition."""

    step_size: Setting  # η
    regularization: Setting  # λ
    # What multiplies the matrix, less λI, before each episode's update.
    forgetting: Scalar | None = struct.field(default=None, kw_only=True)

    def laid_out(self, model: FiniteModel, state: object) -> FiniteModel:
        dense = isinstance(state, OnlineEstimate) and state.theta.shape[1] == 1
        return model.as_one_block() if dense and model.parameter_shape[1] > 1 else model

    def centred(self, model: FiniteModel) -> FiniteModel:
        return model.centred(formula(self.regularization).is_standard)

    def information(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        return state.iterate.hessian

    def standard_errors(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        """Steps of η/k·I⁻¹ leave a variance of η²/(2η − 1) times the MLE's, or none finite."""
        step = resolve(self.step_size, model)
        share = jnp.maximum(2 * step - 1, _NO_PRECISION) / step**2
        return model.standard_errors(share * state.iterate.hessian)

    def init(self, model: FiniteModel) -> OnlineEstimate:
        theta = jnp.zeros(model.parameter_shape)
        return OnlineEstimate(
            Iterate.at(theta, self._ridge(model) + jnp.zeros_like(theta)), jnp.int32(0)
        )

    def informed(self, state: OnlineEstimate, theta: Array, information: Array) -> OnlineEstimate:
        return state.replace(iterate=Iterate.at(theta, state.iterate.hessian + information))

    def log_determinants(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        """As if each episode weighed more than the last, so that forgetting lets them grow."""
        sizes = super().log_determinants(model, state)
        if self.forgetting is None:
            return sizes
        return sizes - state.episodes * model.dim * jnp.log(self.forgetting)

    def faded(self, model: FiniteModel, state: OnlineEstimate) -> OnlineEstimate:
        """The state after one episode's forgetting."""
        if self.forgetting is None:
            return state
        iterate, prior = state.iterate, self._ridge(model) if state.prior is None else state.prior
        loss = (self.forgetting - 1) * (iterate.hessian - prior)
        hessian, lost = compensated_add(iterate.hessian, iterate.hessian_lost, loss)
        return state.replace(iterate=iterate._replace(hessian=hessian, hessian_lost=lost))

    def _ridge(self, model: FiniteModel) -> Array:
        return resolve(self.regularization, model) * prior_shape(self.regularization, model)

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        raise NotImplementedError

    @takes_pieces
    def update(
        self, model: FiniteModel, state: OnlineEstimate, trajectory: Trajectory
    ) -> OnlineEstimate:
        return self.learnt(model, self.faded(model, state), model.observe(trajectory))

    def learnt(
        self, model: FiniteModel, state: OnlineEstimate, seen: Observation
    ) -> OnlineEstimate:
        """The state after an episode's H transitions."""
        if not model.shared or model.horizon == 1:
            iterate = self.step(model, state.iterate, seen)
            return state.replace(iterate=iterate, episodes=state.episodes + 1)

        # One parameter takes the episode's H steps in order, each as a batch of one stage.
        steps = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0)[..., None], seen)
        iterate, _ = jax.lax.scan(
            lambda iterate, one: (self.step(model, iterate, one), None), state.iterate, steps
        )
        return state.replace(iterate=iterate, episodes=state.episodes + 1)

    def constants(self, model: FiniteModel, episode: Episode) -> dict[str, Array]:
        own = {"regularization": self.regularization, "forgetting": self.forgetting}
        return recorded(model, 1, step_size=self.step_size, **own)


class OnlineMirrorDescent(OnlineEstimator):
    """Mirror descent on a second-order model of each loss (Li et al. 2024, Eq. 9)."""

    hessian = OnlineEstimator.information

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return mirror_step(iterate, seen, resolve(self.step_size, model), model.ball)


class LaplaceFilter(OnlineEstimator):
    """Mirror descent with no ball. At η = 1 it is the extended Kalman filter for θ ~ N(0, 1/λ)."""

    hessian = OnlineEstimator.information

    def init(self, model: FiniteModel) -> OnlineEstimate:
        first = super().init(model)
        return first.replace(prior=first.iterate.hessian[..., :1])

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return mirror_step(iterate, seen, resolve(self.step_size, model), None)


class ImplicitMirrorDescent(OnlineEstimator):
    """Mirror descent on each loss itself (Li et al. 2024, Eq. 8)."""

    hessian = OnlineEstimator.information

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        return implicit_step(iterate, seen, resolve(self.step_size, model), model.ball)


class OnlineNewton(OnlineEstimator):
    """The online Newton step of RRL-MNL (Cho et al. 2024), in a Gram matrix weighted by κ/2."""

    kappa: Setting

    gram = OnlineEstimator.information

    def init(self, model: FiniteModel) -> OnlineEstimate:
        return super().init(model).replace(is_gram=True)

    def step(self, model: FiniteModel, iterate: Iterate, seen: Observation) -> Iterate:
        kappa, step_size = resolve(self.kappa, model), resolve(self.step_size, model)
        return online_newton_step(iterate, seen, kappa, step_size, model.ball)

    def standard_errors(self, model: FiniteModel, state: OnlineEstimate) -> Array:
        raise ValueError("the online Newton step keeps no Hessian, so it has no standard errors")

    def constants(self, model: FiniteModel, episode: Episode) -> dict[str, Array]:
        return super().constants(model, episode) | recorded(model, 1, kappa=self.kappa)
