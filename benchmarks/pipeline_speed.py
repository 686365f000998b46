"""Gradients, logged data and adapters, small and large: python -m benchmarks.pipeline_speed"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import mnljax as mj
from benchmarks import workload
from benchmarks.learning_problems import Network, related_instance, uniform_play
from benchmarks.reporting import best_seconds, print_setup, print_table

KEY = jax.random.key(0)
EPISODES = 1000


def gradients(size: str) -> Iterator[list[object]]:
    """With respect to the features, step size, regularisation and radius."""
    env = mj.envs.random_mnl(KEY, **workload.SIZES[size])
    episodes = uniform_play(KEY, env, EPISODES)

    def run(settings, features):
        own, agent = env.model.replace(features=features), mj.agents.ucrl_mnl_ol(**settings)
        played = mj.run(KEY, mj.envs.misspecified(env, own), agent, EPISODES)
        return played.regret.sum() + agent.plan(KEY, own, played.state).q.sum()

    def replay(settings, features):
        own = env.model.replace(features=features)
        return mj.replay(mj.agents.ucrl_mnl_ol(**settings), own, episodes).loss.sum()

    point = {"step_size": 1.0, "regularization": 1.0, "radius": 0.1}, env.model.features
    for function in run, replay:
        versions = function, jax.value_and_grad(function, (0, 1))
        compiled = [jax.jit(version).lower(*point).compile() for version in versions]
        jobs = {str(i): partial(waited, job, *point) for i, job in enumerate(compiled)}
        plain, slope = best_seconds(jobs).values()
        memory = compiled[1].memory_analysis().temp_size_in_bytes / 1e6
        yield [f"`{function.__name__}`, {size}", 1e3 * plain, slope / plain, memory]


def waited(job: Callable, *arguments: object) -> object:
    return jax.block_until_ready(job(*arguments))


def offline(large: bool) -> Iterator[tuple[str, str, Callable[[], object]]]:
    env = mj.envs.random_mnl(KEY, **workload.SIZES["medium" if large else "small"])
    count, model = 100_000 if large else 100, env.model
    episodes, agent = jax.device_get(uniform_play(KEY, env, count)), mj.agents.logit_ucb()
    steps = episodes.states[:, :-1], episodes.actions, episodes.states[:, 1:]
    states, actions, following = (x.ravel() for x in steps)
    stages, size = np.arange(len(states)) % model.horizon, f"{len(states):,} rows"
    yield (
        "`logged`",
        size,
        partial(mj.logged, model, states, actions, next_states=following, stages=stages),
    )
    yield "`fit`", size, partial(mj.fit, model, episodes)
    yield "`replay`", size, partial(mj.replay, agent, model, episodes)

    def live():
        state = agent.init(model)
        for k in range(100):
            np.asarray(agent.plan(KEY, model, state).policy)
            state = agent.update(
                model, state, mj.Trajectory(episodes.states[k], episodes.actions[k])
            )
        return state

    yield "100 × `plan` and `update`", f"S = {model.states}", live
    inputs, envs = zip(*(related_instance(i, 500 if large else 20) for i in range(16)), strict=True)
    network = Network(width=256 if large else 64)
    learn = partial(mj.learn_features, KEY, network, list(inputs), list(envs), steps=1000)
    yield "`learn_features`, 1,000 steps", f"width {network.width}", learn


def optimizer(large: bool) -> Iterator[tuple[str, str, Callable[[], object]]]:
    dim, batch = (256, 64) if large else (8, 1)
    omd, data = mj.interop.omd(), jax.random.normal(KEY, (100, batch, 4, dim))

    def step(carry, features):
        theta, state = carry
        grads = jax.grad(lambda theta: -jax.nn.log_softmax(features @ theta)[:, 0].sum())(theta)
        updates, state = omd.update(grads, state, theta, features=features)
        return (optax.apply_updates(theta, updates), state), None

    start = jnp.zeros(dim), omd.init(jnp.zeros(dim))
    train = jax.jit(partial(jax.lax.scan, step))
    yield "`omd`, 100 steps", f"d = {dim}, batch {batch}", partial(train, start, data)


def adapters(large: bool) -> Iterator[tuple[str, str, Callable[[], object]]]:
    lake = gymnasium.make("FrozenLake-v1", desc=generate_random_map(100 if large else 4, seed=0))
    size = f"S = {lake.observation_space.n:,}"
    yield "`from_gymnasium`", size, partial(mj.envs.from_gymnasium, lake)
    shop = {"products": 8, "stock": 2, "shelf": 3} if large else {}
    yield (
        "`assortment`",
        "S = 6,561" if large else "S = 81",
        partial(mj.envs.assortment, KEY, **shop),
    )
    env = mj.envs.random_mnl(KEY, states=10_000 if large else 20)
    size, gym = f"S = {env.model.states:,}", mj.interop.to_gymnasium(env)
    yield (
        "`to_gymnasium`, 1,000 steps",
        size,
        lambda: [gym.step(0) for _ in range(100) if gym.reset() for _ in range(10)],
    )
    if importlib.util.find_spec("gymnax"):
        exported, params = mj.interop.to_gymnax(env)

        def rollout(key, params):
            def step(state, key):
                return exported.step(key, state, 0, params)[1:3]

            return jax.lax.scan(step, exported.reset(key, params)[1], jax.random.split(key, 100))[1]

        rollouts = jax.jit(jax.vmap(rollout, (0, None)))
        yield "`to_gymnax`, 10⁵ steps", size, partial(rollouts, jax.random.split(KEY, 1000), params)


def rows() -> Iterator[list[object]]:
    for group in offline, optimizer, adapters:
        for (name, *small), (_, *large) in zip(group(False), group(True), strict=True):
            jobs = {"small": partial(waited, small[1]), "large": partial(waited, large[1])}
            times = best_seconds(jobs, rounds=2)
            yield [name, small[0], 1e3 * times["small"], large[0], 1e3 * times["large"]]


if __name__ == "__main__":
    print_setup()
    header = "1,000 episodes", "ms", "gradient, as a multiple", "its memory, MB"
    print_table(header, (row for size in workload.SIZES for row in gradients(size)))
    print_table(["", "small", "ms", "large", "ms"], rows())
