"""What can be done with a sweep's folder without the code that filled it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mnljax.experiments import results, reuse, version1
from mnljax.experiments.checkpoints import FOLDER, Checkpoints
from mnljax.experiments.layout import Shard
from mnljax.experiments.request import Request

if TYPE_CHECKING:
    import xarray as xr

_ON_GAPS = "What a run did not reach is NaN, which xarray's own means skip."

log = logging.getLogger("mnljax")


def load_results(path: str | Path) -> "xr.Dataset":
    """The results in a file, or in a sweep's folder. `xarray.open_dataset` reads the file too.

    An unfinished folder gives its runs as far as they got, which `episodes_played` then says.
    """
    path = Path(path)
    if path.is_dir() and version1.found_in(path):
        return _from_version_1(path)
    out = path if path.is_dir() and path.name != FOLDER else path.parent
    file, checkpoints = out / results.FILE if path.is_dir() else path, Checkpoints(out)
    request = checkpoints.request() if file.name == results.FILE else None
    if request and path.is_dir() and not (request.finished and file.exists()):
        return _from_checkpoints(checkpoints, request)
    old, is_old = out / FOLDER, not request and file.name == results.FILE
    if not file.exists():
        if is_old and version1.found_in(old):
            return _from_version_1(old)
        raise ValueError(f"there is no {file}, and no saved work beside it")
    if (request and not request.finished) or (is_old and version1.is_unfinished(old)):
        log.warning(
            "%s is from before a run in its folder that has not finished; "
            "pass %s to read what that run saved",
            file,
            out if request else old,
        )
    return results.read(file)


def prune(out: str | Path, *, dry_run: bool = False) -> dict[Path, int]:
    """Delete the saved work that the folder's last sweep has no use for.

    Returns the size in bytes of each such file. With `dry_run` they are only listed.
    """
    from mnljax.experiments.locks import Locks

    checkpoints = Checkpoints(Path(out))
    locks = Locks(checkpoints, Shard())
    if not checkpoints.request():
        raise ValueError(f"{out} has no record of a sweep, to tell which work is in use")
    try:
        with locks.entering():
            request = Request.read(checkpoints.request_file)
            saved, taken = list(checkpoints.survey()), np.zeros(request.shape, bool)
            used = [source.saved for source, _ in reuse.sources(request, saved, checkpoints, taken)]
            used += reuse.unexamined(request, saved)
            digests = {*request.instances, *(x.decode() for one in used for x in one.instances)}
            kept = {one.path for one in used} | set(map(checkpoints.instance_file, digests))
            files = *checkpoints.folder.glob("*/*.npz"), *checkpoints.partial_files()
            unused = {path: path.stat().st_size for path in sorted(set(files) - kept)}
            for path in () if dry_run else unused:
                path.unlink()
    finally:
        locks.release()
    return unused


def _from_checkpoints(checkpoints: Checkpoints, request: Request) -> "xr.Dataset":
    tables, taken = results.Tables(request), np.zeros(request.shape, bool)
    for source, sums in reuse.sources(request, list(checkpoints.survey()), checkpoints, taken):
        tables.fill(source.tile, sums, source.saved.platform)
    if not taken.any():
        file = checkpoints.out / results.FILE
        raise ValueError(
            f"the last sweep in {checkpoints.out} has saved no run yet"
            + f"; {file} is from before it" * file.exists()
        )
    found = tables.dataset()
    if "progress" in found.attrs:
        text = found.attrs["progress"]
        log.warning("The sweep in %s has not finished. %s\n%s", checkpoints.out, _ON_GAPS, text)
    return found


def _from_version_1(folder: Path) -> "xr.Dataset":
    found = version1.read(folder)
    log.warning(
        "Read the version 1 checkpoints in %s. They do not name environments, so instances of one "
        "shape count as one problem. %s\n%s",
        folder,
        _ON_GAPS,
        found.attrs["progress"],
    )
    return found.assign_attrs(format_version=results.FORMAT_VERSION)
