"""Feed an agent and its NumPy transcription the same trajectories."""

import jax
import numpy as np

import mnljax as mj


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
