"""Resuming, extending, shrinking and pruning a sweep's folder."""

import _thread
import errno
import os
import shutil
import signal
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import xarray as xr

import mnljax as mj
from mnljax import storage
from mnljax.experiments.progress import Progress
from tests.experiments.small import (
    AGENTS,
    ENVS,
    SMALL,
    Wanderer,
    assert_same,
    contents,
    killed_after,
    sweep,
    tile_files,
)

RUN = 125  # episodes


def test_a_finished_folder_has_the_results_of_memory_and_compiles_nothing(
    tmp_path, played, compilations
):
    results = sweep(tmp_path, diagnostics="optimistic")
    assert_same(results, sweep(diagnostics="optimistic"))
    xr.testing.assert_identical(results, xr.load_dataset(tmp_path / "results.nc"))
    assert {"format_version", "jax_version", "flax_version", "device"} < set(results.attrs)
    key = jax.random.key(0)
    mj.experiments.programs._compiled.cache_clear()
    played.clear()
    compilations.clear()
    xr.testing.assert_identical(results, sweep(tmp_path, diagnostics="optimistic", key=key))
    assert not played
    assert not compilations


@pytest.mark.usually(every=2)
@pytest.mark.parametrize(
    ("change", "episodes", "note"),
    [
        ({"episodes": 1300}, 24 * 1175, ""),
        ({"seeds": 10}, 16 * RUN, ""),
        ({"envs": ENVS}, 12 * RUN, ""),
        ({"agents": {"c": Wanderer(2.0), "new name": AGENTS["b"], "a": AGENTS["a"]}}, 12 * RUN, ""),
        ({"agents": AGENTS | {"twin": AGENTS["a"]}, "episodes": 130}, 36 * 5, ""),
        ({"agents": {"b": AGENTS["b"]}}, 0, ""),
        ({"agents": {"b": AGENTS["b"]}, "seeds": [5, 0], "episodes": 130}, 4 * 5, ""),
        ({"envs": ENVS[:1], "seeds": [4, 1]}, 0, ""),
        ({"episodes": 110}, 0, ""),
        ({"digits": 1}, 0, ""),
        ({"episodes": 115}, 24 * 115, "'a', 'b' again, since the saved runs recorded other"),
        ({"digits": 3}, 24 * RUN, "'a', 'b' again, since the saved runs recorded other"),
        ({"agents": AGENTS | {"b": Wanderer(2.0)}}, 12 * RUN, "'b' again, since its settings"),
        ({"envs": [ENVS[0], ENVS[2]]}, 12 * RUN, "'a', 'b' again, since an instance has changed"),
        ({"envs": [ENVS[1], ENVS[0]]}, 24 * RUN, "'a', 'b' again, since an instance has changed"),
        ({"key": jax.random.key(1)}, 24 * RUN, "'a', 'b' again, since the key has changed"),
        ({"diagnostics": "optimistic"}, 24 * RUN, "'a', 'b' again, since its code, the diag"),
    ],
)
def test_a_change_plays_only_what_is_missing_and_undoing_it_plays_nothing(
    tmp_path, played, caplog, change, episodes, note
):
    first = sweep(tmp_path)
    played.clear()
    changed = sweep(tmp_path, **change)
    assert sum(played) == episodes
    assert (f"Playing {note}" in caplog.text) == bool(note)
    assert_same(changed, sweep(**change))
    played.clear()
    assert_same(sweep(tmp_path), first)
    assert not played


def test_any_state_resumes_bit_for_bit_after_kills(tmp_path, played):
    agents = {"own": Wanderer(), **mj.grid("ucbvi", mj.agents.ucbvi, radius=[0.1, 1])}
    whole = sweep(agents=agents)
    for _ in range(2):
        with killed_after(12):
            sweep(tmp_path, agents=agents)
    saved = int(mj.load_results(tmp_path)["episodes_played"].sum())
    played.clear()
    assert_same(sweep(tmp_path, agents=agents), whole)
    assert saved > 0
    assert sum(played) == 36 * RUN - saved


def test_ctrl_c_saves_and_stops_even_where_it_wakes_no_waiting_thread(tmp_path, monkeypatch):
    """As on Windows. `interrupt_main` only marks the signal as arrived."""
    monkeypatch.setattr(Progress, "played", lambda *_: _thread.interrupt_main())
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path, episodes=10**6)
    finally:
        signal.signal(signal.SIGINT, before)
    assert 0 < mj.load_results(tmp_path)["episodes_played"].max() < 10**6


def test_a_damaged_checkpoint_is_played_again(tmp_path, caplog):
    size = {"agents": Wanderer(), "envs": ENVS[0], "seeds": 4}
    whole, longer = sweep(tmp_path, **size), sweep(**size, episodes=126)
    (path,), rng = tile_files(tmp_path), np.random.default_rng(0)
    good = path.read_bytes()
    state = good.index(b"leaf.0") + 160
    for place in [state, *rng.integers(len(good), size=4)]:
        path.write_bytes(good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :])
        assert_same(sweep(tmp_path, **size, episodes=126), longer)
        for other in tile_files(tmp_path):
            other.unlink()
    assert f"the checkpoint {path} is damaged" in caplog.text
    for file in path, path.parents[1] / "request.npz", tmp_path / "results.nc":
        file.write_bytes(good[:100])
    assert_same(sweep(tmp_path, **size), whole)
    assert_same(mj.load_results(tmp_path), whole)


@pytest.mark.usually("3")
@pytest.mark.parametrize("writes", [0, 3, 5])
def test_a_full_disk_leaves_earlier_results_whole(tmp_path, monkeypatch, caplog, writes):
    earlier, allowed = sweep(tmp_path), iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space left on device; earlier files are whole"):
            sweep(tmp_path, seeds=10)
    xr.testing.assert_identical(mj.load_results(tmp_path / "results.nc"), earlier)
    assert ("has not finished" in caplog.text) == (writes > 0)
    assert not list(tmp_path.rglob(storage.PARTIAL))
    assert_same(sweep(tmp_path, seeds=10), sweep(seeds=10))


def test_a_disk_too_small_for_the_states_is_refused_at_once(tmp_path, monkeypatch, played):
    usage = SimpleNamespace(total=10**9, free=10**7)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    env = mj.envs.random_mnl(jax.random.key(0), states=500)
    with pytest.raises(ValueError, match=r"would need about 0.0[23] GB, and 0.01 GB is free"):
        sweep(tmp_path, envs=env, agents=mj.agents.ucbvi(), seeds=64, episodes=2)
    assert not played


def test_pruning_keeps_just_what_the_last_sweep_used(tmp_path, played):
    with pytest.raises(ValueError, match="has no record of a sweep"):
        mj.prune(tmp_path)
    last = {"agents": {"b": AGENTS["b"]}, "envs": [ENVS[0], ENVS[2]], "episodes": 130}
    sweep(tmp_path)
    results, before = sweep(tmp_path, **last), contents(tmp_path)
    unused = mj.prune(tmp_path, dry_run=True)
    assert contents(tmp_path) == before
    assert mj.prune(tmp_path) == unused == {path: len(before[path]) for path in unused}
    assert contents(tmp_path).keys() == before.keys() - unused.keys()
    assert [path.parent.name for path in unused] == ["instances"] + ["runs"] * 6
    played.clear()
    assert_same(sweep(tmp_path, **last), results)
    assert not played


def test_only_overwriting_deletes_work(tmp_path, played):
    sweep(tmp_path)
    mj.run_experiment(mj.Experiment(**SMALL | {"seeds": 2}), tmp_path, overwrite=True)
    assert sum(played) == (24 + 8) * RUN
    assert len(tile_files(tmp_path)) == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mnljax-checkpoints", "results.nc"]
