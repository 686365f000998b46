import builtins
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import mnljax as mj
from mnljax import memory, tiling
from mnljax.backend import caching
from mnljax.experiments import tiles


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
@pytest.mark.parametrize(("limit", "cleared"), [("100", [True]), ("100000000", [])])
def test_programs_are_dropped_only_when_memory_maps_run_short(monkeypatch, limit, cleared):
    calls = []
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(True))
    monkeypatch.setattr(Path, "read_text", lambda path: limit)
    caching.make_room_for_programs()
    assert calls == cleared


@pytest.mark.parametrize(
    "absent", ["/proc/self/cgroup", "/proc/self/maps", "/proc/sys/vm/max_map_count", "/proc"]
)
def test_a_system_that_hides_its_limits_refuses_only_the_impossible(monkeypatch, tmp_path, absent):
    def hiding(opener):
        def open_unless_hidden(file, *arguments, **named):
            hidden = str(file).startswith(absent)
            return opener(tmp_path / "absent" if hidden else file, *arguments, **named)

        return open_unless_hidden

    memory.available()  # psutil reads /proc as it is imported
    monkeypatch.setattr(Path, "open", hiding(Path.open))
    monkeypatch.setattr(builtins, "open", hiding(open))
    caching.make_room_for_programs()
    memory.require("this", 2**25, "")
    with pytest.raises(ValueError, match="this would need"):
        memory.require("this", 10**20, "")


def compiled_bytes(env, agent, asked, width):
    """XLA's account of a chunk of episodes, for a tile with an instance for each run."""
    env, lanes = tiles.stacked([env] * width), jnp.zeros(width, "uint32")
    dynamics, agent = jax.eval_shape(tiles.prepare, env), tiles.stacked([agent])
    keys, state = jax.eval_shape(tiles.begin, jax.random.key(0), lanes, lanes, dynamics, agent)
    chunk, shapes = partial(tiles.advance, asked, False), (keys, dynamics, agent, state, 0, 1)
    used = jax.jit(chunk).lower(*shapes).compile().memory_analysis()
    return used.argument_size_in_bytes + used.temp_size_in_bytes + used.output_size_in_bytes


@pytest.mark.usually(every=3)
@pytest.mark.parametrize(
    ("agent", "outcomes", "diagnostics"),
    [("psrl", 20, False), ("ucrl_vtr", 20, False), ("ucbvi", 2, True)],
)
def test_a_tile_needs_no_more_than_its_estimate_and_not_far_less(agent, outcomes, diagnostics):
    env = mj.envs.random_mnl(jax.random.key(0), outcomes=outcomes)
    agent = getattr(mj.agents, agent)()
    estimate = tiling.tile_bytes(env.model, agent, 16, diagnostics)
    assert estimate / 4 < compiled_bytes(env, agent, diagnostics, 16) <= estimate
