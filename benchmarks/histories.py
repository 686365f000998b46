"""Random histories of a folder, with built-in agents: python -m benchmarks.histories [AGENT ...]

After each edit, extension, removal or kill, the results must be those of a fresh folder.
"""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import mnljax as mj
from benchmarks.grids import usual_values
from mnljax.experiments.catalogue import AGENTS
from tests.experiments.small import ENVS
from tests.experiments.test_histories import live_through

STEPS = 6

if __name__ == "__main__":
    logging.getLogger("mnljax").setLevel(logging.ERROR)
    names = sys.argv[1:] or [name for name in AGENTS if name != "uniform"]
    for seed, name in enumerate(names):
        option = {next(iter(usual_values(name, ENVS[0].model))): [0.1, 0.3]}
        with TemporaryDirectory() as folder:
            live_through(seed, STEPS, Path(folder), mj.grid(name, AGENTS[name], **option))
        print(f"{name}: identical after each of {STEPS} steps", flush=True)
