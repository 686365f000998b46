"""mnljax in the form that other libraries expect. Each is imported on first use."""

from typing import Any

from mnljax import extras
from mnljax.envs import Env
from mnljax.interop.optimizer import omd

__all__ = ["omd", "to_gymnasium", "to_gymnax"]


def to_gymnasium(env: Env) -> Any:
    """A `gymnasium.Env` that plays this environment.

    The best action depends on the time left, so an observation is [stage, state]. Episodes
    terminate after H steps. With finite states, `info["outcome"]` is the outcome's index.
    """
    extras.module("gymnasium")
    from mnljax.interop.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(env)


def to_gymnax(env: Env) -> tuple[Any, Any]:
    """A gymnax environment and its parameters, as from `gymnax.make`; see `to_gymnasium`.

    The parameters hold all of the MDP, so stacking those of several instances lets you `vmap` them.
    """
    extras.module("gymnax")
    from mnljax.interop.gymnax_env import GymnaxEnv

    exported = GymnaxEnv(env)
    return exported, exported.default_params
