"""Which agents a report shows, under which names and in which colours."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mnljax.analysis import drawing, selection
from mnljax.experiments import unfinished
from mnljax.experiments.labels import Label
from mnljax.experiments.report_options import ReportOptions, is_named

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
        results, self.options = selection.whole(results), options
        settings = selection.settings_of(results)
        places = (
            results[x].values.tolist() for x in ("environment", "problem") if x in results.coords
        )
        options.check(settings, [name for names in places for name in np.ravel(names).tolist()])
        ranks = _ranks(options.agents, settings)
        rows = sorted(ranks, key=ranks.__getitem__)
        self.results, settings = (
            self._relabelled(results.isel(agent=rows)),
            [settings[x] for x in rows],
        )

        parts = complete_parts(self.results)

        varied = [*dict.fromkeys(name for one in settings for name in one.options)]
        self.shown = [name for name in varied if self._is_shown(name)]
        self.tuned = [name for name in varied if name not in self.shown]
        if not _can_tune(self.results, parts, self.shown):
            self.shown, self.tuned = varied, []
        lines = list(dict.fromkeys(selection.line_of(one, self.shown) for one in settings))
        self.names = [self._name(line) for line in lines]
        if len(set(self.names)) < len(lines):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise ValueError(f"labels gives two agents the label {twice!r}; tell them apart")
        numbers = {line: number for number, line in enumerate(lines)}
        styles = [numbers[selection.line_of(one, self.shown)] for one in settings]
        style = dict(zip(self.results.agent.values.tolist(), styles, strict=True))
        # Every setting, on all runs.
        self.everything = {
            name: part.assign_coords(
                {drawing.STYLE: ("agent", [style[x] for x in part.agent.values])}
            )
            for name, part in parts.items()
        }

    @property
    def title(self) -> str:
        given = self.options.title
        return self.results.attrs.get("title", "") if given is None else given

    @cached_property
    def best(self) -> Parts:
        """Each line's best setting in each environment."""
        return {k: selection.best_settings(x, self.shown) for k, x in self.everything.items()}

    def named(self, parts: Parts, without: Collection[str] = ()) -> Parts:
        """With the names for a legend, which leave out these options."""

        def names(part: "xr.Dataset") -> list[str]:
            settings = selection.settings_of(part)
            return [self._name(selection.line_of(x, x.options.keys() - without)) for x in settings]

        return {k: x.assign_coords({drawing.NAME: ("agent", names(x))}) for k, x in parts.items()}

    def for_tables(self, parts: Parts) -> Parts:
        """With each setting under the report's name for it."""
        return {
            k: x.assign_coords(agent=x[drawing.NAME].values) for k, x in self.named(parts).items()
        }

    def _is_shown(self, name: str) -> bool:
        """Words, and a switch between 0 and 1, are taken for an ablation. So is what is named."""
        if name in self.options.tune or name in self.options.show:
            return name in self.options.show
        values = self.results[f"agent_{name}"].values
        is_switch = values.dtype.kind != "f" or set(values[~np.isnan(values)]) == {0, 1}
        return is_switch or any(
            _sets(x, name) for x in (*self.options.agents, *self.options.labels)
        )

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


def _can_tune(results: "xr.Dataset", parts: Parts, shown: Sequence[str]) -> bool:
    """Not on one run, which cannot both choose and report, nor while some settings are behind."""
    lines = selection.groups(results, shown)
    return all(
        len(rows) == len(lines[name]) and (len(rows) == 1 or part["failed"][0].size > 1)
        for part in parts.values()
        for name, rows in selection.groups(part, shown).items()
    )


def _sets(label: str, option: str) -> bool:
    return any(f"{before}{option}=" in label for before in "(, ")


def _ranks(names: Sequence[str], settings: Sequence[Label]) -> dict[int, int]:
    """For each row that is chosen, the place of the first name that fits it."""
    if not names:
        return dict.fromkeys(range(len(settings)), 0)
    fits = ([is_named(name, setting) for name in names] for setting in settings)
    return {row: own.index(True) for row, own in enumerate(fits) if any(own)}
