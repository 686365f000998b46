"""Which agents a report shows, under which names and in which colours."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mnljax.analysis import drawing, selection
from mnljax.experiments import unfinished
from mnljax.experiments.labels import Label
from mnljax.experiments.report_options import ReportOptions, is_among, is_named

if TYPE_CHECKING:
    import xarray as xr

Parts = dict[str, "xr.Dataset"]


def complete_parts(results: "xr.Dataset") -> Parts:
    """Each environment. Where runs are missing or short, its parts that have no such gap."""
    found = {}
    for name, whole in selection.environments(results).items():
        if unfinished.PLAYED not in whole:
            found[name] = whole
            continue
        for number, part in enumerate(unfinished.blocks(whole), 1):
            runs = part["failed"][0].size
            size = f"{runs:,} run{'s' * (runs > 1)} to episode {int(part.episode[-1]):,}"
            found[f"{name}, " * bool(name) + f"part {number}: {size}"] = part
    return found


class Lineup:
    """A *line* is an agent with one value of each option that is shown. The others are tuned."""

    def __init__(self, results: "xr.Dataset", options: ReportOptions) -> None:
        self.options = options
        self.results = self._relabelled(self._chosen(selection.whole(results)))
        settings, parts = selection.settings_of(self.results), complete_parts(self.results)

        axes = defaultdict(set)
        for setting in settings:
            for option, value in setting.options.items():
                axes[setting.group, option].add(value)
        self.varied = [*dict.fromkeys(option for _, option in axes)]
        self.shown = {".".join(axis) for axis, x in axes.items() if self._is_shown(*axis, x)}
        if not _can_tune(self.results, parts, self.shown):
            self.shown = set(self.varied)
        self.tuned = [*dict.fromkeys(x for own, x in axes if not is_among(self.shown, own, x))]

        lines = [selection.line_of(setting, self.shown) for setting in settings]
        numbers = {line: number for number, line in enumerate(dict.fromkeys(lines))}
        self.names = list(map(self._name, numbers))
        for name, times in Counter(self.names).most_common(1):
            if times > 1:
                raise ValueError(f"labels gives two agents the label {name!r}; tell them apart")
        styles = dict(zip(self.results.agent.values, map(numbers.get, lines), strict=True))
        # Every setting, on all runs.
        self.everything = {
            name: x.assign_coords({drawing.STYLE: ("agent", list(map(styles.get, x.agent.values)))})
            for name, x in parts.items()
        }

    @property
    def title(self) -> str:
        given = self.options.title
        return self.results.attrs.get("title", "") if given is None else given

    @cached_property
    def best(self) -> Parts:
        """Each line's best setting in each environment, under the line's name."""
        best = {k: selection.best_settings(x, self.shown) for k, x in self.everything.items()}
        return self.named(best, without=self.tuned)

    def named(self, parts: Parts, without: Collection[str] = ()) -> Parts:
        """With the names for a legend, which leave out these options wherever they are tuned."""

        def name(setting: Label) -> str:
            return self._name(
                selection.line_of(setting, self.shown | (setting.options.keys() - without))
            )

        return {
            where: x.assign_coords(
                {drawing.NAME: ("agent", [*map(name, selection.settings_of(x))])}
            )
            for where, x in parts.items()
        }

    def for_tables(self, parts: Parts) -> Parts:
        """With each setting under the report's name for it."""
        return {
            k: x.assign_coords(agent=x[drawing.NAME].values) for k, x in self.named(parts).items()
        }

    def _chosen(self, results: "xr.Dataset") -> "xr.Dataset":
        """The settings that `agents` names, in the order of the first name that fits each."""
        settings, names = selection.settings_of(results), self.options.agents
        places = (np.ravel(results[x]) for x in ("environment", "problem") if x in results.coords)
        self.options.check(settings, [str(name) for own in places for name in own])
        rows = (row for name in names for row, own in enumerate(settings) if is_named(name, own))
        return results.isel(agent=[*dict.fromkeys(rows)]) if names else results

    def _is_shown(self, agent: str, option: str, values: set[Any]) -> bool:
        """Words, and a switch between 0 and 1, are taken for an ablation. So is what is named."""
        told = self.options
        for axis in f"{agent}.{option}", option:
            if axis in (*told.tune, *told.show):
                return axis in told.show
        numbers = set(map(selection.as_number, values))
        named = (x for x in (*told.agents, *told.labels) if x.startswith(f"{agent} ("))
        return None in numbers or numbers == {0, 1} or any(_sets(x, option) for x in named)

    def _name(self, line: Label) -> str:
        """The label that says the most about it, with any options that this leaves open."""
        fitting = [old for old in self.options.labels if is_named(old, line)]
        if not fitting:
            return str(line)
        old = max(fitting, key=len)
        rest = {
            name: x
            for name, x in line.options.items()
            if not _sets(old.removeprefix(line.group), name)
        }
        return str(Label(self.options.labels[old], rest))

    def _relabelled(self, results: "xr.Dataset") -> "xr.Dataset":
        """With the labels of environments, which may name one setting or a whole problem."""
        if "environment" not in results.coords:
            return results
        labels, names = self.options.labels, results["environment"].values.tolist()
        problems = results["problem"].values.tolist() if "problem" in results.coords else names
        new = {
            name: labels.get(name, labels.get(problem, problem) + name.removeprefix(problem))
            for name, problem in zip(
                np.ravel(names).tolist(), np.ravel(problems).tolist(), strict=True
            )
        }
        if len(set(new.values())) < len(new):
            raise ValueError("labels gives two environments one label; tell them apart")
        each = np.broadcast_to(names, results.sizes["instance"]).tolist()
        return results.assign_coords(environment=("instance", [new[name] for name in each]))


def _can_tune(results: "xr.Dataset", parts: Parts, shown: Collection[str]) -> bool:
    """Not on one run, which cannot both choose and report, nor while some settings are behind."""
    lines = selection.groups(results, shown)
    return all(
        len(rows) == len(lines[name]) and (len(rows) == 1 or part["failed"][0].size > 1)
        for part in parts.values()
        for name, rows in selection.groups(part, shown).items()
    )


def _sets(label: str, option: str) -> bool:
    return any(f"{before}{option}=" in label for before in "(, ")
