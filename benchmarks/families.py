"""The figures of docs/families.md: python -m benchmarks.families [TABLE ...]"""

import sys
import warnings
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks.contestants import scores
from benchmarks.reporting import cell, interval, print_table
from tests.oracles import cases

KEY, envs = jax.random.key(0), mj.envs
exp_ucrl, exp_psrl = mj.agents.exp_ucrl, mj.agents.exp_psrl


def entry(row) -> str:
    return interval(row["regret"], row["half_width"]) + ("" if row["learns"] else " ✗")


def learning() -> None:
    problems = {
        "blind river": envs.blind_river(),
        "lock": envs.lock(KEY),
        "decoy 8": envs.decoy_chain(KEY),
        "SysAdmin 5": envs.sysadmin(5),
    }
    agents = {
        "exp_ucrl": exp_ucrl(),
        "exp_psrl": exp_psrl(),
        "exp_psrl, Laplace": exp_psrl(sampler="laplace"),
        "exp_ucrl, theory": exp_ucrl(constants="theory"),
        "psrl": mj.agents.psrl(),
        "uniform": mj.agents.uniform(),
    }
    table = scores(problems, agents, 16)
    rows = ([name, *(entry(table.loc[env, name]) for env in problems)] for name in agents)
    print_table(["agent", *problems], rows)
    print(table["growth"].unstack().round(2))


def factors() -> None:
    def row(machines: int) -> list[object]:
        env = envs.sysadmin(machines)
        runs = [(env, exp_psrl()), (env, mj.agents.uniform())]
        if machines <= 5:
            runs.append((envs.flattened(env), mj.agents.psrl()))
        regrets = [mj.summary(mj.sweep(*run, 32, 500))["regret"].item() for run in runs]
        return [machines, env.model.states, env.model.dim, *regrets, "-"][:6]

    header = "machines", "states", "d", "exp_psrl", "uniform", "psrl, flattened"
    print_table(header, map(row, (3, 5, 7, 9)))


def regulator() -> None:
    agents = {
        "exp_ucrl": exp_ucrl(),
        "exp_psrl": exp_psrl(),
        "exp_psrl, no warm-up": exp_psrl(warm_up=0),
        "exp_ucrl, theory": exp_ucrl(constants="theory"),
    }
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # counted below
        results = mj.sweep(envs.laplacian(), agents, 1000, 400).squeeze("instance")

    def row(label: str) -> list[object]:
        own = results.sel(agent=label)
        regret, warm_up = own["regret"].values.astype(float), int(own["warm_up"])
        after = regret[:, warm_up:].sum(1)
        spans = (
            np.median(regret[:, a:b].sum(1)) for a, b in ((warm_up, 100), (100, 200), (200, 400))
        )
        worst = f"{after[np.isfinite(after)].max():.2g}"
        return [
            label,
            warm_up,
            regret[:, :warm_up].sum(1).mean(),
            *spans,
            worst,
            own["failed"].sum().item(),
        ]

    header = "agent", "warm-up", "its regret", "to 100", "to 200", "to 400", "worst", "non-finite"
    print_table(header, map(row, agents))


def warm_up() -> None:
    """Median and mean regret over 200 episodes, on systems other than the Laplacian."""
    drifts = [[1, 0.1], [0, 1]], 1.2 * np.eye(2)
    problems = [
        cases.linear(seed, *sizes, H=12)[0] for seed, sizes in enumerate([(2, 1), (4, 2), (5, 5)])
    ]
    problems += [
        envs.linear_quadratic(A, B, 1, 1, horizon=12)
        for A, B in zip(drifts, ([0, 1], 1), strict=True)
    ]

    def row(factory, steps: float) -> list[object]:
        agent = factory()
        agent = agent.replace(warm_up=agent.warm_up.replace(steps=steps))
        totals = mj.sweep(problems, agent, 256, 200)["cumulative_regret"].values[0, ..., -1]
        return [steps, *(f"{cell(np.median(x))} / {x.mean():.3g}" for x in totals)]

    for factory in (exp_psrl, partial(exp_ucrl, evaluations=12)):
        print_table(
            ["steps", *"abcde"], (row(factory, steps) for steps in (0.5, 1.0, 2.0, 3.0, 5.0))
        )


def coverage() -> None:
    """The bound is ‖θ*‖ itself, so that the radius gains nothing from a loose one."""
    problems = {"finite, d = 3": cases.family()[0], "Laplacian, d = 18": envs.laplacian()}

    def row(name: str, delta: float) -> list[object]:
        env = problems[name]
        env = env.with_theta(env.theta, bound=np.linalg.norm(env.theta))
        agent = exp_ucrl(constants="theory", delta=delta, evaluations=8, warm_up=6)
        covered = mj.sweep(env, agent, 1024, 500, diagnostics="covered")["covered"]
        return [name, delta, f"{covered.min('episode').mean():.1%}"]

    rows = (row(name, delta) for name in problems for delta in (0.05, 0.5))
    print_table(["family", "δ", "runs always covered"], rows)


def grid() -> None:
    def row(points: int) -> list[object]:
        env = envs.sinusoidal(points)
        agents = {"exp_psrl": exp_psrl(), "uniform": mj.agents.uniform()}
        table = mj.summary(mj.sweep(env, agents, 64, 20))
        learner = "{regret:.2f} ± {half_width:.2f}".format(**table.loc["exp_psrl"])
        return [
            points,
            f"{mj.optimal_value(env):.5f}",
            f"{table['regret']['uniform']:.3f}",
            learner,
        ]

    print_table(["points", "V*", "uniform", "exp_psrl"], map(row, (16, 31, 61, 121, 241)))


def bayesian() -> None:
    """Under its own prior, an exact sampler's θ is as likely to be better than θ* as worse."""
    drawn = envs.from_prior(KEY, envs.blind_river(), 1024, regularization=0.1)
    agents = {
        name: exp_psrl(regularization=0.1, sampler=name) for name in ("metropolis", "laplace")
    }
    results = mj.sweep(drawn, agents, 1, 500, diagnostics=["optimistic", "acceptance_rate"])
    means = results[["optimistic", "acceptance_rate"]].mean(["instance", "seed", "episode"])
    table = mj.summary(results).join(means.to_dataframe())
    columns = ["regret", "half_width", "optimistic", "acceptance_rate"]
    print_table(["sampler", *columns], table[columns].itertuples())


TABLES = {
    table.__name__: table
    for table in (learning, factors, regulator, warm_up, coverage, grid, bayesian)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
