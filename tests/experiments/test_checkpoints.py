"""Resuming, extending and sharing a sweep's folder."""

import errno
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from flax import struct

import mnljax as mj
from mnljax.experiments import identity, layout, storage, tiles, workers
from mnljax.experiments.locks import Locks
from tests.oracles.problem import random_problem

ENVS = [mj.envs.from_arrays(**random_problem(seed).arguments) for seed in range(3)]
AGENTS = {"a": mj.agents.ucbvi(), "b": mj.agents.ucbvi(radius=0.1)}
SMALL = {
    "envs": ENVS[:2],
    "agents": AGENTS,
    "seeds": 6,
    "episodes": 125,
    "digits": 2,
    "batch_size": 4,
}


def sweep(out=None, **changes):
    return mj.sweep(**SMALL | changes, out=out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.suffix in (".npz", ".nc")}


@pytest.fixture
def played(monkeypatch):
    """The number of episodes in each chunk that a tile plays."""
    counts, chunks = [], tiles.chunks

    def counting(*arguments):
        for state, record in chunks(*arguments):
            counts.append(len(record["regret"]))
            yield state, record

    monkeypatch.setattr(tiles, "chunks", counting)
    return counts


class Wanderer(mj.agents.Agent):
    """Its state holds a key, an integer and a dict."""

    def init(self, model):
        return {"key": jax.random.key(1), "steps": 0}

    def plan(self, key, model, state):
        q = jax.random.normal(state["key"], (model.horizon, model.states, model.actions))
        return mj.Plan(q, jax.nn.softmax(q))

    def update(self, model, state, trajectory):
        key = jax.random.fold_in(state["key"], jnp.sum(trajectory.states))
        return {"key": key, "steps": state["steps"] + 1}


def test_a_folder_gives_the_results_of_memory_and_plain_xarray_reads_them(tmp_path, played):
    results = sweep(tmp_path, diagnostics="bonus")
    xr.testing.assert_identical(results, sweep(diagnostics="bonus"))
    xr.testing.assert_identical(results, xr.load_dataset(tmp_path / "results.nc"))
    assert {"format_version", "jax_version", "flax_version", "device", "precision"} < set(
        results.attrs
    )
    played.clear()
    xr.testing.assert_identical(results, sweep(tmp_path, diagnostics="bonus"))
    assert not played


@pytest.mark.parametrize(
    ("more", "tile_episodes"),
    [
        ({"episodes": 1300}, 8 * 1175),
        ({"seeds": 10}, 4 * 125),
        ({"envs": ENVS}, 4 * 125),
        (
            {"agents": {"c": mj.agents.ucbvi(radius=2), "renamed": AGENTS["b"], "a": AGENTS["a"]}},
            4 * 125,
        ),
        ({"digits": 1}, 0),
    ],
)
def test_asking_for_more_computes_only_what_is_missing(tmp_path, played, more, tile_episodes):
    sweep(tmp_path)
    played.clear()
    extended = sweep(tmp_path, **more)
    assert sum(played) == tile_episodes
    xr.testing.assert_allclose(
        extended, sweep(**more), rtol=1e-13 if "digits" in more else 0, atol=0
    )


def test_any_state_resumes_bit_for_bit_after_an_error(tmp_path, monkeypatch):
    agents = {"own": Wanderer(), "exp": mj.agents.exp_psrl(sampler="laplace")}
    whole, chunks = sweep(agents=agents), tiles.chunks

    def failing(*arguments):
        for number, chunk in enumerate(chunks(*arguments)):
            if number == 3:
                raise RuntimeError("pre-empted")
            yield chunk

    monkeypatch.setattr(workers, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(tiles, "CHUNK_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(tiles, "chunks", failing)
        for _ in range(2):
            with pytest.raises(RuntimeError, match="pre-empted"):
                sweep(tmp_path, agents=agents)
    assert list(tmp_path.glob("mnljax-checkpoints/runs/*/*.npz"))
    xr.testing.assert_identical(sweep(tmp_path, agents=agents), whole)


PAYOFFS = ENVS[1].model.payoffs
NUDGED = ENVS[1].replace(
    model=ENVS[1].model.replace(payoffs=PAYOFFS.replace(own=PAYOFFS.own.at[0, 3].add(1e-4)))
)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"agents": AGENTS | {"b": mj.agents.ucbvi(radius=0.2)}},
            "the agent 'b' has changed or is gone",
        ),
        (
            {"agents": AGENTS | {"a": mj.agents.ucbvi(bonus="hoeffding")}},
            "the agent 'a' has changed",
        ),
        ({"envs": [ENVS[0], NUDGED]}, "instance 1 is another MDP"),
        ({"envs": [mj.envs.riverswim(), *ENVS[1:]]}, "instance 0 is another MDP"),
        ({"envs": ENVS[:1]}, "it had an instance 1"),
        ({"seeds": 5}, "it had a seed 5"),
        ({"episodes": 100}, "it had 125 episodes or more, not 100"),
        ({"digits": 3}, "it recorded fewer episodes"),
        ({"key": jax.random.key(1)}, r"its key was \[0, 0\], and is now \[0, 1\]"),
        ({"diagnostics": True}, "its diagnostics"),
    ],
)
def test_a_changed_experiment_is_refused_and_destroys_nothing(tmp_path, change, message):
    sweep(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"holds a different experiment: {message}"):
        sweep(tmp_path, **change)
    assert contents(tmp_path) == before


def test_any_damage_is_harmless_or_names_the_file_whose_deletion_repairs_it(tmp_path):
    whole = sweep(tmp_path)
    path = min(tmp_path.glob("mnljax-checkpoints/runs/*/*.npz"))
    good, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in [0, *rng.integers(len(good), size=30), *range(len(good) - 200, len(good), 7)]:
        for bad in (good[:place], good[:place] + bytes([good[place] ^ 0x55]) + good[place + 1 :]):
            path.write_bytes(bad)
            try:
                xr.testing.assert_identical(sweep(tmp_path), whole)
            except ValueError as error:
                refused += f"the checkpoint {path} is damaged" in str(error) or -1000
            assert path.read_bytes() == bad
    assert refused > 60
    path.unlink()
    xr.testing.assert_identical(sweep(tmp_path), whole)


def test_results_without_checkpoints_are_replaced_only_on_request(tmp_path):
    sweep(tmp_path)
    shutil.rmtree(tmp_path / "mnljax-checkpoints")
    with pytest.raises(ValueError, match="already exists, with no checkpoints"):
        sweep(tmp_path, seeds=2)
    for seeds in (3, 2):
        mj.run_experiment(mj.Experiment(**SMALL | {"seeds": seeds}), tmp_path, overwrite=True)
        assert mj.load_results(tmp_path).sizes["seed"] == seeds


@pytest.mark.parametrize("writes", [0, 3, 5])
def test_a_full_disk_leaves_earlier_results_whole(tmp_path, monkeypatch, caplog, writes):
    earlier, allowed = sweep(tmp_path), iter(range(writes))

    def fsync(descriptor):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(storage.os, "fsync", fsync)
        with pytest.raises(OSError, match="No space left on device; earlier files are whole"):
            sweep(tmp_path, seeds=10)
    xr.testing.assert_identical(mj.load_results(tmp_path), earlier)
    assert ("has not finished" in caplog.text) == (writes > 0)
    assert not list(tmp_path.rglob(storage.PARTIAL))
    xr.testing.assert_identical(sweep(tmp_path, seeds=10), sweep(seeds=10))


@pytest.mark.parametrize(
    ("held", "asked"), [((0, 1), None), ((1, 2), None), ((1, 2), (1, 2)), ((1, 2), (0, 3))]
)
def test_a_second_process_is_refused_unless_it_is_another_shard(tmp_path, held, asked):
    locks = Locks(tmp_path / "mnljax-checkpoints" / "locks", layout.Shard(*held))
    with locks.entering():
        pass
    with pytest.raises(ValueError, match="another process is running in"):
        mj.run_experiment(mj.Experiment(**SMALL), tmp_path, shard=asked)
    if held == (1, 2):
        assert mj.run_experiment(mj.Experiment(**SMALL), tmp_path, shard=(0, 2)) is None
        with pytest.raises(ValueError, match="running a different experiment"):
            mj.run_experiment(mj.Experiment(**SMALL | {"seeds": 7}), tmp_path, shard=(0, 2))
    locks.own.release()


@pytest.mark.parametrize("numbers", [(2, 0, 1), (1, 2, 3)])
def test_the_last_shard_merges_also_from_copied_folders(tmp_path, played, numbers):
    experiment, whole = mj.Experiment(**SMALL), sweep()
    *early, last = numbers
    for number in early:
        assert mj.run_experiment(experiment, tmp_path / str(number), shard=(number, 3)) is None
        shutil.copytree(tmp_path / str(number), tmp_path / "all", dirs_exist_ok=True)
    xr.testing.assert_identical(
        mj.run_experiment(experiment, tmp_path / "all", shard=(last, 3)), whole
    )

    longer = mj.Experiment(**SMALL | {"episodes": 200, "seeds": 9})
    merged = [mj.run_experiment(longer, tmp_path / "all", shard=(number, 2)) for number in (0, 1)]
    xr.testing.assert_identical(merged[1], sweep(episodes=200, seeds=9))


def test_the_version_1_file_opens_whole():
    path = Path(__file__).parents[1] / "data" / "results-v1.nc"
    results = mj.load_results(path)
    assert results["cumulative_regret"].dims == ("agent", "instance", "seed", "episode")
    assert results.agent.values.tolist() == ["online (radius=0.1)", "online (radius=1)", "uniform"]
    uniform = results["cumulative_regret"].sel(agent="uniform", instance=0, seed=1)
    env = mj.envs.riverswim(3, 4)
    gap = mj.optimal_value(env) - mj.policy_value(env, np.full((4, 3, 2), 0.5))
    np.testing.assert_allclose(uniform, gap * uniform.episode.values, rtol=1e-5)
    assert "[agents.online]" in results.attrs["experiment"]
    assert len(mj.summary(results)) == 6


def test_other_files_are_refused(tmp_path):
    xr.Dataset(attrs={"format_version": 2}).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    (tmp_path / "text.nc").write_text("text")
    for name, message in [
        ("new.nc", "format version 2"),
        ("text.nc", "is damaged"),
        (".", "there is no"),
    ]:
        with pytest.raises(ValueError, match=message):
            mj.load_results(tmp_path / name)


class Scheduled(Wanderer):
    schedule: object = struct.field(pytree_node=False)


def local_class(scale):
    class Local(Wanderer):
        def constants(self, model, episode=1):
            return {"bound": scale}

    return Local()


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Scheduled(lambda episode: x),
        lambda x: Scheduled(jax.jit(lambda episode, x=x: x)),
        lambda x: Scheduled(partial(max, x)),
        lambda x: Scheduled(frozenset({"a", "b", str(x)})),
        lambda x: Scheduled((lambda k: k + 1, lambda k: k - 1)[x - 1]),
        lambda x: mj.agents.exp_psrl(penalty=np.ones(2000) + x * (np.arange(2000) == 999)),
        lambda x: (mj.agents.uniform, Wanderer)[x - 1](),
        local_class,
    ],
)
def test_agents_are_the_same_just_when_they_were_made_alike(make):
    first, again, other = (identity.fingerprint(make(x)) for x in (1, 1, 2))
    assert first == again != other


def test_an_agents_constant_does_not_replace_a_fact():
    results = sweep(agents=local_class(7.0), episodes=1)
    assert (results["constant_bound"] == 7).all()
    assert (results["bound"] == 3).all()


def test_a_large_entry_hides_no_change_and_other_files_are_left_alone(tmp_path):
    def env(offset):
        offsets = [[[0, offset, -1e9]]]
        return mj.envs.from_arrays(
            np.ones((1, 1, 3, 1)), [[[0] * 3]], [[0]], [0], 2, offsets=offsets
        )

    (tmp_path / "checkpoints" / "runs").mkdir(parents=True)
    (tmp_path / "checkpoints" / "runs" / ".model.partial").touch()
    sweep(tmp_path, envs=env(-5), agents=mj.agents.uniform())
    assert (tmp_path / "checkpoints" / "runs" / ".model.partial").exists()
    with pytest.raises(ValueError, match="instance 0 is another MDP"):
        sweep(tmp_path, envs=env(5), agents=mj.agents.uniform())


def test_a_disk_too_small_for_the_states_is_refused_at_once(tmp_path, monkeypatch, played):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**7))
    with pytest.raises(ValueError, match=r"would need about 0.05 GB, and 0.01 GB is free"):
        sweep(
            tmp_path, envs=mj.envs.random_mnl(jax.random.key(0), states=500), seeds=64, episodes=2
        )
    assert not played
