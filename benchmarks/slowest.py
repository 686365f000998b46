"""The slowest agents, and the wait for a first result: python benchmarks/slowest.py [PART]

The parts are `start`, and `agents` with the numbers of any cases. It uses only public names, so
with PYTHONPATH set to a checkout of a release it times that release.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jax

import mnljax as mj

KEY = jax.random.key(0)
ENVS = {
    "small": lambda: mj.envs.random_mnl(KEY),
    "medium": lambda: mj.envs.random_mnl(KEY, states=100, actions=5, outcomes=5, dim=16),
    "river": lambda: mj.envs.blind_river(100, 120),
}
CASES = [  # the agent, the problem, seeds and episodes
    ("ucrl_mnl_ll", "small", 16, 60),
    ("ucrl_mnl_ll", "medium", 1, 10),
    ("exp_ucrl", "medium", 16, 10),
    ("exp_ucrl", "small", 64, 20),
    ("exp_ucrl", "river", 16, 10),
    ("psrl", "medium", 32, 100),
    ("rrl_mnl", "river", 16, 10),
    ("orrl_mnl", "river", 16, 10),
]
PAPERS = """seeds = 256
episodes = 2000
diagnostics = ["clipped_share"]
env.name = "decoy_chain"
agents.tuned.name = "ucrl_mnl_ol"
agents.theory = { name = "ucrl_mnl_ol", constants = "theory" }
agents.greedy = {}
agents.uniform = {}
"""
FOUR = """import jax, mnljax as mj
agents = {x: getattr(mj.agents, x)() for x in ("ucrl_mnl_ol", "logit_ucb", "ucrl_mnl", "psrl")}
mj.sweep(mj.envs.decoy_chain(jax.random.key(0)), agents, 64, 200)
"""


def agents(*numbers: str) -> None:
    for name, problem, seeds, episodes in [CASES[int(n)] for n in numbers] or CASES:
        env, agent = ENVS[problem](), getattr(mj.agents, name)()
        mj.sweep(env, agent, seeds, 1, progress=False)
        began = time.perf_counter()
        mj.sweep(env, agent, seeds, episodes, progress=False)
        rate = seeds * episodes / (time.perf_counter() - began)
        print(f"{name}, {problem}, {seeds} seeds of {episodes}: {rate:,.1f} episodes/s", flush=True)


def start() -> None:
    commands = {
        "the built-in experiment of release 0.1.0": "-m mnljax run papers.toml --out out".split(),  # noqa: SIM905
        "a sweep of four agents": ["-c", FOUR],
    }
    for name, command in commands.items():
        with TemporaryDirectory() as folder:
            Path(folder, "papers.toml").write_text(PAPERS, encoding="utf-8")
            empty = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/programs"}
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, *command], cwd=folder, env=empty, check=True, capture_output=True
            )
            print(f"{name}: {time.perf_counter() - began:.1f} s", flush=True)


if __name__ == "__main__":
    part, *rest = sys.argv[1:] or [""]
    for job in {"agents": [agents], "start": [start], "": [start, agents]}[part]:
        job(*rest)
