"""Logs of uniform play."""

import jax
import numpy as np

import mnljax as mj


def played(env, episodes, seed=0):
    model = env.model
    if model.kind == "linear-Gaussian":
        policy = mj.LinearPolicy(np.zeros((model.horizon, model.action_dim, model.state_dim)), 1.0)
    else:
        policy = np.full((model.horizon, model.states, model.actions), 1 / model.actions)
    keys = jax.random.split(jax.random.key(seed), episodes)
    return jax.device_get(jax.vmap(lambda key: mj.rollout(key, env, policy))(keys))


def columns(episodes):
    """The arguments of `logged`, a row for each transition."""
    steps = {
        "states": episodes.states[:, :-1],
        "actions": episodes.actions,
        "outcomes": episodes.outcomes,
        "next_states": episodes.states[:, 1:],
        "stages": np.indices(episodes.rewards.shape)[1],
    }
    return {name: x.reshape(-1, *x.shape[2:]).copy() for name, x in steps.items()}
