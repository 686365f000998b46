"""What custom.toml names."""

import numpy as np

import mnljax as mj


def icy_corridor(length=5, grip=0.8):
    """Each action moves its own way with probability `grip`. The far end pays 1."""
    cells = np.eye(length)
    left, right = (cells[np.clip(np.arange(length) + step, 0, length - 1)] for step in (-1, 1))
    transitions = np.stack([grip * left + (1 - grip) * right, grip * right + (1 - grip) * left], 1)
    rewards = np.outer(cells[-1] + 0.05 * cells[0], [1, 1])
    return mj.envs.from_tabular(transitions, rewards, horizon=2 * length)


class EpsilonGreedy(mj.agents.Agent):
    epsilon: float

    def init(self, model):
        return mj.agents.greedy().init(model)

    def plan(self, key, model, state):
        plan = mj.agents.greedy().plan(key, model, state)
        return plan.replace(policy=(1 - self.epsilon) * plan.policy + self.epsilon / model.actions)

    def update(self, model, state, trajectory):
        return mj.agents.greedy().update(model, state, trajectory)
