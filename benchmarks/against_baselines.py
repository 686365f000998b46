"""UCRL-MNL-OL beside NumPy, plain `jit(vmap)` and a compiled loop, on many shapes."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks import baselines, floor, workload
from benchmarks.isolation import Timing, fresh_process, side_by_side
from benchmarks.reporting import best_seconds, print_table

AGENT = mj.agents.ucrl_mnl_ol(
    radius=workload.RADIUS, step_size=workload.STEP_SIZE, regularization=workload.REGULARIZATION
)
SMALL, MEDIUM = (tuple(size.values()) for size in workload.SIZES.values())
# S, A, U, d, H
SHAPES = [
    (6, 2, 3, 4, 10),
    (12, 3, 2, 20, 6),
    (50, 6, 3, 12, 15),
    (150, 3, 8, 6, 8),
    (200, 5, 5, 24, 10),
    (30, 4, 3, 26, 8),
    (50, 4, 4, 32, 10),
]
CLIFFS = {  # the shape, instances and seeds
    "d = 64": ((20, 4, 4, 64, 10), 1, 32),
    "U = 64": ((100, 4, 64, 8, 10), 1, 32),
    "A = 256": ((20, 256, 4, 8, 10), 1, 32),
    "S = 10,000": ((10_000, 4, 4, 8, 10), 1, 32),
    "one seed, small": (SMALL, 1, 1),
    "one seed, medium": (MEDIUM, 1, 1),
    "one seed, d = 64": ((20, 4, 4, 64, 10), 1, 1),
    "37 seeds": (SMALL, 1, 37),
    "1,000 instances": (SMALL, 1000, 1),
}
_OPERATIONS = 3e10  # in one job of a fast contestant


def environment(mdp: workload.Instance, bound: float | None = None) -> mj.envs.FiniteEnv:
    arrays = mdp.features, mdp.successors, mdp.rewards, mdp.theta
    return mj.envs.from_arrays(*arrays, horizon=len(mdp.theta), bound=bound or mdp.bound)


def _swept(envs: list, seeds: int, episodes: int) -> float:
    results = mj.sweep(envs, AGENT, seeds, episodes, progress=False)
    return float(results["optimal_value"].values.mean() - results["regret"].values.mean())


def through_sweep(mdp: workload.Instance, runs: int, episodes: int) -> baselines.Job:
    return partial(_swept, [environment(mdp)], runs, episodes)


def with_tight_ball(mdp: workload.Instance, runs: int, episodes: int) -> baselines.Job:
    """The bound is the norm of θ, so that projections are frequent."""
    return partial(_swept, [environment(mdp, mdp.bound / 2)], runs, episodes)


def over_instances(mdps: list[workload.Instance], runs: int, episodes: int) -> baselines.Job:
    return partial(_swept, list(map(environment, mdps)), 1, episodes)


def through_vmap(mdp: workload.Instance, runs: int, episodes: int) -> baselines.Job:
    env, keys = environment(mdp), jax.random.split(jax.random.key(0), runs)
    batched = jax.jit(jax.vmap(lambda key: mj.run(key, env, AGENT, episodes).regret.mean()))
    return lambda: float(mj.optimal_value(env) - batched(keys).mean())


def through_run(mdp: workload.Instance, runs: int, episodes: int) -> baselines.Job:
    env, key = environment(mdp), jax.random.key(0)
    return lambda: float(mj.optimal_value(env) - mj.run(key, env, AGENT, episodes).regret.mean())


def _built(
    build: Callable, shape: tuple, instances: int, runs: int, episodes: int
) -> baselines.Job:
    mdps = [workload.random_instance(seed, *shape) for seed in range(instances)]
    if build.__module__ == baselines.__name__:
        mdps = [mdp.anchored() for mdp in mdps]
    return build(mdps if instances > 1 else mdps[0], runs, episodes)


def race(
    shape: tuple, entries: dict[str, tuple], instances: int = 1
) -> dict[str, tuple[float, Timing]]:
    """Episodes a second, and the timing, of each (builder, runs, share of the usual work)."""
    builders, played = {}, {}
    for name, (build, runs, share) in entries.items():
        episodes = max(int(share * _OPERATIONS / (floor.operations(*shape) + 5e4) / runs), 3)
        builders[name] = partial(_built, build, shape, min(instances, runs), runs, episodes)
        played[name] = runs * episodes
    return {name: (played[name] / x.warm, x) for name, x in side_by_side(builders).items()}


def _entries(runs: int) -> dict[str, tuple]:
    return {
        "NumPy, one core": (baselines.numpy_loop, 1, 0.005),
        "plain `jit(vmap)`": (baselines.plain_vmap, runs, 0.05),
        "compiled loop (Numba)": (baselines.compiled_loop, runs, 1),
        "`sweep`": (through_sweep, runs, 1),
        "`jit(vmap(run))`": (through_vmap, runs, 1),
        "`sweep`, tight ball": (with_tight_ball, runs, 1),
        "`run`, one seed": (through_run, 1, 0.1),
    }


def headline() -> None:
    """Where runs and episodes are the same, so should the mean value of the policies be."""
    with fresh_process() as process:
        multiply_adds, bandwidth = process.submit(floor.peak_rates).result()
    print(f"Peaks: {multiply_adds / 1e9:,.0f} G multiply-adds/s, {bandwidth / 1e9:,.0f} GB/s\n")
    for size, shape in zip(workload.SIZES, (SMALL, MEDIUM), strict=True):
        found, needs = (
            race(shape, _entries(256)),
            (floor.operations(*shape), floor.own_bytes(*shape)),
        )
        most = min(multiply_adds / needs[0], bandwidth / needs[1])
        print(
            f"{size}: {needs[0]:,.0f} operations, {needs[1]:,} bytes, so {most:,.0f} episodes/s\n"
        )
        loop = found["compiled loop (Numba)"][0]
        print_table(
            [size, "episodes/s", "× loop", "× floor", "compile, s", "peak MB", "mean value"],
            (
                [name, rate, rate / loop, most / rate, f"{x.compiling:.1f}", x.megabytes, x.answer]
                for name, (rate, x) in found.items()
            ),
        )


def shapes() -> None:
    def row(shape: tuple) -> list[object]:
        plain, loop, sweep, mapped = race(shape, dict(list(_entries(128).items())[1:5])).values()
        ratios = sweep[0] / loop[0], mapped[0] / plain[0]
        return [str(shape), plain[0], loop[0], sweep[0], mapped[0], *ratios, sweep[1].compiling]

    rates = "plain", "loop", "`sweep`", "`jit(vmap(run))`"
    ratios = "`sweep` over loop", "`jit(vmap(run))` over plain"
    print_table(["S, A, U, d, H", *rates, *ratios, "compile, s"], map(row, SHAPES))


def cliffs() -> None:
    def row(name: str, shape: tuple, instances: int, seeds: int) -> list[object]:
        runs = instances * seeds
        entries = dict(list(_entries(runs).items())[:2])
        entries["ours"] = (
            over_instances if instances > 1 else through_sweep,
            runs,
            0.2 if runs == 1 else 1,
        )
        rates, timings = zip(*race(shape, entries, instances).values(), strict=True)
        plain, ours = timings[1:]
        return [
            name,
            *rates,
            rates[2] / max(rates[:2]),
            ours.compiling,
            plain.megabytes,
            ours.megabytes,
        ]

    header = (
        "",
        "NumPy",
        "plain",
        "`sweep`",
        "over the faster",
        "compile, s",
        "plain, MB",
        "`sweep`, MB",
    )
    print_table(header, (row(name, *case) for name, case in CLIFFS.items()))


def blocks() -> None:
    """Tabular features, on longer and longer rivers."""
    envs = [mj.envs.blind_river(states, 10) for states in (10, 100, 1000, 10_000)]
    counts = {env.model.parameter_shape[1]: env for env in envs}
    jobs = {n: partial(_swept, [env], 32, 200_000 // n) for n, env in counts.items()}
    each = [1e9 * took / (32 * (200_000 // n) * n) for n, took in best_seconds(jobs).items()]
    print_table(["blocks", *map("{:,}".format, counts)], [["ns per block and episode", *each]])


def constant() -> None:
    """The cost of 1,000 episodes from episode 100, and from episode 100,000."""
    env, key = environment(workload.random_instance(0, *SMALL)), jax.random.key(0)
    states = {done: mj.run(key, env, AGENT, done).state for done in (100, 100_000)}

    def resume(done: int) -> np.ndarray:
        more = mj.run(key, env, AGENT, 1000, state=states[done], first_episode=done + 1)
        return np.asarray(more.regret)

    times = best_seconds({done: partial(resume, done) for done in states}, rounds=10)
    print_table(
        ["from episode", "µs per episode", "bytes of state"],
        (
            [done, 1000 * times[done], sum(leaf.nbytes for leaf in jax.tree.leaves(state))]
            for done, state in states.items()
        ),
    )
