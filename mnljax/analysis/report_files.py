"""Figures and tables on the disk: none left from before, and none of the user's replaced."""

import logging
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mnljax import storage
from mnljax.analysis import report
from mnljax.analysis.lineup import Lineup
from mnljax.experiments import ownership
from mnljax.experiments.checkpoints import Checkpoints
from mnljax.experiments.report_options import ReportOptions

if TYPE_CHECKING:
    import xarray as xr

FIGURE, REPORT = "regret.png", "report"

_LEDGER = ".mnljax-written"
# A report of release 0.1.0 kept no ledger. It is known by these, and may have those.
_ALWAYS_THERE = "regret.pdf", "quantiles.pdf", "slope.pdf", "summary.csv"
_ANY_FILE = (
    r"(regret|quantiles|slope|comparison|(sensitivity|diagnostic)-[\w-]+)\.(png|pdf)"
    r"|(summary|comparison|settings)\.(csv|md|tex)"
)

log = logging.getLogger("mnljax")


def write_overview(results: "xr.Dataset", out: Path, overwrite: bool) -> Path:
    ledger, file = Checkpoints(out).ledger, out / FIGURE
    if overwrite and ledger.is_foreign(file):
        ownership.set_aside(file)
    written = ledger.write(file, report.overview(lineup_of(results, {})))
    ledger.remove(set(out.glob(f"{file.stem}*{file.suffix}")) - {written})
    return written


def write_report(results: "xr.Dataset", folder: str | Path, **options: Any) -> list[Path]:
    """Write a paper's figures and tables, as `mnljax report` does, and give their paths.

    The options are those of docs/reports.md: `agents`, `labels`, `tune`, `show`, `width`, `axes`,
    `xlim`, `ylim` and `title`. They replace those of the experiment file's [report].
    """
    return write_lineup(lineup_of(results, options), Path(folder).expanduser())


def lineup_of(
    results: "xr.Dataset", given: Mapping[str, Any], saved: ReportOptions | None = None
) -> Lineup:
    """`given` options replace the `saved` ones, which are by default those kept in the results."""
    saved, new = saved or ReportOptions.of(_kept_options(results)), ReportOptions.of(given)
    kept = replace(
        saved,
        tune=[axis for axis in saved.tune if axis not in new.show],
        show=[axis for axis in saved.show if axis not in new.tune],
    )
    changes = {name: getattr(new, name) for name, value in given.items() if value is not None}
    changes["labels"] = {**saved.labels, **new.labels}
    return Lineup(results, replace(kept, **changes))


def _kept_options(results: "xr.Dataset") -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):  # `Experiment(source=)` may be any text
        return tomllib.loads(results.attrs.get("experiment", "")).get("report", {})
    return {}


def write_lineup(lineup: Lineup, folder: Path) -> list[Path]:
    contents, ledger = dict(report.report(lineup)), ownership.Ledger(folder / _LEDGER)
    if not ledger.path.exists() and all((folder / name).exists() for name in _ALWAYS_THERE):
        _set_aside_unlisted_report(folder)
    written = [ledger.write(folder / name, content) for name, content in contents.items()]
    ledger.remove(set(folder.iterdir()).difference(written))
    for partial in folder.glob(storage.PARTIAL):
        partial.unlink()
    return written


def _set_aside_unlisted_report(folder: Path) -> None:
    """It may have been edited by hand, and nothing tells."""
    kept = ownership.name_for_old(folder)
    kept.mkdir()
    for file in [file for file in folder.iterdir() if re.fullmatch(_ANY_FILE, file.name)]:
        file.rename(kept / file.name)
    log.warning("Kept the earlier report in %s", kept)
