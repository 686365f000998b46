"""Many runs: grids, batching, devices, checkpoints, experiment files and result files."""

from mnljax.experiments.experiment import Experiment
from mnljax.experiments.files import load_experiment
from mnljax.experiments.labels import grid
from mnljax.experiments.results import load_results
from mnljax.experiments.sweep import run_experiment, sweep
from mnljax.experiments.tiles import run_key

__all__ = [
    "Experiment",
    "grid",
    "load_experiment",
    "load_results",
    "run_experiment",
    "run_key",
    "sweep",
]
