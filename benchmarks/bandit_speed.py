"""Rounds a second in bandits: python -m benchmarks.bandit_speed [constant] [rows] [growth]"""

import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from scipy.special import softmax

import mnljax as mj
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds
from mnljax.experiments.catalogue import PLAIN_AGENTS
from tests.oracles import bandits

SIZES = {"10 arms": (10, 2, 1), "100 items": (100, 5, 5), "10,000 items": (10_000, 50, 5)}
STEPS = {"radius": 1.0, "step_size": 1.0, "regularization": 1.0}
BOUND = 4
play = partial(mj.sweep, digits=1, progress=False)


def problem(count: int, dim: int, shelf: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fixed items, their prices and θ."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count + 1, dim))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points[1:], rng.uniform(size=count) if shelf > 1 else np.ones(count), 2 * points[0]


def environment(*size: int) -> mj.envs.Env:
    items, prices, theta = problem(*size)
    if size[2] == 1:
        return mj.envs.logistic_bandit(items, theta, BOUND)
    return mj.envs.assortment_bandit(items, prices, theta, size[2], BOUND)


def compiled_loop(count: int, d: int, size: int, runs: int, rounds: int) -> Callable[[], float]:
    """The OMD agent in float32 on every core. It rescales into the ball in place of projecting."""
    from numba import njit, prange

    f32, fast = np.float32, partial(njit, fastmath=True, error_model="numpy")
    items, prices, truth = (x.astype(f32) for x in problem(count, d, size))
    best = float(mj.optimal_value(environment(count, d, size)))

    @fast(inline="always")
    def whitener(matrix, out):
        for i in range(d):
            for j in range(i + 1):
                rest = matrix[i, j]
                for k in range(j):
                    rest -= out[i, k] * out[j, k]
                out[i, j] = np.sqrt(rest) if i == j else rest / out[j, j]
        for i in range(d):
            out[i, i] = f32(1) / out[i, i]
            for j in range(i):
                rest = f32(0)
                for k in range(j, i):
                    rest -= out[i, k] * out[k, j]
                out[i, j] = rest * out[i, i]

    @fast(inline="always")
    def chances(items, shelf, filled, theta, p):
        total = f32(1)
        for place in range(filled):
            logit = f32(0)
            for i in range(d):
                logit += items[shelf[place], i] * theta[i]
            p[place] = np.exp(logit)
            total += p[place]
        for place in range(filled):
            p[place] /= total

    @fast(inline="always")
    def add_curvature(items, shelf, filled, theta, p, mean, base, out):
        chances(items, shelf, filled, theta, p)
        for i in range(d):
            mean[i] = 0
            for place in range(filled):
                mean[i] += p[place] * items[shelf[place], i]
            for j in range(i + 1):
                entry = base[i, j] - mean[i] * mean[j]
                for place in range(filled):
                    entry += p[place] * items[shelf[place], i] * items[shelf[place], j]
                out[i, j] = entry

    @fast(inline="always")
    def best_shelf(utilities, prices, shelf, scores):
        for n in range(count):
            utilities[n] = np.exp(utilities[n])
        earned = f32(0)
        while True:
            scores[:] = 0
            for n in range(count):
                score, place = utilities[n] * (prices[n] - earned), size - 1
                if score > scores[place]:
                    while place and score > scores[place - 1]:
                        scores[place], shelf[place] = scores[place - 1], shelf[place - 1]
                        place -= 1
                    scores[place], shelf[place] = score, n
            filled, paid, total = 0, f32(0), f32(1)
            while filled < size and scores[filled] > 0:
                paid += utilities[shelf[filled]] * prices[shelf[filled]]
                total += utilities[shelf[filled]]
                filled += 1
            if paid / total <= earned * f32(1 + 1e-6):
                return filled
            earned = paid / total

    @fast(parallel=True)
    def sweep(items, columns, prices, truth):
        regret = np.zeros(runs)
        for run in prange(runs):
            matrix, metric, root = np.eye(d, dtype=f32), np.eye(d, dtype=f32), np.eye(d, dtype=f32)
            theta, mean, half = np.zeros(d, f32), np.zeros(d, f32), np.zeros(d, f32)
            shelf, p, scores = np.zeros(size, np.int64), np.zeros(size, f32), np.zeros(size, f32)
            utilities, squares, white = (
                np.zeros(count, f32),
                np.zeros(count, f32),
                np.zeros((d, count), f32),
            )
            for _ in range(rounds):
                whitener(matrix, root)
                if d > 16:
                    np.dot(root, columns, white)
                utilities[:], squares[:] = 0, 0
                for i in range(d):
                    for n in range(count):
                        own = white[i, n] if d > 16 else f32(0)
                        for j in range(0 if d > 16 else d):
                            own += root[i, j] * columns[j, n]
                        squares[n] += own * own
                        utilities[n] += theta[i] * columns[i, n]
                for n in range(count):
                    utilities[n] += np.sqrt(squares[n])
                if size == 1:
                    shelf[0], filled = utilities.argmax(), 1
                else:
                    filled = best_shelf(utilities, prices, shelf, scores)
                chances(items, shelf, filled, truth, p)
                draw, bought, earned = np.random.random(), -1, f32(0)  # noqa: NPY002
                for place in range(filled):
                    earned += p[place] * prices[shelf[place]]
                    bought = shelf[place] if 0 <= draw < p[place] else bought
                    draw -= p[place]
                regret[run] += best - earned
                add_curvature(items, shelf, filled, theta, p, mean, matrix, metric)
                whitener(metric, root)
                for i in range(d):
                    mean[i] -= items[bought, i] if bought >= 0 else f32(0)
                    half[i] = 0
                    for j in range(i + 1):
                        half[i] += root[i, j] * mean[j]
                length = f32(0)
                for i in range(d):
                    for j in range(i, d):
                        theta[i] -= root[j, i] * half[j]
                    length += theta[i] ** 2
                if length > BOUND**2:
                    theta *= f32(BOUND) / np.sqrt(length)
                add_curvature(items, shelf, filled, theta, p, mean, matrix, matrix)
        return regret.mean()

    return partial(sweep, items, items.T.copy(), prices, truth)


def constant() -> None:
    from threadpoolctl import threadpool_limits

    def row(label: str, runs: int, rounds: int) -> list[object]:
        env = environment(*SIZES[label])
        loop = compiled_loop(*SIZES[label], runs, rounds)
        jobs = {
            "loop": threadpool_limits.wrap(1, "blas")(loop),
            "omd": partial(play, env, mj.agents.ofu_mnl_plus(**STEPS), runs, rounds),
            "logit": partial(play, env, mj.agents.logit_ucb(), runs, rounds),
        }
        regrets = jobs["loop"](), float(jobs["omd"]()["cumulative_regret"][..., -1].mean())
        took = best_seconds(jobs, 2)
        return [
            label,
            *(runs * rounds / x for x in took.values()),
            took["loop"] / took["omd"],
            *regrets,
        ]

    cases = ("10 arms", 1024, 20_000), ("100 items", 256, 4000), ("10,000 items", 16, 200)
    header = "", "Numba", "OMD", "logit_ucb", "OMD over Numba", "Numba's regret", "OMD's"
    print_table(header, (row(*case) for case in cases))


def scipy_loop(learner: type, size: tuple[int, int, int], rounds: int) -> None:
    (items, prices, theta), rng = problem(*size), np.random.default_rng(0)
    agent = learner(size[1], BOUND, size[2])
    agent.tolerance = 1e-6  # SciPy's own
    for _ in range(rounds):
        utilities, earned = agent.utilities(items), 0
        while True:
            scores = np.exp((utilities - utilities.max()).clip(-700)) * (prices - earned)
            shelf = np.argpartition(-scores, size[2])[: size[2]]
            shelf = shelf[scores[shelf] >= 0]
            before, earned = earned, bandits.revenue(utilities[shelf], prices[shelf])
            if size[2] == 1 or earned <= before + 1e-9 or earned >= prices.max():
                break
        p = softmax(np.append(0, items[shelf] @ theta))
        agent.learn(items[shelf], rng.choice(len(p), p=p))


def rows() -> None:
    """With theory constants. The SciPy loop is one run, and is credited with two cores."""

    def row(name: str, learner: type, label: str, runs: int, rounds: int) -> list[object]:
        env, agent = environment(*SIZES[label]), PLAIN_AGENTS[name](constants="theory")
        own = runs * rounds / best_seconds({"": partial(play, env, agent, runs, rounds)}, 2)[""]
        loop = 2 * rounds / seconds(partial(scipy_loop, learner, SIZES[label], rounds))
        return [name, label, rounds, loop, own, own / loop]

    cases = [
        ("ofuglb", bandits.Ofuglb, "10 arms", 32, 500),
        ("ofuglb_e", bandits.OfuglbE, "10 arms", 256, 1000),
        ("ucb_mnl", bandits.UcbMnl, "100 items", 64, 1000),
        ("ucb_mnl", bandits.UcbMnl, "10,000 items", 8, 200),
    ]
    print_table(["", "", "rounds", "SciPy", "sweep", "ratio"], (row(*case) for case in cases))


def growth() -> None:
    """Microseconds a round, by the rounds so far with fresh arms, and by the number of items."""

    def row(label: str, env: mj.envs.Env, name: str, runs: int, rounds: int) -> list[object]:
        job = partial(play, env, PLAIN_AGENTS[name](), runs, rounds)
        return [name, label, rounds, 1e6 * best_seconds({"": job}, 2)[""] / runs / rounds]

    fresh = mj.envs.random_arms(jax.random.key(0))
    cases = [("fresh arms", fresh, "ofuglb_e", 128, n) for n in (1000, 4000)]
    cases += [("fresh arms", fresh, "glb_omd", 4096, n) for n in (1000, 4000)]
    cases += [
        (f"{n} items", environment(n, 5, 5), "ofu_mnl_plus", 32, 10**6 // n) for n in (1000, 10_000)
    ]
    print_table(["", "", "rounds", "µs a round"], (row(*case) for case in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (constant, rows, growth)}
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
