"""Instances, logs and a network for the benchmarks of offline learning."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

import mnljax as mj


class Network(linen.Module):
    width: int = 64
    dim: int = 4

    @linen.compact
    def __call__(self, inputs):
        for _ in range(2):
            inputs = linen.tanh(linen.Dense(self.width)(inputs))
        return linen.Dense(self.dim, use_bias=False)(inputs)


def hidden_features(inputs):
    """What drives the transitions of every related instance. No linear map of the inputs does."""
    a, b, c, d, *_ = jnp.moveaxis(inputs, -1, 0)
    return jnp.stack([a * b, jnp.sin(2 * c), jnp.abs(d) - 0.8, jnp.tanh(2 * (a + c))], axis=-1)


def related_instance(seed: int, states: int = 20):
    """Six inputs for each outcome, and an MDP with its own successors, rewards and θ."""
    rng, shape = np.random.default_rng(seed), (states, 4, 4)
    inputs, theta = rng.normal(size=(*shape, 6)), rng.normal(size=4)
    rewards = np.broadcast_to(rng.random((states, 1)) ** 4, shape[:2])
    successors = rng.integers(states, size=shape)
    return inputs, mj.envs.from_arrays(hidden_features(inputs), successors, rewards, theta, 10)


def uniform_play(key, env, episodes: int) -> mj.Trajectory:
    model = env.model
    policy = np.full((model.horizon, model.states, model.actions), 1 / model.actions)
    return jax.vmap(lambda key: mj.rollout(key, env, policy))(jax.random.split(key, episodes))
