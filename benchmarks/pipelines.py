"""What gradients and learned features give: python -m benchmarks.pipelines [PART ...]

The parts are tuning, features, toy_text and shops.
"""

import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

import mnljax as mj
from benchmarks.learning_problems import Network, hidden_features, related_instance, uniform_play
from benchmarks.reporting import interval, print_setup, print_table

KEY = jax.random.key(0)


def tuning() -> None:
    """Adam on 16 instances; the loss of each transition, on 64 others of another size."""

    def logs(key, count: int, **sizes):
        envs = jax.vmap(lambda key: mj.envs.random_mnl(key, **sizes))(jax.random.split(key, count))
        return envs.model, jax.vmap(uniform_play, (0, 0, None))(
            jax.random.split(key, count), envs, 100
        )

    @jax.jit
    def losses(settings, models, episodes):
        agent = mj.agents.ucrl_mnl_ol(**jax.tree.map(jnp.exp, settings))
        return jax.vmap(mj.replay, (None, 0, 0))(agent, models, episodes).loss.mean(1) / 10

    seen, unseen = logs(KEY, 16, norm=5), logs(jax.random.key(1), 64, norm=5, states=30, dim=10)
    default = {"step_size": jnp.log(1.0), "regularization": jnp.log(1.7)}
    optimizer, settings = optax.adam(0.1), default
    state, slope = optimizer.init(settings), jax.jit(jax.grad(lambda x: losses(x, *seen).mean()))
    for _ in range(100):
        updates, state = optimizer.update(slope(settings), state)
        settings = optax.apply_updates(settings, updates)
    rows = (
        [
            name,
            *(np.exp(x[k]) for k in default),
            *(f"{losses(x, *y).mean():.4f}" for y in (seen, unseen)),
        ]
        for name, x in {"start": default, "tuned": settings}.items()
    )
    print_table(["", *default, "loss, seen", "loss, unseen"], rows)
    print(
        f"Lower on {(losses(settings, *unseen) < losses(default, *unseen)).sum()} of 64 unseen.\n"
    )


def features() -> None:
    """Train on 200 uniform episodes of each of 32 instances, then play 16 others."""
    inputs, envs = zip(*map(related_instance, range(32)), strict=True)
    logs = [(env.model, uniform_play(jax.random.key(i), env, 200)) for i, env in enumerate(envs)]
    learned = mj.learn_features(KEY, Network(), list(inputs), logs)
    maps = {
        "learned, d = 4": learned,
        "the inputs, d = 6": np.asarray,
        "true, d = 4": hidden_features,
    }
    for dim in 4, 16:
        network = Network(dim=dim)
        maps[f"random, d = {dim}"] = jax.tree_util.Partial(
            network.apply, network.init(KEY, inputs[0])
        )
    held_out = [related_instance(seed) for seed in range(100, 116)]
    problems = {
        name: [mj.envs.with_features(env, phi(x), bound=learned.bound) for x, env in held_out]
        for name, phi in maps.items()
    }
    agents = {name: getattr(mj.agents, name)() for name in ("logit_ucb", "ucrl_mnl_ol", "psrl")}
    table = mj.summary(mj.sweep(problems, agents, 16, 1000))[["regret", "half_width"]]
    rows = ([name, *(interval(*table.loc[name, agent]) for agent in agents)] for name in maps)
    print_table(["features", *agents], rows)


def toy_text() -> None:
    """The optimal policy, played for 20,000 episodes in Gymnasium itself."""
    names = [x.id for x in gymnasium.registry.values() if "toy_text" in str(x.entry_point)]
    games = {name: gymnasium.make(name) for name in names if "Blackjack" not in name}
    games[f"{names[-1]}, rainy"] = gymnasium.make(names[-1], is_rainy=True)

    def row(name: str) -> list[object]:
        gym = games[name]
        env = mj.envs.from_gymnasium(gym, gym.spec.max_episode_steps or 200)
        policy, returns = np.asarray(mj.optimal_policy(env)).argmax(axis=-1), np.zeros(20_000)
        gym.reset(seed=0)
        for episode in range(len(returns)):
            state = gym.reset()[0]
            for actions in policy:
                state, reward, terminated, *_ = gym.step(actions[state])
                returns[episode] += reward
                if terminated:
                    break
        played = f"{returns.mean():.3f} ± {1.96 * returns.std() / len(returns) ** 0.5:.3f}"
        return [name, env.model.states, len(policy), f"{mj.optimal_value(env):.6f}", played]

    print_table(["environment", "S", "H", "V*", "played"], map(row, games))


def shops() -> None:
    """Four products and 16 customers, with more and more stock."""
    agents = {name: getattr(mj.agents, name)() for name in ("logit_ucb", "ucrl_mnl_ol")}
    agents |= {f"psrl {x}": mj.agents.psrl(concentration=x) for x in (0.13, 0.45, 1.5)}

    def row(stock: int) -> list[object]:
        envs = [mj.envs.assortment(x, stock=stock, horizon=16) for x in jax.random.split(KEY, 4)]
        regret = mj.summary(mj.sweep(envs, agents, 8, 1000))["regret"]
        ours, psrl = regret.iloc[:2], regret.iloc[2:].min()
        return [envs[0].model.states, *ours, psrl, *(psrl / ours)]

    header = "states", *list(agents)[:2], "psrl, best of three", "over the first", "over the second"
    print_table(header, map(row, range(1, 5)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tuning, features, toy_text, shops)}
    print_setup()
    for name in sys.argv[1:] or parts:
        parts[name]()
