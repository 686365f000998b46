"""Every agent, with its defaults, on the suite: python -m benchmarks.suite [AGENT ...]

UCRL-MNL-LL runs only when named, with 4 seeds in place of 32.
"""

import sys

import jax

import mnljax as mj
from benchmarks.contestants import COSTLY, FACTORIES, scores
from benchmarks.reporting import cell, print_setup, print_table


def entry(row) -> str:
    interval = f" ± {row['half_width']:.0f}" if row["half_width"] > 1e-3 else ""
    return cell(row["regret"]) + interval + ("" if row["learns"] else " ✗")


if __name__ == "__main__":
    names = sys.argv[1:] or [name for name in FACTORIES if name != COSTLY]
    envs = mj.envs.suite(jax.random.key(0))
    print_setup()
    table = scores(envs, {name: FACTORIES[name]() for name in names}, 4 if COSTLY in names else 32)
    rows = ([name, *(entry(table.loc[env, name]) for env in envs)] for name in [*names, "uniform"])
    print_table(["agent", *envs], rows)
    print("✗ does not learn:")
    print(table[~table["learns"]].drop("uniform", level=1)[["share", "growth"]].round(2))
