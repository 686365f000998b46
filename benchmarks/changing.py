"""Problems that change, and unknown rewards: python -m benchmarks.changing [PART ...]

The parts are forgetting, rewards, guarantee and speed.
"""

import sys
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks import workload
from benchmarks.contestants import EPISODES, uniform_regret
from benchmarks.reporting import best_seconds, interval, print_setup, print_table

KEY = jax.random.key(0)
FACTORS = [0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 0.999]


def forgetting() -> None:
    """`logit_ucb` over 3,000 episodes. The suite never changes."""
    envs = {
        "switch at 2,001": mj.envs.abrupt_switch(KEY, at=2001),
        "slow rotation": mj.envs.slow_rotation(KEY),
        "fresh features": mj.envs.fresh_features(KEY),
        "random start": mj.envs.random_start(KEY),
    }
    logit_ucb = mj.agents.logit_ucb
    both = {"none": logit_ucb(), "auto": logit_ucb(forgetting="auto")}
    fixed = {f"{factor}": logit_ucb(forgetting=factor) for factor in FACTORS}
    others = {"restarts every 500": mj.agents.restarting(logit_ucb(), 500)}
    for problems, agents in (envs, both | fixed | others), (mj.envs.suite(KEY), both):
        table = mj.summary(mj.sweep(problems, agents, 64, 3000, digits=1))[["regret", "half_width"]]
        rows = [[name, *(interval(*table.loc[env, name]) for env in problems)] for name in agents]
        means = table["regret"].unstack().loc[list(problems)]
        best = means.drop(columns=["auto", *others], errors="ignore").min(axis=1)
        rows.append(["auto over the best factor", *means["auto"] / best])
        print_table(["forgetting", *problems], rows)


def rewards() -> None:
    """An agent learns if it has under a third of uniform play's regret, and is slowing down."""
    suite, names = mj.envs.suite(KEY), ("logit_ucb", "ucrl_mnl_ol", "certified_ucb", "psrl")
    agents = {name: getattr(mj.agents, name)() for name in names}
    uniform = EPISODES * np.array(list(map(uniform_regret, suite.values())))
    for noise in "bernoulli", 0.3:
        envs = {name: mj.envs.unknown_rewards(env, noise) for name, env in suite.items()}
        curves = mj.sweep(envs, agents, 32, EPISODES, digits=1)["cumulative_regret"].mean("seed")
        whole, half = (curves.sel(episode=n).values for n in (EPISODES, EPISODES // 2))
        rows = (
            [
                name,
                *(f"{x:,.0f} ({x / y - 1:.2f})" for x, y in zip(own, early, strict=True)),
                np.exp(np.log(own).mean()),
                str(((own < uniform / 3) & (own < 1.7 * early)).sum()),
            ]
            for name, own, early in zip(names, whole, half, strict=True)
        )
        header = f"noise {noise}: regret (second half over first)", *suite, "geometric mean"
        print_table([*header, "learnt"], [*rows, ["uniform", *uniform, "", ""]])


def guarantee() -> None:
    suite, hidden = mj.envs.suite(KEY), mj.envs.unknown_rewards
    decoy = np.stack(np.broadcast_arrays(np.arange(8)[:, None] == 7, np.arange(6) == 0), axis=-1)
    decoy[7, :, 1] = False
    river = np.asarray(suite["blind river"].model.next_states)
    table = np.zeros((6, 2, 6))
    chances = suite["blind river"].model.by_state(
        np.asarray(suite["blind river"].dynamics().probabilities)
    )
    np.add.at(table, (*np.indices(river.shape)[1:3], river), chances)
    paid = suite["blind river"].model.as_written()["rewards"][0]
    envs = {name: hidden(env) for name, env in suite.items()} | {
        "decoy 8, normal": hidden(suite["decoy 8"], 0.3),
        "decoy 8, linear": hidden(suite["decoy 8"], 0.3, decoy),
        "river, no support": hidden(mj.envs.from_tabular(table, paid, 20, known_support=False)),
    }
    agent, asked = mj.agents.certified_ucb(0.05), ["optimistic_share"]
    results = mj.sweep(envs, agent, 1000, 500, diagnostics=asked)
    holds = {
        "optimism": results["optimistic_share"] > 1 - 1e-6,
        "certificate": results["certificate"] >= results["regret"],
    }
    rows = [[name, *(~x[0].all("episode")).sum("seed").values] for name, x in holds.items()]
    last = ["the last certificate", *results["certificate"][0, ..., -1].mean("seed").values]
    print_table(["runs of 1,000 in which it ever fails", *envs], [*rows, last])


def speed() -> None:
    """Each environment's time, over that of the constant one with its sizes."""

    def rows(size: str, name: str) -> list[object]:
        sizes, envs = workload.SIZES[size], mj.envs
        plain, other = (envs.random_mnl(jax.random.key(n), **sizes) for n in (0, 1))
        shared = envs.random_mnl(KEY, **sizes, shared=True)
        seeds, episodes = (256, 400) if size == "small" else (64, 100)
        cases = {
            "constant": plain,
            "shared": shared,
            "switch": envs.switching([plain, plain.with_theta(other.theta)], [episodes // 2]),
            "switch of all": envs.switching([plain, other], [episodes // 2]),
            "rotation": envs.slow_rotation(KEY, **sizes),
            "start": envs.random_start(KEY, **sizes),
            "features": envs.fresh_features(KEY, **sizes),
            "Bernoulli": envs.unknown_rewards(plain),
            "normal": envs.unknown_rewards(plain, 0.3),
        }
        play = partial(mj.sweep, seeds=seeds, episodes=episodes, digits=1, progress=False)
        agent = getattr(mj.agents, name)()
        took = best_seconds({label: partial(play, env, agent) for label, env in cases.items()})
        base = dict.fromkeys(cases, took["constant"]) | {"rotation": took["shared"]}
        ratios = (took[label] / base[label] for label in list(cases)[2:])
        return [name, size, seeds * episodes / took["constant"], *ratios]

    header = "switch of θ", "switch of all", "rotation", "start", "fresh features", "Bernoulli"
    cases = ((size, name) for name in ("ucrl_mnl_ol", "logit_ucb") for size in workload.SIZES)
    print_table(["", "", "constant, episodes/s", *header, "normal"], (rows(*x) for x in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forgetting, rewards, guarantee, speed)}
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
