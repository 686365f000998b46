"""How fast mnljax is, beside baselines: python -m benchmarks.speed [PART ...]"""

import argparse
import os
import subprocess
import sys
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.against_baselines import blocks, cliffs, constant, headline, shapes
from benchmarks.agent_speed import agents
from benchmarks.kernel_speed import public_kernels
from benchmarks.reporting import print_setup, print_table, seconds

_IMPORTING = "import jax, time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"


def start() -> None:
    """Importing, and the built-in experiment before and after its programs are kept."""
    programs = map(_IMPORTING.format, ["import mnljax", "from mnljax import *"])
    imports = [
        median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5))
        for program in programs
    ]
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mnljax", "run", "--overwrite", "--out", f"{folder}/out"]
        own = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/programs"}
        commands = [seconds(partial(subprocess.check_output, command, env=own)) for _ in range(2)]
    header = "seconds", "`import mnljax`", "with every name", "`mnljax run`", "again"
    print_table(header, [["", *imports, *commands]])


PARTS = {
    part.__name__: part
    for part in (headline, shapes, cliffs, blocks, constant, start, public_kernels, agents)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all"
    )
    names = parser.parse_args().parts or PARTS
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    print_setup()
    for name in names:
        PARTS[name]()
