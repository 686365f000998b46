"""Parts of a sweep's results: each environment, and each agent's best setting."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

# Every fourth seed helps to choose a setting, and is then left out.
_CHOOSING = 4


def whole(results: "xr.Dataset") -> "xr.Dataset":
    """The results with all their dimensions, also after a selection has dropped some."""
    dropped = [dim for dim in ("agent", "instance", "seed") if dim not in results.dims]
    return results.expand_dims(dropped).transpose("agent", "instance", "seed", ...)


def environments(results: "xr.Dataset") -> dict[str, "xr.Dataset"]:
    """Each labelled problem with its own instances. Regret is never averaged across them."""
    results = whole(results)
    names = results["environment"].values if "environment" in results.coords else ""
    names = np.broadcast_to(names, results.sizes["instance"]).astype(str)
    if len(set(names)) == 1:
        return {str(names[0]): results}
    return {str(name): results.isel(instance=names == name) for name in dict.fromkeys(names)}


def groups(results: "xr.Dataset") -> dict[str, np.ndarray]:
    """The positions of each agent's settings."""
    results = whole(results)
    names = results["algorithm" if "algorithm" in results.coords else "agent"].values
    names = np.atleast_1d(names).astype(str)
    return {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names)}


def best_settings(results: "xr.Dataset") -> "xr.Dataset":
    """One setting of each agent, on the seeds that had no part in choosing it.

    The setting with the least mean regret on every fourth seed wins. The rest of the seeds are
    returned, for all agents, so the winner's luck does not flatter it. With one seed, instances
    are divided in that way instead. With nothing to choose, all seeds are returned.
    """
    results, settings = whole(results), groups(results)
    if len(settings) == results.sizes["agent"]:
        return results
    dim = "seed" if results.sizes["seed"] > 1 else "instance"
    if results.sizes[dim] == 1:
        raise ValueError("one run cannot both choose a setting and report it; use more seeds")
    choosing = np.arange(results.sizes[dim]) % _CHOOSING == 0
    final = results["cumulative_regret"].isel({dim: choosing, "episode": -1})
    means = final.mean(["instance", "seed"], skipna=False).values
    winners = [own[means[own].argmin()] for own in settings.values()]
    # A failure is reported wherever it falls.
    broken = results["failed"].isel(agent=winners)
    shown = ~choosing | broken.any([other for other in broken.dims if other != dim]).values
    used, left = choosing.sum(), (~choosing).sum()
    note = f"Settings were chosen on {used} of the {dim}s, and are reported on the other {left}."
    return results.isel({dim: shown, "agent": winners}).assign_attrs(selection=note)
