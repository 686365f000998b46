"""Coverage, Claim 1, Lemma 3 and the cost per episode: python -m benchmarks.lemmas"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import mnljax as mj
from benchmarks.contestants import FACTORIES
from benchmarks.reporting import best_seconds, print_setup, print_table

KEY = jax.random.key(3)
PAPER = "ucrl_mnl", "ucrl_mnl_ll", "ucrl_mnl_ol"


def coverage(seeds: int = 1000, episodes: int = 500) -> None:
    """The share of runs in which θ* never leaves the set, and in which Q ≥ Q* always holds.

    Coverage tests nothing while the set holds the whole ball, so that share is measured too.
    """
    env = mj.envs.random_mnl(
        KEY, states=3, actions=2, outcomes=3, dim=2, horizon=2, norm=1, bound=1
    )

    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (500, 2))
    edge = jax.vmap(env.model.pack)(0.9999 * jnp.stack([np.cos(angles), np.sin(angles)], -1))

    def edge_inside(agent: mj.agents.Agent) -> str:
        state = mj.run(KEY, env, agent, episodes).state
        found = jax.vmap(partial(agent.diagnose, KEY, env.model, state))(edge)
        return f"{found['covered'].mean():.0%}" if "covered" in found else "no set"

    def row(name: str, constants: str) -> list[object]:
        agent = FACTORIES[name](constants=constants)
        results = mj.sweep(env, agent, seeds, episodes, diagnostics=True)
        always = [
            f"{(results[what] == 1).all('episode').mean().item():.1%}"
            if what in results
            else "no set"
            for what in ("covered", "optimistic_share")
        ]
        clipped = f"{results['clipped_share'][..., -1].mean().item():.0%}"
        return [name, constants, *always, edge_inside(agent), clipped]

    proved = *PAPER, "ucrl_vtr", "ucbvi_hoeffding", "ucbvi_bernstein"
    cases = [(name, "theory") for name in proved] + [(name, "tuned") for name in PAPER]
    header = (
        "agent",
        "constants",
        "always covered",
        "always optimistic",
        "ball's edge inside",
        "clipped",
    )
    print_table(header, (row(*case) for case in cases))


def claim_1(instances: int = 50) -> None:
    """1/(U·e^{2B})² ≤ κ ≤ κ* ≤ 1/U², with the lower bound on κ in the place of κ."""

    def row(outcomes: int, bound: float) -> list[object]:
        make = partial(mj.envs.random_mnl, outcomes=outcomes, norm=bound, bound=bound)
        envs = [make(key) for key in jax.random.split(KEY, instances)]
        ends = 1 / (outcomes * np.exp(2 * bound)) ** 2, 1 / outcomes**2
        chains = np.array(
            [
                [ends[0], mj.analysis.kappa_bound(e), mj.analysis.kappa_star(e), ends[1]]
                for e in envs
            ]
        )
        holds = (np.diff(chains) >= 0).all(axis=1).sum()
        return [
            outcomes,
            bound,
            *(f"{x:.1e}" for x in np.median(chains, 0)),
            f"{holds} of {instances}",
        ]

    header = "U", "B", "1/(Ue^2B)²", "bound on κ", "κ*", "1/U²", "holds"
    print_table(header, (row(outcomes, bound) for outcomes in (2, 8) for bound in (1, 3)))


def lemma_3(samples: int = 200_000) -> None:
    """The worst V's error over the bonus, for θ* on the edge of a random ellipsoid."""

    def ratio(key: jax.Array, radius: float) -> jax.Array:
        draw = [jax.random.normal(part, (4, 3)) for part in jax.random.split(key, 3)]
        features = draw[0] / jnp.linalg.norm(draw[0], axis=1, keepdims=True)
        hessian, theta, direction = jnp.eye(3) + draw[1].T @ draw[1], 2 * draw[2][0], draw[2][1]
        truth = theta + radius * direction / jnp.sqrt(direction @ hessian @ direction)
        p, q = (jnp.exp(mj.kernels.log_probabilities(x, features)) for x in (theta, truth))
        bonus = mj.kernels.taylor_bonus(theta, hessian, features, radius=radius, horizon=1)
        return jnp.abs(p - q).sum() / 2 / bonus

    many = partial(jax.jit(jax.vmap(ratio, (0, None))), jax.random.split(KEY, samples))
    with jax.default_matmul_precision("highest"):
        ratios = {radius: np.asarray(many(radius)) for radius in (0.01, 0.1, 1.0, 10.0)}
    rows = ([radius, np.median(r), r.max(), (r > 1).sum()] for radius, r in ratios.items())
    print_table(["β", "median ratio", "largest ratio", "violations"], rows)


def cost_per_episode() -> None:
    env = mj.envs.random_mnl(KEY, states=6, actions=2, outcomes=3, dim=4, horizon=4)

    def row(name: str) -> list[object]:
        agent = FACTORIES[name]()
        states = {done: mj.run(KEY, env, agent, done).state for done in (200, 20_000)}

        def resume(done: int) -> np.ndarray:
            more = mj.run(KEY, env, agent, 200, state=states[done], first_episode=done + 1)
            return np.asarray(more.regret)

        times = best_seconds({done: partial(resume, done) for done in states}, rounds=6)
        sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(state)) for state in states.values()]
        return [name, *(1e6 * time / 200 for time in times.values()), *sizes]

    header = "agent", "µs at 200", "µs at 20,000", "bytes at 200", "bytes at 20,000"
    print_table(header, map(row, PAPER))


if __name__ == "__main__":
    print_setup()
    cost_per_episode()
    claim_1()
    lemma_3()
    coverage()
