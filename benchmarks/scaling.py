"""How regret grows with K, d, H, 1/κ and U: python -m benchmarks.scaling

Each point is a mean over 8 instances, with 16 seeds on each, or 1 for UCRL-MNL-LL.
"""

from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

import mnljax as mj
from benchmarks.reporting import FIGURES, cell, print_setup, print_table
from mnljax.analysis.drawing import COLOURS, DASHES

KEYS = jax.random.split(jax.random.key(2), 8)
AGENTS = {
    "UCRL-MNL": (mj.agents.ucrl_mnl, 16),
    "UCRL-MNL-LL": (mj.agents.ucrl_mnl_ll, 1),
    "UCRL-MNL-OL": (mj.agents.ucrl_mnl_ol, 16),
    "uniform": (mj.agents.uniform, 1),
}
needle = partial(mj.envs.needle, actions=16, dim=4, horizon=2)
dense = partial(mj.envs.random_mnl, states=8, actions=3, dim=4, horizon=3)
FAMILIES = {
    "d": (needle, "dim", [3, 4, 6, 10]),
    "H": (needle, "horizon", [2, 4, 8, 16]),
    "1/κ": (needle, "norm", [1, 2, 4, 6]),
    "U": (dense, "outcomes", [2, 4, 8]),
}


def papers_agents(constants: str) -> dict[str, mj.agents.Agent]:
    return {name: make(constants=constants) for name, (make, _) in AGENTS.items() if "MNL" in name}


def slope(x, y) -> float:
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def against_episodes(episodes: int = 10_000) -> None:
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    env, rows = needle(KEYS[0], bound=4 * 2**0.5), []  # the tightest bound, ‖θ‖
    for ax, constants in zip(figure.subplots(1, 2), ("tuned", "theory"), strict=True):
        agents = papers_agents(constants)
        results = mj.sweep(env, agents | {"uniform": mj.agents.uniform()}, 6, episodes)
        mj.plot.regret(results.assign_attrs(title=f"{constants} constants"), ax, log=True)
        for curve in results["cumulative_regret"].mean(["instance", "seed"]):
            ends = [episodes // 10, episodes]
            rows.append(
                [
                    curve.agent.item(),
                    constants,
                    curve[-1].item(),
                    f"{abs(slope(ends, curve.sel(episode=ends))):.2f}",
                ]
            )
    mj.plot.bounds(env, episodes, ax).legend(
        loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
    )
    figure.savefig(FIGURES / "regret_against_episodes.png")
    print_table(
        ["agent", "constants", f"regret at {episodes:,}", "slope over the last decade"], rows
    )
    for label, own in ("‖θ‖", env), ("2‖θ‖", needle(KEYS[0])):
        bounds = (mj.analysis.upper_bound(own, episodes, x) for x in ("ucrl_mnl_ll", "ucrl_mnl_ol"))
        print("With B = {}, Theorems 1 and 2 allow {:.1e} and {:.1e}".format(label, *bounds))
    print(f"The lower-bound rate is {mj.analysis.lower_bound_rate(env, episodes):.3g}\n")


def against_sizes(episodes: int = 1000) -> None:
    figure = Figure(figsize=(11, 3.3), dpi=110, layout="constrained")
    rows = []
    for ax, (symbol, (make, name, values)) in zip(
        figure.subplots(1, 4), FAMILIES.items(), strict=True
    ):
        groups = [[make(key, **{name: value}) for key in KEYS] for value in values]
        if symbol == "1/κ":
            values = [1 / mj.analysis.kappa_bound(envs[0]) for envs in groups]
        rows.append([f"{symbol} from {values[0]:.3g} to {values[-1]:.3g}"])
        for (label, (agent, seeds)), colour, dashes in zip(
            AGENTS.items(), COLOURS, DASHES, strict=False
        ):
            tables = [mj.summary(mj.sweep(envs, agent(), seeds, episodes)) for envs in groups]
            regret = [table["regret"].item() for table in tables]
            ax.loglog(values, regret, color=colour, linestyle=dashes, marker="o", label=label)
            rows[-1].append(
                f"{cell(regret[0])} to {cell(regret[-1])} ({slope(values, regret):.2f})"
            )
        ax.set_xlabel(symbol)
        if symbol != "1/κ":
            ax.set_xticks(values, values)
            ax.set_xticks([], minor=True)
    figure.axes[0].set_ylabel(f"Mean regret after {episodes:,} episodes")
    figure.legend(handles=list(ax.lines), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(FIGURES / "regret_against_sizes.png")
    print_table(["regret (log-log slope)", *AGENTS], rows)


def proved_bonus_against_kappa(episodes: int = 1000) -> None:
    """The mean bonus with no data, and after some episodes. B is ‖θ‖."""
    agents = papers_agents("theory")
    envs = [needle(KEYS[0], norm=norm, bound=norm * 2**0.5) for norm in FAMILIES["1/κ"][2]]
    bonus = mj.sweep(envs, agents, 1, episodes, diagnostics="bonus")["bonus"].values[:, :, 0]
    rows = (
        [f"{1 / mj.analysis.kappa_bound(env):.2g}", *(f"{x[0]:.2g} → {x[-1]:.2g}" for x in row)]
        for env, row in zip(envs, bonus.swapaxes(0, 1), strict=True)
    )
    print_table(["1/κ", *agents], rows)


if __name__ == "__main__":
    print_setup()
    FIGURES.mkdir(exist_ok=True)
    against_episodes()
    against_sizes()
    proved_bonus_against_kappa()
