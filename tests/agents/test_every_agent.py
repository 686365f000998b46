"""What every built-in agent must do."""

from functools import partial

import jax
import numpy as np
import pytest

import mnljax as mj
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)
LEARNERS = {
    name: getattr(mj.agents, name)
    for name in mj.agents.__all__
    if name.islower() and name not in ("theory", "takes_pieces", "uniform", "greedy")
} | {"hoeffding": partial(mj.agents.ucbvi, bonus="hoeffding")}
OTHERS = {"greedy": mj.agents.greedy, "uniform": mj.agents.uniform}


@pytest.mark.parametrize("name", LEARNERS | OTHERS)
def test_conforms(name):
    mj.check_agent((LEARNERS | OTHERS)[name]())


@pytest.mark.parametrize("name", LEARNERS)
def test_defaults_learn_at_any_scale(name):
    """One tile of four instances, which also covers runs that each have their own tables."""
    features = np.zeros((4, 3, 2, 3))
    features[:, :, 1] = np.eye(3)
    successors = np.zeros((4, 3, 2))
    successors[..., 1] = [[1], [2], [3], [3]]
    rewards = np.array([[0.1, 0, 0]] * 3 + [[1, 1, 1]])
    envs = [
        mj.envs.from_arrays(f * features, successors, r * rewards, np.array([-1, -1, 3]) / f, 7)
        for f, r in [(1, 1), (1e3, 1e3), (1e-3, 1), (1, 1e-3)]
    ]
    agents = {"learner": LEARNERS[name](), "uniform": mj.agents.uniform()}
    results = mj.sweep(envs, agents, 6, 600, batch_size=24)
    final = results["cumulative_regret"].sel(episode=600).mean("seed")
    assert (final.sel(agent="learner") < final.sel(agent="uniform") / 3).all()


@pytest.mark.parametrize(
    "name", ["ucrl_mnl_ll", "ucrl_mnl", "orrl_mnl", "ucrl_vtr", "ucbvi", "psrl"]
)
def test_conforms_with_one_of_everything(name):
    env = mj.envs.from_arrays(**random_problem(S=1, A=1, U=1, d=1, H=1).arguments)
    mj.check_agent(LEARNERS[name](), env)
