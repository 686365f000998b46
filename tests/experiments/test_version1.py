"""Checkpoints of format version 1, as tests/data/write_checkpoints_v1.py left them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import mnljax as mj
from mnljax import cli, storage
from mnljax.analysis import lineup, page
from mnljax.experiments import unfinished
from tests.analysis.test_report import report_of
from tests.experiments.small import assert_same

DATA = Path(__file__).parents[1] / "data"
CHECKPOINTS = "mnljax-checkpoints"
VARIABLES = "regret", "bonus", "certificate"
# By instance and seed. Instances 0, 1 and 3 shared a tile.
PLAYED = {
    "certified": [[37, 37, 0], [37, 37, 0], [25, 25, 0], [37, 37, 0]],
    "ucbvi": [[60] * 3] * 4,
}
RECORDED = {
    0: [],
    25: [*range(1, 11), 20, 25],
    37: [*range(1, 11), 20, 30, 37],
    60: [*range(1, 11), 20, 30, 40, 50, 60],
}


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(DATA / "checkpoints-v1.zip", tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def released():
    """Every episode of every run, as the released code played them without a folder."""
    with np.load(DATA / "checkpoints-v1-expected.npz") as arrays:
        variables = {
            name: (("agent", "instance", "seed", "episode"), arrays[name]) for name in arrays
        }
    labels = {"agent": ["ucbvi", "certified"], "instance": range(4), "seed": [0, 1, 7]}
    return xr.Dataset(variables, labels | {"episode": range(1, 61)})


def tiles(folder, label):
    paths = sorted(folder.glob(f"{CHECKPOINTS}/runs/*/*.npz"))
    return [path for path in paths if storage.read_arrays(path)[0]["label"] == label]


def rewrite(path, **changes):
    header, arrays = storage.read_arrays(path)
    storage.write_arrays(path, header | changes, arrays)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def totals(means):
    return (means * np.diff(means.episode, prepend=0)).cumsum("episode", skipna=False)


def test_every_saved_run_has_the_released_values_as_far_as_it_got(folder, released, caplog):
    (folder / "results.nc").unlink()
    before, results = contents(folder), mj.load_results(folder)
    assert contents(folder) == before
    assert (
        dict(zip(results.agent.values, results.episodes_played.values.tolist(), strict=True))
        == PLAYED
    )
    assert results.seed.values.tolist() == [0, 1, 7]
    assert results.environment.values.tolist() == ["shape 1", "shape 1", "shape 2", "shape 1"]
    assert "certified: 8 of 12 runs are saved, to episode 25 at least and 37 at most" in caplog.text
    for place in np.ndindex(results["failed"].shape):
        run = results.isel(dict(zip(results["failed"].dims, place, strict=True)))
        played = int(run.episodes_played)
        true = released.sel(agent=run.agent, instance=run.instance, seed=run.seed)
        known, own = run["cumulative_regret"].dropna("episode"), {"episode": RECORDED[played]}
        assert known.episode.values.tolist() == RECORDED[played]
        np.testing.assert_allclose(known, true["cumulative_regret"].sel(own), rtol=1e-12)
        for name in VARIABLES:
            np.testing.assert_allclose(
                totals(run[name]).sel(own), totals(true[name]).sel(own), 1e-6
            )
            assert run[name][run.episode > played].isnull().all()


def test_a_results_file_opens_as_before_and_names_the_runs_beyond_it(folder, caplog):
    finished = mj.load_results(folder)
    xr.testing.assert_identical(finished, xr.load_dataset(folder / "results.nc"))
    assert f"pass {folder / CHECKPOINTS} to read" in caplog.text
    saved = mj.load_results(folder / CHECKPOINTS)
    assert saved.episode[-1] == 60
    for name in "key", "precision", "device", "jax_version", "format_version":
        np.testing.assert_array_equal(saved.attrs[name], finished.attrs[name])
    untouched = {"agent": "certified", "instance": 2, "seed": [0, 1], "episode": RECORDED[25]}
    for name in "cumulative_regret", *VARIABLES:
        np.testing.assert_array_equal(saved[name].sel(untouched), finished[name].sel(untouched))
        assert saved[name].dtype == finished[name].dtype
    saved.to_netcdf(folder / "kept.nc", engine="h5netcdf")
    xr.testing.assert_identical(mj.load_results(folder / "kept.nc"), saved)
    with pytest.raises(ValueError, match="there is no"):
        mj.load_results(folder / "misspelt.nc")


def test_a_summary_gives_no_mean_for_an_agent_that_is_behind(folder, released):
    regret = mj.summary(mj.load_results(folder / CHECKPOINTS))["regret"]
    final = released["cumulative_regret"].sel(agent="ucbvi", episode=60)
    assert regret["shape 1", "ucbvi"] == pytest.approx(float(final[[0, 1, 3]].mean()))
    assert regret[:, "certified"].isna().all()


def test_a_report_averages_only_whole_blocks_and_gives_their_sizes(folder, released, monkeypatch):
    monkeypatch.setattr(page, "rendered", lambda figure, kind: b"")
    (folder / "results.nc").unlink()
    done = CliRunner().invoke(cli.app, ["report", str(folder)], catch_exceptions=False)
    assert "shape 1, part 1: 6 runs to episode 37" in done.stdout
    rows = list(csv.DictReader((folder / "report" / "summary.csv").read_text().splitlines()))
    blocks = [
        ("certified", [0, 1, 3], [0, 1], 37),
        ("ucbvi", [0, 1, 3], [0, 1, 7], 60),
        ("certified", [2], [0, 1], 25),
        ("ucbvi", [2], [0, 1, 7], 60),
    ]
    for row, (agent, instances, seeds, episode) in zip(rows, blocks, strict=True):
        true = released.sel(agent=agent, instance=instances, seed=seeds, episode=episode)
        final = true["cumulative_regret"]
        assert (row["agent"], int(row["runs"]), int(row["episodes"])) == (
            agent,
            final.size,
            episode,
        )
        assert float(row["regret"]) == pytest.approx(float(final.mean()))
    assert "certified,8,4,25,37" in (folder / "report" / "progress.csv").read_text()


def test_a_block_drops_the_episodes_that_some_runs_lack_and_keeps_their_totals(folder, released):
    behind, _ = unfinished.blocks(mj.load_results(folder / CHECKPOINTS).sel(instance=[0, 1, 3]))
    assert behind.episode.values.tolist() == RECORDED[37]
    true = totals(released["bonus"]).sel({dim: behind[dim] for dim in behind.dims})
    np.testing.assert_allclose(totals(behind["bonus"]), true, rtol=1e-6)


def test_agents_with_the_same_runs_are_compared_and_a_failure_stays_infinite(monkeypatch):
    def tile(label, seeds, ends, regret=1.0):
        sums = {"regret": np.outer(np.diff(ends, prepend=0), np.full(len(seeds), regret))}
        return unfinished.SavedRuns(label, np.zeros_like(seeds), seeds, 2, np.array(ends), sums)

    seeds = np.arange(4)
    saved = [tile("a", seeds, [1, 2, 10]), tile("b", seeds, [1, 2, 10], np.nan)]
    saved += [tile("a", seeds, [1, 2]), tile("c", seeds[:2], [1, 2, 9]), tile("c", seeds[2:], [1])]
    results = unfinished.dataset(saved, np.dtype("float32"))
    assert results["failed"].all(["instance", "seed"]).values.tolist() == [False, True, False]
    parts = lineup.complete_parts(results)
    assert list(parts) == ["part 1: 4 runs to episode 10", "part 2: 2 runs to episode 9"]
    monkeypatch.setattr(page, "rendered", lambda figure, kind: b"")
    assert report_of(results)["comparison.csv"].splitlines()[1].startswith(b"a,b,-inf")


def test_renamed_agents_are_neither_split_nor_merged(folder):
    ucbvi, certified = tiles(folder, "ucbvi"), tiles(folder, "certified")
    rewrite(certified[0], label="ucbvi")
    assert set(mj.load_results(folder / CHECKPOINTS).agent.values) == {
        f"ucbvi [{own[0].parent.name}]" for own in (ucbvi, certified)
    }


def test_a_tile_of_a_later_format_is_not_mixed_in(folder):
    rewrite(tiles(folder, "certified")[-1], settings={"checkpoint format": 2})
    played = mj.load_results(folder / CHECKPOINTS).episodes_played
    assert not played.sel(agent="certified", instance=2).any()


def test_damage_and_a_mixture_of_experiments_are_named(folder):
    shutil.rmtree(folder / CHECKPOINTS / "instances")
    assert len(set(mj.load_results(folder / CHECKPOINTS).environment.values)) == 4
    path = tiles(folder, "ucbvi")[0]
    rewrite(path, settings=storage.read_arrays(path)[0]["settings"] | {"key": [0, 1]})
    with pytest.raises(ValueError, match="two experiments: they differ in their key"):
        mj.load_results(folder / CHECKPOINTS)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=rf"{path.name} is damaged .* move that one file"):
        mj.load_results(folder / CHECKPOINTS)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_sweep_neither_uses_nor_deletes_them(folder, caplog, overwrite):
    experiment = mj.Experiment(mj.envs.riverswim(3, 4), {"ucbvi": mj.agents.uniform()}, 1, 3)
    before, saved = contents(folder), mj.load_results(folder / CHECKPOINTS)
    mj.run_experiment(experiment, folder, overwrite=overwrite)
    assert "are kept, but not used" in caplog.text
    mj.run_experiment(experiment, folder, overwrite=overwrite)
    mj.prune(folder)
    before[folder / "results-old.nc"] = before.pop(folder / "results.nc")
    assert before.items() <= contents(folder).items()
    assert_same(mj.load_results(folder), mj.run_experiment(experiment))
    xr.testing.assert_identical(mj.load_results(folder / CHECKPOINTS), saved)
