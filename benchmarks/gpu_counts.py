"""Compile for an H100 with no card at hand, and count: python -m benchmarks.gpu_counts [WORD ...]

Words choose rows, as in `small,medium sweep`. It needs CUDA's `ptxas`, and the packages
jax-cuda13-plugin and jax-cuda13-pjrt at JAX's version. The figures are no speeds: they are counted
in the compiler's own program, for one episode of one run.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from tempfile import TemporaryFile

import jax
import numpy as np
from jax.experimental import topologies

import mnljax as mj
from benchmarks import baselines, floor, workload
from benchmarks.against_baselines import MEDIUM, SMALL, environment
from benchmarks.hlo import Program
from benchmarks.isolation import fresh_process
from benchmarks.reporting import print_setup, print_table
from mnljax.backend import devices
from mnljax.experiments import tiles
from mnljax.experiments.catalogue import AGENTS, BANDIT_AGENTS, CONTINUING_AGENTS, PLAIN_AGENTS

RUNS = 16_384
SHAPES = {"small": SMALL, "medium": MEDIUM}
FAMILIES = {
    "tabular": mj.envs.blind_river,
    "grid": partial(mj.envs.sinusoidal, 21),
    "factored": partial(mj.envs.sysadmin, 4),
    "linear": mj.envs.laplacian,
    "arms": lambda: mj.envs.random_arms(jax.random.key(0)),
    "queue": mj.envs.priced_queue,
    "shelves": lambda: mj.envs.random_items(jax.random.key(0)),
}
_H100 = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3352 * 10**9,
    "device_memory_size": 79 * 2**30,
}


def compiled(function: Callable, *arguments: object) -> jax.stages.Compiled:
    jax.devices()  # which loads the plugin
    card = " ".join(f"{name}: {value}" for name, value in _H100.items())
    versions = "runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }"
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" {versions}'
    (device,) = topologies.get_topology_desc(
        "", "cuda", target_config=target, topology="1x1x1"
    ).devices
    there = partial(jax.ShapeDtypeStruct, sharding=jax.sharding.SingleDeviceSharding(device))
    shapes = jax.tree.map(lambda x: there(x.shape, x.dtype), jax.eval_shape(lambda: arguments))
    options = devices.RUN_OPTIONS | {
        "xla_gpu_autotune_level": 0,
        "xla_gpu_cuda_data_dir": os.environ.get("CUDA_HOME", "/usr/local/cuda"),
    }
    return jax.jit(function).lower(*shapes).compile(options)


def program(name: str, problem: str, route: str) -> tuple[jax.stages.Compiled, int]:
    """And how many episodes one pass through it plays."""
    mdp = workload.random_instance(0, *SHAPES.get(problem, SMALL))
    keys = jax.random.split(jax.random.key(0), RUNS)
    if route == "plain":
        return compiled(baselines.plain_runs(mdp.anchored(), 100), keys), 100
    env, agent = FAMILIES.get(problem, lambda: environment(mdp))(), PLAIN_AGENTS[name]()
    if route == "vmap":
        return compiled(jax.vmap(lambda key: mj.run(key, env, agent, 100).regret), keys), 100
    agents, lanes = tiles.stacked([agent]), np.zeros(RUNS, np.uint32)
    dynamics = jax.eval_shape(tiles.prepare, tiles.stacked([env]))
    keys, state = jax.eval_shape(tiles.begin, keys[0], lanes, lanes, dynamics, agents)
    return compiled(partial(tiles.advance, (), True), keys, dynamics, agents, state, 0, 1), 1


def counts(*case: str) -> list[object]:
    with TemporaryFile() as log:
        os.dup2(log.fileno(), sys.stderr.fileno())  # where XLA passes on what ptxas says
        started = time.perf_counter()
        found, episodes = program(*case)
        took = time.perf_counter() - started
        log.seek(0)
        spills = sum(map(int, re.findall(rb"(\d+) bytes spill stores", log.read())))
    total, memory = Program(found.as_text()).total(), found.memory_analysis()
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    each = (round(total[name] / episodes) for name in ("kernels", "open"))
    per_run = (total[name] / episodes / RUNS / 1e3 for name in ("bytes", "operations"))
    return [*each, *per_run, spills, held / RUNS / 1e3, took]


def cases() -> list[tuple[str, str, str]]:
    headline = [
        ("ucrl_mnl_ol", size, route) for size in SHAPES for route in ("plain", "sweep", "vmap")
    ]
    others = [(name, "small") for name in AGENTS if name != "ucrl_mnl_ol"]
    others += [("logit_ucb", "medium"), *product(["logit_ucb", "ucrl_mnl", "psrl"], ["tabular"])]
    others += product(["exp_ucrl", "exp_psrl"], ["grid", "factored", "linear"])
    others += product(["logit_ucb", "certified_ucb"], ["arms", "shelves"])
    others += [(name, "shelves" if "mnl" in name else "arms") for name in BANDIT_AGENTS]
    others += [(name, "queue") for name in ("logit_ucb", "psrl", *CONTINUING_AGENTS)]
    return headline + [(*case, "sweep") for case in others]


def row(case: tuple[str, str, str]) -> list[object]:
    with fresh_process() as process:
        return [*case, *process.submit(counts, *case).result()]


if __name__ == "__main__":
    os.environ |= {"JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "0"}
    print_setup()
    for size, shape in SHAPES.items():
        least = floor.own_bytes(*shape) / 1e3, 2 * floor.operations(*shape) / 1e3
        print(f"The floor on {size}: {least[0]:,.0f} KB and {least[1]:,.0f} thousand operations\n")
    chosen = [
        case for case in cases() if all(set(word.split(",")) & set(case) for word in sys.argv[1:])
    ]
    header = (
        "agent",
        "problem",
        "route",
        "kernels",
        "open loops",
        "KB moved",
        "operations, thousands",
        "bytes spilled",
        "KB held",
        "compile, s",
    )
    with ThreadPoolExecutor(2) as threads:
        print_table(header, threads.map(row, chosen))
