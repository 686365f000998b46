"""The Gymnasium side of `to_gymnasium`."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from mnljax.envs import Env
from mnljax.interop.stepping import Stepper


@jax.jit
def _first(stepper: Stepper, seed: Any) -> Any:
    return stepper.dynamics.first_state(jax.random.wrap_key_data(seed, impl="threefry2x32"))


@jax.jit
def _next(stepper: Stepper, seed: Any, stage: Any, state: Any, action: Any) -> Any:
    return stepper.step(jax.random.wrap_key_data(seed, impl="threefry2x32"), stage, state, action)


class GymnasiumEnv(gymnasium.Env):
    def __init__(self, env: Env) -> None:
        self._stepper = Stepper.of(env)
        model = self._stepper.dynamics.model
        self._stage = self._horizon = model.horizon
        if self._stepper.finite:
            self.observation_space = spaces.MultiDiscrete([model.horizon + 1, model.states])
            self.action_space = spaces.Discrete(model.actions)
        else:
            dtype = model.initial.dtype
            self.observation_space = spaces.Box(-np.inf, np.inf, (1 + model.state_dim,), dtype)
            self.action_space = spaces.Box(-np.inf, np.inf, (model.action_dim,), dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._stage, self._state = 0, np.asarray(_first(self._stepper, self._seed()))
        mask = self._stepper.mask(0, self._state)
        return self._observation(), {name: np.array(value) for name, value in mask.items()}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._stage == self._horizon:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset first")
        own = np.asarray(action, None if self._stepper.finite else self.action_space.dtype)
        if not self.action_space.contains(own):
            raise ValueError(f"action is {action!r}; pass one of {self.action_space}")
        state, reward, info = _next(self._stepper, self._seed(), self._stage, self._state, own)
        if self._stepper.forbids and reward == -np.inf:
            raise ValueError(f"action {action} is forbidden here; see info['action_mask']")
        self._stage, self._state = self._stage + self._stepper.stride, np.asarray(state)
        info = {name: np.array(value) if value.ndim else int(value) for name, value in info.items()}
        return self._observation(), float(reward), self._stage == self._horizon, False, info

    def _seed(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def _observation(self) -> np.ndarray:
        return np.hstack([self._stage, self._state]).astype(self.observation_space.dtype)
