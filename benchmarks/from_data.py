"""From a table or a function to an environment: python -m benchmarks.from_data [SECTION ...]"""

import sys
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.envs import Outcome


def choice_table(sizes: np.ndarray, dim: int, strength: float = 1) -> pd.DataFrame:
    """Shuffled, with text ids and columns in units from 10⁻² to 10⁴."""
    rng, ids = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    features = rng.normal(size=(len(ids), dim))
    utility = features @ rng.normal(size=dim) * strength / dim**0.5 + rng.gumbel(size=len(ids))
    table = pd.DataFrame((features + 3) * np.logspace(-2, 4, dim))
    best = pd.Series(utility).groupby(ids).transform("max")
    table = table.assign(id="c" + pd.Series(ids).astype(str), choice=utility == best)
    return table.sample(frac=1, random_state=0)


def choices() -> None:
    ragged = np.append(np.random.default_rng(0).integers(2, 9, 180_000), 100_000)
    fours = np.full(250_000, 4)
    cases = [
        ("sets of 4", fours[:250], 5),
        ("sets of 4", fours, 5),
        ("sets of 2", np.full(500_000, 2), 5),
        ("sets of 2 to 8, and one of 100,000", ragged, 5),
        ("sets of 4, nearly certain", fours, 5, 10),
        ("sets of 4", fours, 10),
        ("sets of 4", fours, 20),
    ]

    def rows() -> Iterator[list]:
        for name, sizes, dim, *strength in cases:
            table = choice_table(sizes, dim, *strength)
            fit = partial(mj.fit_choices, table, features=range(dim))
            yield [name, len(table), dim, best_seconds({"": fit})[""]]

    print_table(["Choices", "rows", "d", "seconds"], rows())


def sale(stock: tuple[int, ...], price: int) -> list[Outcome]:
    """Four outcomes, of which a sold-out product's is left out."""
    sales = [
        Outcome((*stock[:i], left - 1, *stock[i + 1 :]), (1, price, i, left % 7), price)
        for i, left in enumerate(stock)
        if left
    ]
    return [Outcome(stock, (0, 0, 0, 0)), *sales]


def shop(units: int) -> mj.envs.FiniteEnv:
    return mj.envs.from_function(sale, (units,) * 3, range(4), [1, -0.5, 0.1, 0.1], 3 * units)


def peak_megabytes(job: Callable) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def refusal() -> None:
    try:
        mj.envs.from_function(lambda n, _: [(2 * n, 0), (2 * n + 1, 1)], 1, [0], [1], 100)
    except ValueError as error:
        print(error)


def functions() -> None:
    shop(1)

    def rows() -> Iterator[list]:
        for units in 4, 21, 46, 66:
            model, build = shop(units).model, partial(shop, units)
            outcomes, took = int(model.mask.sum()), seconds(build)
            size = peak_megabytes(build)
            yield [model.states, outcomes, took, 1e6 * took / outcomes, size, 1e6 * size / outcomes]

    print_table(["States", "outcomes", "seconds", "µs each", "MB", "bytes each"], rows())
    print(f"That took {seconds(refusal):.1f} s.\n")


def shops() -> None:
    def rows() -> Iterator[list]:
        rng = np.random.default_rng(0)
        for products, stock, types in (4, None, 2), (40, None, 5), (5, 4, 3):
            given = rng.normal(size=(products, 3)), rng.random(products), np.ones((types, 3)), 12
            options = {"inventory": stock, "shelf": 2, "customers": np.full(types, 1 / types)}
            build = partial(mj.envs.from_assortment, *given, **options)
            outcomes, took = int((model := build().model).mask.sum()), seconds(build)
            yield [products, stock or "unlimited", types, model.states, outcomes, took]

    print_table(["Products", "stock", "types", "states", "outcomes", "seconds"], rows())


def labels() -> None:
    import matplotlib.pyplot as plt

    def timed(units: int, episodes: int) -> dict[str, float]:
        env, agent = shop(units), mj.agents.logit_ucb()
        policy, rng = mj.optimal_policy(env), np.random.default_rng(0)
        states = [
            env.model.labels.states[x] for x in rng.integers(1, env.model.states, episodes * 1000)
        ]
        table = choice_table(np.full(250, 4), 4)
        found, small = mj.fit_choices(table, features=range(4)), shop(min(units, 6))
        history = partial(mj.analysis.estimate_history, agent, small, episodes)
        jobs = {
            "`labelled` policy": lambda: mj.labelled(env, policy),
            "`policy_value` of a function": lambda: mj.policy_value(env, lambda *_: 1),
            "`logged` by labels": lambda: mj.logged(env.model, states, [1] * len(states), states),
            "`warm_start` from a fit": lambda: mj.warm_start(agent, env.model, found),
            "`plot.policy`": lambda: mj.plot.policy(env, policy).figure.canvas.draw(),
            "`plot.estimates`": lambda: mj.plot.estimates(history())[0].figure.canvas.draw(),
        }
        times = best_seconds(jobs, rounds=2)
        plt.close("all")
        return times

    small, large = timed(2, 10), timed(30, 1000)
    print_table(["Seconds", "small", "large"], ([x, small[x], large[x]] for x in small))


SECTIONS = {job.__name__: job for job in (choices, functions, shops, labels)}

if __name__ == "__main__":
    print_setup()
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
