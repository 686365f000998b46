"""The gymnax side of `to_gymnax`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from jax import Array

from mnljax.envs import Env
from mnljax.interop.stepping import Stepper


@struct.dataclass
class State(environment.EnvState):
    position: Array


@struct.dataclass
class Params(environment.EnvParams):
    stepper: Any = None


class Box(spaces.Box):
    """Whole numbers from 0 to each of `highest`, then `unbounded` real numbers.

    gymnax's own box samples uniformly: NaN between infinite bounds, and never the highest integer.
    """

    def __init__(self, highest: tuple[int, ...] = (), unbounded: int = 0) -> None:
        self._highest, self._unbounded = jnp.array(highest, int), unbounded
        dtype = jnp.result_type(float) if unbounded else jnp.int32
        low = jnp.array([0] * len(highest) + [-jnp.inf] * unbounded, dtype)
        high = jnp.array([*highest] + [jnp.inf] * unbounded, dtype)
        super().__init__(low, high, low.shape, dtype)

    def sample(self, key: Array) -> Array:
        first, second = jax.random.split(key)
        whole = jax.random.randint(first, self._highest.shape, 0, self._highest + 1)
        real = jax.random.normal(second, (self._unbounded,))
        return jnp.concatenate([whole.astype(self.dtype), real.astype(self.dtype)])


class GymnaxEnv(environment.Environment):
    def __init__(self, env: Env) -> None:
        self._stepper = Stepper.of(env)
        self._model = self._stepper.dynamics.model

    @property
    def default_params(self) -> Params:
        return Params(self._model.horizon, self._stepper)

    @property
    def name(self) -> str:
        return "mnljax"

    @property
    def num_actions(self) -> int:
        return self._model.actions if self._stepper.finite else self._model.action_dim

    def reset_env(self, key: Array, params: Params) -> tuple[Array, State]:
        state = State(jnp.int32(0), params.stepper.dynamics.first_state(key))
        return self.get_obs(state), state

    def step_env(self, key: Array, state: State, action: Any, params: Params) -> tuple[Any, ...]:
        position, reward, info = params.stepper.step(key, state.time, state.position, action)
        if self._stepper.finite:  # nothing can be raised under jit, and a look-up would clip it
            reward = jnp.where((action >= 0) & (action < self.num_actions), reward, jnp.nan)
        state = State(state.time + self._stepper.stride, position.astype(state.position.dtype))
        return self.get_obs(state), state, reward, self.is_terminated(state, params), info

    def get_obs(self, state: State, params: Any = None, key: Any = None) -> Array:
        return jnp.append(state.time, state.position).astype(state.position.dtype)

    def is_terminated(self, state: State, params: Params) -> Array:
        return state.time >= self._model.horizon

    def action_space(self, params: Any = None) -> Any:
        if self._stepper.finite:
            return spaces.Discrete(self.num_actions)
        return Box(unbounded=self.num_actions)

    def observation_space(self, params: Any = None) -> Any:
        model = self._model
        if self._stepper.finite:
            return Box((model.horizon, model.states - 1))
        return Box((model.horizon,), model.state_dim)

    def state_space(self, params: Any = None) -> Any:
        model = self._model
        position = (
            spaces.Discrete(model.states)
            if self._stepper.finite
            else Box(unbounded=model.state_dim)
        )
        return spaces.Dict({"time": spaces.Discrete(model.horizon + 1), "position": position})
