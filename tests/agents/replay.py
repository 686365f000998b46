"""Feed an agent and its NumPy transcription the same trajectories."""

import jax
import numpy as np

import mnljax as mj
from mnljax.backend.matrices import inverse_cholesky


def replay(problem, agent, oracle, episodes=25):
    """Yield each episode's key, the model and the agent's state; the oracle keeps in step."""
    env = mj.envs.from_arrays(**problem.arguments)
    policy = np.full((problem.H, problem.S, problem.A), 1 / problem.A)
    state = agent.init(env.model)
    for episode, key in enumerate(jax.random.split(jax.random.key(0), episodes + 1)):
        if episode in (0, 1, episodes):
            yield key, env.model, state
        if episode < episodes:
            trajectory = jax.device_get(mj.rollout(key, env, policy))
            state = agent.update(env.model, state, trajectory)
            oracle.update(trajectory)


def noise_of(agent, key, model, state):
    """[M, H, d], the vectors that a randomised agent's plan draws, in the user's units."""
    region = agent.region(agent.view(model), state)
    roots = region.radius * inverse_cholesky(region.metric)
    stages = [
        agent.exploration.noise(jax.random.fold_in(key, h), model, roots[..., h % roots.shape[-1]])
        for h in range(model.horizon)
    ]
    return jax.vmap(model.basis.unpack)(jax.numpy.stack(stages, -1))
