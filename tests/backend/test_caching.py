import errno
import os
import re
import subprocess
import sys
import warnings

import jax
import matplotlib
import numpy as np
import pytest
import xarray as xr
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from mnljax.backend import caching

COUNTING = """
import atexit, jax
from mnljax.__main__ import main

events = []
jax.monitoring.register_event_listener(lambda name, **details: events.append(name.split("/")[-1]))
atexit.register(lambda: print(*map(events.count, ["compile_requests_use_cache", "cache_hits"])))
main()
"""


def test_a_repeated_command_compiles_nothing_and_gives_the_same(tmp_path):
    file = tmp_path / "e.toml"
    file.write_text("seeds = 3\nepisodes = 5\n[env]\nname = 'riverswim'\n[agents.ucbvi]")
    home = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    home |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    home["MPLCONFIGDIR"] = matplotlib.get_cachedir()  # or else each run lists the fonts anew

    def programs_and_hits(out):
        command = sys.executable, "-c", COUNTING, "run", file, "--out", tmp_path / out
        done = subprocess.run(command, env=home, capture_output=True, text=True, check=True)
        assert not re.search("cache|AOT", done.stderr)
        return tuple(map(int, done.stdout.split()[-2:]))

    (programs, hits), again = map(programs_and_hits, ["first", "second"])
    assert hits < programs
    assert again == (programs, programs)
    xr.testing.assert_equal(
        *(
            xr.load_dataset(tmp_path / x / "results.nc").drop_vars("seconds")
            for x in ("first", "second")
        )
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The user's cache. JAX's settings are put back afterwards."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    before = {name: value for name, value in jax.config.values.items() if "_cache" in name}
    jax.config.update("jax_compilation_cache_dir", None)
    yield tmp_path / "mnljax"
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def compile_in_a_new_process(factor=2):
    """Whether the program was read from the cache. Any warning that shows is an error."""
    events = []

    def listen(name, **details):
        events.append(name)

    reset_cache()
    jax.monitoring.register_event_listener(listen)
    with warnings.catch_warnings(record=True) as shown:
        caching.keep_compiled()
        assert jax.jit(lambda x: factor * x)(np.float32(1)).item() == factor
    jax.monitoring.unregister_event_listener(listen)
    assert not shown
    return any(name.endswith("cache_hits") for name in events)


@pytest.mark.parametrize("kept_bytes", [0, 100])
def test_an_entry_that_a_kill_cut_short_is_replaced(folder, kept_bytes):
    compile_in_a_new_process()
    (entry,) = folder.glob("*lambda*-cache")
    os.truncate(entry, kept_bytes)
    assert [compile_in_a_new_process() for _ in range(2)] == [False, True]


def test_an_entry_with_no_time_does_not_block_writes_under_the_users_size_limit(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", 2**20)
    compile_in_a_new_process()
    next(folder.glob("*-atime")).unlink()
    assert [compile_in_a_new_process(3) for _ in range(2)] == [False, True]


def test_the_cache_needs_no_file_locks(folder, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    assert [compile_in_a_new_process() for _ in range(2)] == [False, True]


def test_a_folder_that_cannot_be_written_is_mentioned_once(folder, monkeypatch, caplog):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("jax._src.lru_cache.LRUCache.put", full_disk)
    assert not any(map(compile_in_a_new_process, [2, 3, 2]))
    assert caplog.text.count("cannot be kept") == 1


def test_a_folder_that_cannot_be_made_stops_nothing(folder):
    folder.touch()
    assert not any(map(compile_in_a_new_process, [2, 2]))


def test_other_warnings_still_show(folder):
    with warnings.catch_warnings(record=True) as shown:
        caching.keep_compiled()
        warnings.warn("the user's own", stacklevel=1)
    assert [str(one.message) for one in shown] == ["the user's own"]


def test_what_was_used_longest_ago_goes_first(folder, monkeypatch):
    monkeypatch.setattr(caching, "_MOST_BYTES", 25)
    folder.mkdir()
    for name, used in ("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("notes", 0):
        (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (used, 0))
    with warnings.catch_warnings():
        caching.keep_compiled()
    assert sorted(x.name for x in folder.iterdir()) == ["a-cache", "c-cache", "notes"]
