import os
import re
import subprocess
import sys

import xarray as xr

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
    file.write_text("seeds = 3\nepisodes = 5\n[env]\nname = 'riverswim'\n[agents.ucrl_mnl_ol]")
    home = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    home |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))

    def programs_and_hits(out):
        command = sys.executable, "-c", COUNTING, "run", file, "--out", tmp_path / out
        done = subprocess.run(command, env=home, capture_output=True, text=True, check=True)
        assert not re.search("cache|AOT", done.stderr)
        return tuple(map(int, done.stdout.split()[-2:]))

    (programs, hits), again = map(programs_and_hits, ["first", "second"])
    assert hits < programs
    assert again == (programs, programs)
    xr.testing.assert_equal(
        *(xr.load_dataset(tmp_path / x / "results.nc") for x in ("first", "second"))
    )
