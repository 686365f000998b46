"""Compiled programs: kept on disk from one process to the next, and dropped from memory."""

import gc
import logging
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax

_MOST_BYTES = 2**30
_JAX_WARNING = r"Error (reading|writing) persistent compilation cache entry for '(.*?)'"


def keep_compiled(folder: str | Path | None = None) -> None:
    """Keep every program that this process compiles, so that the next one need not compile it.

    This turns on JAX's persistent cache, so call it before anything is compiled. The folder is by
    default JAX's own if one is set, or else mnljax's in the user's cache, which each call trims to
    1 GiB. A damaged entry is compiled again and replaced.
    """
    from platformdirs import user_cache_path

    folder = folder or jax.config.values["jax_compilation_cache_dir"]
    if not folder:
        folder = user_cache_path("mnljax")
        with suppress(OSError):
            _trim(folder)
    if jax.config.values["jax_compilation_cache_max_size"] != -1:
        with suppress(OSError):
            _restore_times(Path(folder))
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # A warning is JAX's only public word of a bad entry.
    warnings.filterwarnings("always", _JAX_WARNING)
    warnings.showwarning = partial(_heal_or_show, Path(folder), warnings.showwarning)


def _trim(folder: Path) -> None:
    """Drop what was used longest ago. JAX's own limit needs file locks, and a kill breaks it."""
    entries, total = {entry: entry.stat() for entry in folder.glob("*-cache")}, 0
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_atime):
        total += entries[entry].st_size
        if total > _MOST_BYTES:
            entry.unlink(missing_ok=True)


def _restore_times(folder: Path) -> None:
    """Under a size limit, JAX writes nothing more once an entry lacks its time of last use."""
    for entry in folder.glob("*-cache"):
        entry.with_name(entry.name.removesuffix("cache") + "atime").touch()


def _heal_or_show(folder: Path, show: Callable, message: Any, *where: Any, **named: Any) -> None:
    failure = re.match(_JAX_WARNING, str(message))
    if not failure:
        show(message, *where, **named)
    elif failure[1] == "writing":
        _note_once(f"Compiled programs cannot be kept in {folder}, so each run compiles again.")
    else:  # JAX never replaces an entry, and names only the function that it is for
        with suppress(OSError):
            for entry in folder.glob(f"{failure[2]}-*-cache"):
                entry.unlink(missing_ok=True)


@cache
def _note_once(note: str) -> None:
    logging.getLogger("mnljax").warning(note)


def make_room_for_programs() -> None:
    """Drop JAX's compiled programs before they use up Linux's memory maps, which would crash it.

    A program takes about a thousand, and a process may have 65,530 by default.
    """
    with suppress(OSError):  # other systems, and some sandboxes, have no such files
        used = Path("/proc/self/maps").read_bytes().count(b"\n")
        if used > 0.6 * int(Path("/proc/sys/vm/max_map_count").read_text()):
            jax.clear_caches()
            gc.collect()
