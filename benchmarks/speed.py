"""UCRL-MNL-OL through `sweep`, beside three baselines: python -m benchmarks.speed"""

import argparse
from functools import partial

import jax
import numpy as np

import mnljax as mj
from benchmarks import baselines, workload
from benchmarks.reporting import best_seconds, print_setup, print_table, seconds

AGENT = mj.agents.ucrl_mnl_ol(
    radius=workload.RADIUS, step_size=workload.STEP_SIZE, regularization=workload.REGULARIZATION
)
EPISODES = {"small": 400, "medium": 40}


def environment(mdp: workload.Instance, bound: float) -> mj.envs.FiniteEnv:
    arrays = mdp.features, mdp.successors, mdp.rewards, mdp.theta
    return mj.envs.from_arrays(*arrays, horizon=len(mdp.theta), bound=bound)


def through_sweep(mdp: workload.Instance, runs: int, episodes: int, tight: bool = False):
    """With a tight ball the bound is the norm of θ, so that projections are frequent."""
    env = environment(mdp, mdp.bound / 2 if tight else mdp.bound)

    def job() -> float:
        results = mj.sweep(env, AGENT, runs, episodes, progress=False)
        return float((results["optimal_value"] - results["regret"]).mean())

    return job


def through_vmap(mdp: workload.Instance, runs: int, episodes: int):
    env, keys = environment(mdp, mdp.bound), jax.random.split(jax.random.key(0), runs)
    batched = jax.jit(jax.vmap(lambda key: mj.run(key, env, AGENT, episodes).regret))
    return lambda: float(mj.optimal_value(env) - batched(keys).mean())


def compare(size: str, runs: int) -> None:
    mdp, episodes = workload.random_instance(0, **workload.SIZES[size]), EPISODES[size]
    builders = {
        "NumPy, one core": (baselines.numpy_loop, 4),
        "plain `jit(vmap)`": (baselines.plain_vmap, runs),
        "compiled loop (Numba)": (baselines.compiled_loop, runs),
        "`sweep`": (through_sweep, runs),
        "`sweep`, tight ball": (partial(through_sweep, tight=True), runs),
        "`jit(vmap(run))`": (through_vmap, runs),
        "`run`, one seed": (through_vmap, 1),
    }
    jobs = {name: build(mdp, count, episodes) for name, (build, count) in builders.items()}
    first = {name: seconds(job) for name, job in jobs.items()}
    warm = best_seconds(jobs)
    rate = {name: count * episodes / warm[name] for name, (_, count) in builders.items()}
    print_table(
        [size, "episodes/s", "× compiled loop", "compile, s", "mean value played"],
        (
            [
                name,
                rate[name],
                f"{rate[name] / rate['compiled loop (Numba)']:.2f}",
                f"{max(first[name] - warm[name], 0):.1f}",
                f"{job():.3f}",
            ]
            for name, job in jobs.items()
        ),
    )


def late_against_early() -> None:
    """The cost of 1,000 episodes from episode 100, and from episode 100,000."""
    mdp, key = workload.random_instance(0, **workload.SIZES["small"]), jax.random.key(0)
    env = environment(mdp, mdp.bound)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=256, help="a GPU needs 10,000 or more")
    runs = parser.parse_args().runs
    print_setup()
    for size in EPISODES:
        compare(size, runs)
    late_against_early()
