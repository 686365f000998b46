"""The interface that every agent has."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from mnljax.kernels.runs import handles_runs
from mnljax.models import FiniteModel, Trajectory
from mnljax.planning import Plan


class Agent(struct.PyTreeNode):
    """A learner. Subclass it and write `init`, `plan` and `update` for one run.

    Real-valued fields are leaves, so changing one compiles nothing. What the agent has learned
    lives in the state, a pytree whose shapes do not change.
    """

    def init(self, model: FiniteModel) -> Any:
        """The state before any data."""
        raise NotImplementedError

    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        """The policy for the next episode."""
        raise NotImplementedError

    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        """The state after one more episode."""
        raise NotImplementedError

    def constants(self, model: FiniteModel, episode: Array | int = 1) -> dict[str, Array]:
        """The value of each constant on this model at this episode. Sweeps record them."""
        return {}


class Uniform(Agent):
    """Plays every action with equal probability, and learns nothing."""

    def init(self, model: FiniteModel) -> tuple[()]:
        return ()

    @handles_runs
    def plan(self, key: Array, model: FiniteModel, state: Any) -> Plan:
        shape = model.horizon, model.states, model.actions, *(1,) * model.batch_rank
        return Plan(jnp.zeros(shape), jnp.full(shape, 1 / model.actions, float))

    @handles_runs
    def update(self, model: FiniteModel, state: Any, trajectory: Trajectory) -> Any:
        return state
