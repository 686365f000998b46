"""`results["seconds"]`, by a clock that only a chunk of episodes moves, or compiling."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mnljax as mj
from mnljax import storage
from mnljax.experiments import programs, recording, tiles
from tests.experiments.small import killed_after, sweep, tile_files


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Episode k takes a batch k seconds. A first call, or summing a chunk, takes far longer."""
    own, call, thin = threading.local(), programs.Program.__call__, recording.Thinning.__call__

    def spend(seconds):
        own.now = getattr(own, "now", 0) + seconds
        return own.now

    def play(program, *arguments):
        if program.name == "advance":
            done, count = arguments[-2:]
            spend(sum(range(done + 1, done + count + 1)) or 1e6)
        return call(program, *arguments)

    monkeypatch.setattr(programs.Program, "__call__", play)
    monkeypatch.setattr(recording.Thinning, "__call__", lambda *x: spend(1e6) and thin(*x))
    monkeypatch.setattr(tiles, "time", SimpleNamespace(perf_counter=lambda: spend(0)))


def each(episodes):
    return np.full((2, 2), (episodes + 1) / 2 / 4)  # a batch has 4 lanes, some of them idle


def test_a_run_has_its_share_of_a_batch_however_it_was_stopped(tmp_path):
    with killed_after(30):
        sweep(tmp_path, episodes=20)
    assert np.nanmax(mj.load_results(tmp_path)["seconds"]) <= each(20).max()
    for episodes in 20, 125, 110, 7:
        assert_allclose(sweep(tmp_path, episodes=episodes)["seconds"], each(episodes))
    assert_allclose(sweep(tmp_path, seeds=9, episodes=20)["seconds"], each(20))
    assert_allclose(mj.load_results(tmp_path)["seconds"], each(20))


def test_saved_runs_with_no_times_still_serve(tmp_path):
    sweep(tmp_path, episodes=3)
    for path in tile_files(tmp_path):
        header, arrays = storage.read_arrays(path, lambda name: name != "seconds")
        storage.write_arrays(path, header, arrays)
    results = sweep(tmp_path, episodes=5)
    assert results["seconds"].isnull().all()
    with pytest.raises(ValueError, match="no times"):
        mj.plot.seconds(results)
