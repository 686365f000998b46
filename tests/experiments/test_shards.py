"""Several processes in one folder, on the file systems and devices of a cluster."""

import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import xarray as xr

import mnljax as mj
from mnljax.experiments import folder, layout, schedule
from mnljax.experiments.checkpoints import Checkpoints
from mnljax.experiments.jobs import Job
from mnljax.experiments.locks import Locks
from tests.experiments.small import AGENTS, ENVS, SMALL, Wanderer, assert_same, killed_after, sweep


def run(out, shard=None, **changes):
    return mj.run_experiment(mj.Experiment(**SMALL | changes), out, shard=shard)


class Colder(Wanderer):
    def scale(self):
        return self.heat / 2


@pytest.mark.parametrize(
    ("held", "asked"), [((0, 1), None), ((1, 2), None), ((1, 2), (1, 2)), ((1, 2), (0, 3))]
)
def test_a_second_process_is_refused_unless_it_is_another_shard(tmp_path, held, asked):
    locks = Locks(Checkpoints(tmp_path), layout.Shard(*held))
    with locks.entering():
        pass
    with pytest.raises(ValueError, match="another process is running in"):
        run(tmp_path, asked)
    if held == asked:
        assert run(tmp_path, (0, 2)) is None
        edited = {label: Colder(agent.heat) for label, agent in AGENTS.items()}
        for change in {"seeds": 7}, {"envs": ENVS[1:]}, {"agents": edited}:
            with pytest.raises(ValueError, match="running a different experiment"):
                run(tmp_path, (0, 2), **change)
        with pytest.raises(ValueError, match="another process is running in"):
            mj.prune(tmp_path)
    locks.release()


@pytest.mark.usually(every=2)
@pytest.mark.parametrize("numbers", [(2, 0, 1), (1, 2, 3)])
def test_the_last_shard_merges_also_from_copied_folders(tmp_path, played, numbers):
    *early, last = numbers
    for number in early:
        assert run(tmp_path / str(number), (number, 3)) is None
        shutil.copytree(tmp_path / str(number), tmp_path / "all", dirs_exist_ok=True)
    merged = run(tmp_path / "all", (last, 3))
    longer = [run(tmp_path / "all", (number, 2), episodes=200, seeds=9) for number in (0, 1)]
    assert sum(played) == 36 * 200
    assert_same(merged, sweep())
    assert_same(longer[1], sweep(episodes=200, seeds=9))


def test_shards_of_two_problems_are_not_merged(tmp_path):
    def shard(out, number, reward):
        env = mj.envs.from_tabular(np.ones((1, 3, 1)), [[reward, 0, 0]], horizon=20)
        return run(out, number, envs=env, agents=mj.agents.uniform(), seeds=4, episodes=10)

    shard(tmp_path / "a", (0, 2), 0.1)
    shard(tmp_path / "b", (1, 2), 0.9)
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    assert mj.load_results(tmp_path / "a")["episodes_played"].values.tolist() == [[[0, 0, 10, 10]]]
    final = shard(tmp_path / "a", None, 0.9)["cumulative_regret"][..., -1]
    np.testing.assert_allclose(final, 120, rtol=1e-6)


@pytest.mark.usually
def test_shards_on_instances_of_two_shapes_know_each_others_code(tmp_path):
    size = {"envs": [ENVS[0], mj.envs.riverswim(3, 4)], "agents": Wanderer()}
    run(tmp_path / "a", (0, 2), **size)
    run(tmp_path / "b", (1, 2), **size)
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    assert_same(mj.load_results(tmp_path / "a"), sweep(**size))
    assert run(tmp_path / "a", (1, 2), **size | {"agents": Colder()}) is None


def test_pruning_keeps_what_another_host_played_in_other_batches(tmp_path, played):
    run(tmp_path / "a", (0, 2), batch_size=2)
    run(tmp_path / "b", (1, 2))
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    assert not mj.prune(tmp_path / "a")
    assert set(run(tmp_path / "a")["batch_size"].values.flat) == {2, 4}
    assert sum(played) == 24 * 125


@pytest.mark.parametrize("first_has_work", [True, False])
def test_a_distributed_process_waits_for_one_that_is_late(tmp_path, monkeypatch, first_has_work):
    if not first_has_work:
        run(tmp_path, (0, 2))
    waiting, wait = threading.Event(), folder.Folder._wait_for_others
    monkeypatch.setattr(folder.Folder, "_wait_for_others", lambda x: (waiting.set(), wait(x)))
    with ThreadPoolExecutor(1) as late, monkeypatch.context() as patch:
        patch.setattr(jax, "process_count", lambda: 2)
        other = late.submit(lambda: waiting.wait(60) and run(tmp_path, (1, 2)))
        results = run(tmp_path)
    xr.testing.assert_identical(results, other.result())
    assert_same(results, sweep())


def test_a_distributed_process_gives_up_on_a_folder_that_is_not_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(folder, "LATE_SECONDS", 0.1)
    with pytest.raises(ValueError, match="it must be a folder they share"):
        sweep(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_mount_with_no_locks_and_no_sizes_resumes_and_merges(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=0, used=0, free=0))
    with killed_after(5), monkeypatch.context() as patch:
        patch.setattr(Locks, "release", lambda self: None)
        run(tmp_path, (0, 2))
    assert run(tmp_path, (0, 2)) is None
    assert_same(run(tmp_path, (1, 2)), sweep())


@pytest.mark.parametrize("statistics", [None, {}, {"bytes_limit": 0}])
def test_a_gpu_whose_allocator_tells_nothing_gets_wide_tiles(statistics):
    threads = [SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)]
    experiment = mj.Experiment(ENVS[0], Wanderer(), 5000, 2)
    (tile,) = layout.tiles(experiment, np.ones((1, 1, 5000), bool), threads)
    assert schedule.fitting_threads(experiment, [Job(tile, None)], threads) == threads
