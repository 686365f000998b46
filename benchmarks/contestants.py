"""The agents that the benchmarks compare, and what it means for one to learn."""

from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

import mnljax as mj
from mnljax.agents.presets.tuned import TUNED

FACTORIES = {
    name: getattr(mj.agents, name)
    for name in (
        "logit_ucb", "certified_ucb", "ucrl_mnl_ol", "ucrl_mnl_plus", "orrl_mnl", "rrl_mnl",
        "ucrl_mnl", "ucrl_mnl_ll", "ucrl_vtr", "psrl", "greedy",
    )
} | {
    f"ucbvi_{bonus}": partial(mj.agents.ucbvi, bonus=bonus) for bonus in ("bernstein", "hoeffding")
}  # fmt: skip
EXPONENTIAL = {"exp_ucrl": mj.agents.exp_ucrl, "exp_psrl": mj.agents.exp_psrl}
COSTLY = "ucrl_mnl_ll"
EPISODES = 2000
LEAST_REGRET = Path(__file__).with_name("least_regret.json")


def with_defaults(name: str, setting: dict[str, float], **options: int) -> mj.agents.Agent:
    """The agent as it would be with these defaults, which follow the scale of each instance."""
    with mock.patch.dict(TUNED[name], setting):
        return (FACTORIES | EXPONENTIAL)[name](**options)


def uniform_regret(env: mj.envs.FiniteEnv) -> float:
    """In one episode."""
    policy = mj.agents.uniform().plan(None, env.model, ()).policy
    return float(mj.optimal_value(env) - mj.policy_value(env, policy))


def scores(envs: dict, agents: dict, seeds: int) -> pd.DataFrame:
    """`summary` by instance and agent, with the share of uniform play's regret.

    An agent learns if that share is under a third, and the second half of the episodes adds under
    0.7 of what the first did.
    """
    results = mj.sweep(envs, agents, seeds, EPISODES)
    table = pd.concat({name: mj.summary(results.isel(instance=i)) for i, name in enumerate(envs)})
    uniform = pd.Series({name: EPISODES * uniform_regret(env) for name, env in envs.items()})
    table["share"] = table["regret"].div(uniform, level=0)
    return table.assign(learns=(table["share"] < 1 / 3) & ~(table["growth"] >= 0.7))
