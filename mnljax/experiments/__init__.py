"""Many runs: batching, threads and result files."""

from mnljax.experiments.sweep import sweep
from mnljax.experiments.tiles import run_key

__all__ = ["run_key", "sweep"]
