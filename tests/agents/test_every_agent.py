"""What every built-in agent must do."""

import pytest

import mnljax as mj
from tests.agents.catalogue import EVERY_AGENT
from tests.oracles.problem import random_problem


@pytest.mark.parametrize("name", EVERY_AGENT)
def test_conforms(name):
    mj.check_agent(EVERY_AGENT[name]())


@pytest.mark.parametrize(
    "name", ["ucrl_mnl_ll", "ucrl_mnl", "orrl_mnl", "ucrl_vtr", "ucbvi", "psrl"]
)
def test_conforms_with_one_of_everything(name):
    env = mj.envs.from_arrays(**random_problem(S=1, A=1, U=1, d=1, H=1).arguments)
    mj.check_agent(EVERY_AGENT[name](), env)
