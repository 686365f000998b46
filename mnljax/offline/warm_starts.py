"""Agents that start with what a log or a fit has taught them."""

from typing import Any

import numpy as np
from jax import Array

from mnljax.agents.base import Agent, as_agent
from mnljax.agents.wrappers import Wrapper
from mnljax.models import Model, Trajectory
from mnljax.models.coordinates import Coordinates
from mnljax.models.kinds import require_model
from mnljax.models.labels import labels_of, places_in
from mnljax.offline.estimates import Fit
from mnljax.offline.replaying import checked_log, replay
from mnljax.precision import host_float64, on_device


class WarmStarted(Wrapper):
    """An agent whose first state is the one after some logged episodes."""

    episodes: Trajectory

    def __repr__(self) -> str:
        return f"WarmStarted({self.agent!r}, {len(self.episodes.actions)} episodes)"

    def check(self, model: Model) -> None:
        checked_log(self.agent, model, self.episodes)

    def init(self, model: Model) -> Any:
        return replay(self.agent, model, self.episodes).state

    def constants(self, model: Model, episode: Any = 1) -> dict[str, Array]:
        return self.agent.constants(model, episode + len(self.episodes.actions))


class Informed(Wrapper):
    """An agent with a given first state, which is carried to the model that it meets."""

    first: Any

    def __repr__(self) -> str:
        return f"Informed({self.agent!r})"

    def check(self, model: Model) -> None:
        self.agent.check(model)
        self.agent.checked_state(model, self.first)

    def init(self, model: Model) -> Any:
        agent = self.agent
        return agent.left(model, agent.entered(model, agent.checked_state(model, self.first)))


def warm_start(agent: Agent, model: Model, episodes: Trajectory | Fit) -> Agent:
    """The agent as it is after these episodes, for `run`, `sweep` or your own loop.

    Given a `Fit` instead, an online agent starts at its θ, and adds its information to the prior's.
    """
    agent = as_agent("agent", agent)
    if not isinstance(episodes, Fit):
        return WarmStarted(agent, checked_log(agent, model, episodes))
    require_model(model)
    if not isinstance(model, Coordinates):
        raise ValueError(f"a {model.kind} model cannot start from a fit; pass the log instead")
    return Informed(agent, agent.informed(model, agent.init(model), *_stored(model, episodes)))


def _stored(model: Any, found: Fit) -> tuple[Array, Array]:
    """Its [b, G, T] θ and [b, b, G, T] information. Each block gets its marginal, which is safe."""
    stages, dim = model.parameter_shape[2], model.dim
    if found.theta.shape not in ((dim,), (stages, dim)):
        raise ValueError(
            f"the fit's θ has shape {found.theta.shape}, but the model's has "
            f"{(dim,) if model.shared else (stages, dim)}; fit the model's features"
        )
    order = places_in(labels_of(model).features, found.names)
    known = np.broadcast_to(np.isfinite(found.standard_errors)[..., order], (stages, dim))
    theta = np.where(known, found.theta[..., order], 0)
    covariance = np.broadcast_to(found.covariance[..., order, :][..., order], (stages, dim, dim))

    basis = host_float64(model.basis)
    places = basis.coordinates.T.clip(max=dim - 1)  # [G, b]
    known = known[:, places] & (dim > basis.coordinates.T)
    both, unit = known[..., None] & known[..., None, :], np.eye(places.shape[1])
    blocks = np.where(both, covariance[:, places[..., None], places[:, None]], unit)
    # A factor keeps the digits that the inverse of unscaled features' covariance would lose.
    errors = np.sqrt(np.diagonal(blocks, 0, -2, -1))[..., None]
    variances, turn = np.linalg.eigh(blocks / errors / errors.mT)
    root = turn.mT @ (np.moveaxis(basis.axes, -1, 0) * known[..., None] / errors)
    root /= np.sqrt(np.maximum(variances, np.finfo(float).eps))[..., None]
    return model.pack(theta), on_device((root.mT @ root).transpose(2, 3, 1, 0))
