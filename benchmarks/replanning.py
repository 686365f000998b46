"""What `replanning` saves the manual's Bernstein bonus: python -m benchmarks.replanning"""

from functools import partial
from pathlib import Path

import mnljax as mj
from benchmarks import workload
from benchmarks.against_baselines import MEDIUM, environment
from benchmarks.reporting import interval, print_setup, print_table, seconds

SEEDS, EPISODES = 32, 20_000


def bernstein() -> mj.agents.Agent:
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    example = {}
    exec(page.split("```python")[1].split("results =")[0], example)  # up to its own sweep
    return example["always"]


def rows():
    env, always = environment(workload.random_instance(0, *MEDIUM)), bernstein()
    for label, agent in ("always", always), ("`factor=2`", mj.agents.replanning(always, 2)):
        found = []
        sweep = partial(mj.sweep, env, agent, SEEDS, progress=False)
        sweep(1)
        took = seconds(lambda: found.append(sweep(EPISODES)))  # noqa: B023 (called at once)
        regret = found[0]["cumulative_regret"][0, ..., -1]
        yield [label, took, interval(*map(float, mj.analysis.mean_interval(regret)))]


if __name__ == "__main__":
    print_setup()
    print_table(["plans", "seconds", "regret"], rows())
