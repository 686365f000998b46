"""The experiment that `mnljax run` does when given no other."""

from typing import TYPE_CHECKING

import jax

from mnljax import agents, envs
from mnljax.experiments.sweep import sweep

if TYPE_CHECKING:
    import xarray as xr

SEEDS, EPISODES = 256, 2000
TITLE = "Decoy chain: 8 states, 6 actions, horizon 12"


def builtin_experiment(seeds: int = SEEDS, episodes: int = EPISODES) -> "xr.Dataset":
    """UCRL-MNL-OL and its baselines on a chain where an agent that does not explore gets stuck."""
    learners = {
        "UCRL-MNL-OL (tuned)": agents.ucrl_mnl_ol(),
        "UCRL-MNL-OL (theory)": agents.ucrl_mnl_ol(constants="theory"),
        "greedy": agents.greedy(),
        "uniform": agents.uniform(),
    }
    env = envs.decoy_chain(jax.random.key(0))
    results = sweep(env, learners, seeds, episodes, diagnostics="clipped_share")
    return results.assign_attrs(title=TITLE)
