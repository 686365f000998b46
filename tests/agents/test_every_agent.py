"""What every built-in agent must do."""

from itertools import product

import jax
import pytest

import mnljax as mj
from mnljax.backend.target import gpu_form
from tests.agents.catalogue import EVERY_AGENT
from tests.oracles.problem import random_problem

KEY = jax.random.key(0)
FINITE = {
    "dense": mj.envs.random_mnl(KEY, states=4, actions=3, outcomes=2, dim=2, horizon=3),
    "blocks": mj.envs.riverswim(3, 4),
}


@pytest.mark.usually
@pytest.mark.parametrize("name", EVERY_AGENT)
def test_conforms_on_every_kind_of_model(name):
    mj.check_agent(EVERY_AGENT[name]())


@pytest.mark.usually("logit_ucb-dense", "ucrl_mnl-blocks", "ucrl_mnl_ol-dense")
@pytest.mark.parametrize(("name", "env"), list(product(EVERY_AGENT, FINITE)))
def test_conforms_with_a_gpus_form_of_the_sweep(name, env, monkeypatch):
    """The check compares that sweep with single runs, which keep a CPU's form."""

    def sweep(*arguments, **options):
        with gpu_form():
            return mj.sweep(*arguments, **options)

    monkeypatch.setattr("mnljax.conformance.agents.sweep", sweep)
    mj.check_agent(EVERY_AGENT[name](), FINITE[env])


@pytest.mark.usually("ucrl_mnl", "ucrl_vtr")
@pytest.mark.parametrize(
    "name", ["ucrl_mnl_ll", "ucrl_mnl", "orrl_mnl", "ucrl_vtr", "ucbvi", "psrl"]
)
def test_conforms_with_one_of_everything(name):
    env = mj.envs.from_arrays(**random_problem(S=1, A=1, U=1, d=1, H=1).arguments)
    mj.check_agent(EVERY_AGENT[name](), env)
