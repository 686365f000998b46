"""The agents of Chowdhury, Gopalan and Maillard (2021): each plays the best policy of one θ."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mnljax import planning
from mnljax.agents.estimators.penalised import LeastSquares, PenalisedLikelihood, Penalty
from mnljax.agents.exploration.one_parameter import Choice
from mnljax.agents.exploration.warm_up import warm_up_policy
from mnljax.agents.settings import Setting, resolve
from mnljax.agents.states import Resumable, checked_update, with_carried_state
from mnljax.models import LinearGaussianModel, LogitModel, Model, Trajectory, family
from mnljax.pytree import Node


class MixtureRadius(Node):
    """βₙ = (η/2)·B²_𝔸 + log(2C/δ) (Theorem 1 at δ/2), with the determinant bound for C."""

    delta: Any

    def of(self, model: Model, estimator: Any, state: Any) -> Array:
        prior = resolve(estimator.regularization, model) / 2 * estimator.squared_bound(model)
        return prior + estimator.log_volume_ratio(model, state) + jnp.log(2 / self.delta)


class ExponentialFamilyAgent(Resumable):
    """Fits the penalised MLE, lets a rule choose a θ near it, and plans as if that were true.

    On a linear-Gaussian model, the first `warm_up` episodes play noise instead. That is not in the
    paper: without it, early choices are unstable and their costs enormous.
    """

    regularization: Setting  # η
    penalty: Penalty | None  # 𝔸, if not the model's own
    radius: Setting | MixtureRadius | None  # βₙ, if the rule needs a confidence set
    rule: Any
    warm_up: Setting

    models: ClassVar = LogitModel, LinearGaussianModel

    def check(self, model: Model) -> None:
        if self.penalty is not None:
            family.require_size(self.penalty.matrix, model)

    def laid_out(self, model: Model, state: Any) -> Any:
        full = self.penalty is not None and self.penalty.matrix.ndim == 2
        if full and isinstance(model, LogitModel) and model.parameter_shape[1] > 1:
            return model.as_one_block()
        return model

    def first_state(self, model: Model) -> Any:
        model, estimator = self._view(model)
        return estimator.init(model)

    @with_carried_state
    def plan(self, key: Array, model: Model, state: Any) -> planning.Plan:
        plan = planning.optimal_plan(
            self._view(model)[0], state.theta + self._choose(key, model, state)[0]
        )
        if not isinstance(model, LinearGaussianModel):
            return plan
        warming = state.episodes < resolve(self.warm_up, model)
        policy = jax.lax.cond(
            warming,
            lambda: warm_up_policy(model, state.theta),
            lambda: plan.policy,
        )
        return plan.replace(policy=policy)

    @checked_update
    def update(self, model: Model, state: Any, trajectory: Trajectory) -> Any:
        model, estimator = self._view(model)
        return estimator.update(model, state, trajectory)

    @with_carried_state
    def chosen_theta(self, key: Array, model: Model, state: Any) -> Array:
        """The θ that `plan` plans in with this key, shaped like `env.theta`."""
        return self._view(model)[0].unpack(state.theta + self._choose(key, model, state)[0])

    @with_carried_state
    def standard_errors(self, model: Model, state: Any) -> Array:
        model, estimator = self._view(model)
        return estimator.standard_errors(model, state)

    @with_carried_state
    def log_determinants(self, model: Model, state: Any) -> Array:
        model, estimator = self._view(model)
        return estimator.log_determinants(model, state)

    def divergence(self, model: Model, state: Any, theta: Any) -> Array:
        """Σ KL(θₙ, θ) + (η/2)‖θ − θₙ‖²_𝔸. The confidence set is where this is within the radius."""
        stored = self.laid_out(model, state).pack(family.checked_theta(model, theta))
        return self._divergence(model, state, stored)

    @with_carried_state
    def confidence_radius(self, model: Model, state: Any) -> Array:
        """βₙ."""
        if self.radius is None:
            raise ValueError("this agent samples, and has no confidence set; use exp_ucrl")
        if isinstance(self.radius, MixtureRadius):
            return self.radius.of(*self._view(model), state)
        return resolve(self.radius, model, state.episodes + 1)

    def constants(self, model: Model, episode: Array | int = 1) -> dict[str, Array]:
        settings = {"regularization": self.regularization, **self.rule.constants(model)}
        if isinstance(self.radius, MixtureRadius):
            settings["delta"] = self.radius.delta
        elif self.radius is not None:
            settings["radius"] = self.radius
        if isinstance(model, LinearGaussianModel):
            settings["warm_up"] = self.warm_up
        return {name: resolve(setting, model, episode) for name, setting in settings.items()}

    @with_carried_state
    def diagnose(self, key: Array, model: Model, state: Any, truth: Array) -> dict[str, Array]:
        found = self._against(model, state, truth)
        return found | self._choose(key, model, state)[1]

    def working_size(self, model: Model) -> int:
        dense = 0 if self.penalty is None else model.dim**2 * (model.stage_size + 8)
        if isinstance(model, LinearGaussianModel):
            return model.run_size + dense
        tables = 8 * model.count_shape[1] * model.offsets[:, 0].size
        fitting = PenalisedLikelihood(self.regularization).working_size(model)
        return model.run_size + dense + tables + fitting

    def vectorises_alone(self, model: Model) -> bool:
        """So it is on a grid: nothing is looked up, and one run's tables already fill the cache."""
        listed = getattr(model, "successors", None)
        return listed is not None and listed.shape[2] == 1 and model.stage_size > 4096

    def _against(self, model: Model, state: Any, truth: Array) -> dict[str, Array]:
        theta = model.unpack(truth)
        errors = jnp.linalg.norm(self.estimate(model, state) - theta, axis=-1)
        found = {"estimation_error": errors.mean()}
        found |= self._view(model)[1].diagnose(state)
        if self.radius is not None:
            found["confidence_radius"] = radius = self.confidence_radius(model, state)
            own = self.laid_out(model, state)
            stored = truth if own is model else own.pack(theta)
            found["covered"] = self._divergence(model, state, stored) <= radius
        return found

    @with_carried_state
    def _divergence(self, model: Model, state: Any, stored: Array) -> Array:
        model, estimator = self._view(model)
        return estimator.divergence(model, state).value(stored - state.theta)

    def _choose(self, key: Array, model: Model, state: Any) -> Choice:
        radius = None if self.radius is None else self.confidence_radius(model, state)
        model, estimator = self._view(model)
        return self.rule.choose(key, model, estimator.divergence(model, state), radius)

    def _view(self, model: Model) -> tuple[Any, Any]:
        """The model in the form that the estimate is stored in, and its estimator."""
        if isinstance(model, LinearGaussianModel):
            return model, LeastSquares(self.regularization, self.penalty)
        model = self.laid_out(model, None).in_units()
        return model, PenalisedLikelihood(self.regularization, penalty=self.penalty)
