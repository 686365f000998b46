"""Parts of a sweep's results: each environment, and each agent's best setting."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.experiments.labels import Label
from mnljax.experiments.report_options import is_among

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


def swept_options(results: "xr.Dataset") -> list[str]:
    """The agents' options that a grid varied."""
    names = map(str, results.coords)
    return [name.removeprefix("agent_") for name in names if name.startswith("agent_")]


def settings_of(results: "xr.Dataset") -> list[Label]:
    """Each row's label, with its agent and the options that vary in it."""
    results = whole(results)
    names = results["algorithm" if "algorithm" in results.coords else "agent"].values
    columns = {name: results[f"agent_{name}"].values.tolist() for name in swept_options(results)}
    return [
        Label(str(name), {k: x[row] for k, x in columns.items() if x[row] == x[row] != ""})
        for row, name in enumerate(np.atleast_1d(names))
    ]


def line_of(setting: Label, show: Collection[str]) -> Label:
    """What the settings have in common that compete for one line of a figure."""
    shown = {k: x for k, x in setting.options.items() if is_among(show, setting.group, k)}
    return Label(setting.group, shown)


def groups(results: "xr.Dataset", show: Collection[str] = ()) -> dict[str, np.ndarray]:
    """The positions of each line's settings."""
    found = defaultdict(list)
    for row, setting in enumerate(settings_of(results)):
        found[str(line_of(setting, show))].append(row)
    return {name: np.array(rows) for name, rows in found.items()}


def best_settings(results: "xr.Dataset", show: Collection[str] = ()) -> "xr.Dataset":
    """One setting of each agent, on the seeds that had no part in choosing it.

    The setting with the least mean regret on every fourth seed wins. The rest of the seeds are
    returned, for all agents, so the winner's luck does not flatter it. With one seed, instances
    are divided in that way instead. With nothing to choose, all seeds are returned.

    The options in `show` are not tuned: each of their values gets a best setting of its own. Write
    `AGENT.OPTION` for one agent's. The coordinate `edge` names any option whose best value is the
    least or the greatest tried.
    """
    show = [show] if isinstance(show, str) else show
    results, settings = whole(results), groups(results, show)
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
    listed = settings_of(results)
    edges = [
        _edges(listed[best], [listed[row] for row in own]) * bool(means[own].max() > means[best])
        for best, own in zip(winners, settings.values(), strict=True)
    ]
    best = results.isel({dim: shown, "agent": winners})
    return best.assign_coords(edge=("agent", edges)).assign_attrs(selection=note)


def _edges(best: Label, rivals: list[Label]) -> str:
    found = []
    for name, value in best.options.items():
        tried = {as_number(one.options.get(name)) for one in rivals} - {None}
        if len(tried) > 1 and (own := as_number(value)) in (min(tried), max(tried)):
            found.append(
                f"{name}={own:g} is the {'least' if own == min(tried) else 'greatest'} tried"
            )
    return ", and ".join(found)


def as_number(value: Any) -> Any:
    """An axis that also has words, such as "auto", keeps its numbers as text."""
    with suppress(TypeError, ValueError):
        return float(value)
    return None
