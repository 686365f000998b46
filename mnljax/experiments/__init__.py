"""Many runs: grids, batching, devices, checkpoints, experiment files and result files."""

from mnljax.experiments.experiment import Experiment
from mnljax.experiments.files import load_experiment
from mnljax.experiments.labels import grid
from mnljax.experiments.saved_work import load_results, prune
from mnljax.experiments.sweep import run_experiment, sweep
from mnljax.experiments.tiles import run_key

__all__ = [
    "Experiment",
    "grid",
    "load_experiment",
    "load_results",
    "prune",
    "run_experiment",
    "run_key",
    "sweep",
]
