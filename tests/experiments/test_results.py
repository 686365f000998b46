"""Results on the disk: whole, damaged, unfinished, and beside files of the user's."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import mnljax as mj
from mnljax.analysis import page, report_files
from tests.experiments.small import SMALL, Wanderer, assert_same, contents, killed_after, sweep


@pytest.fixture
def quick_figures(monkeypatch):
    monkeypatch.setattr(page, "panels", lambda parts, *_: next(iter(parts.values())).sizes["agent"])
    monkeypatch.setattr(page, "rendered", lambda rows, kind: f"{rows} {kind}".encode())


def test_a_results_file_is_compressed_and_no_zeroed_block_goes_unseen(tmp_path):
    whole, path = sweep(tmp_path, episodes=400, digits=3), tmp_path / "results.nc"
    with h5py.File(path) as file:
        for name in "regret", "cumulative_regret", "heat", "failed", "seed":
            assert (file[name].compression, file[name].fletcher32) == ("gzip", True)
    good, refused = path.read_bytes(), 0
    for start in range(0, len(good), 4096):
        path.write_bytes((good[:start] + bytes(4096) + good[start + 4096 :])[: len(good)])
        try:
            xr.testing.assert_identical(mj.load_results(tmp_path), whole)
        except ValueError as error:
            refused += "is damaged" in str(error) or -1000
    assert refused == len(good) // 4096
    path.write_bytes(good.replace(b"Wanderer", b"Wonderer"))
    with pytest.raises(ValueError, match="is damaged"):
        mj.load_results(path)
    path.write_bytes(good)
    with h5py.File(path, "r+") as file:
        file["heat"][0, 0] = 5
    assert mj.load_results(path)["heat"][0, 0] == 5


def test_an_unfinished_folder_gives_the_present_runs_and_says_how_far(tmp_path, caplog):
    earlier = sweep(tmp_path)
    agents = mj.grid("own", Wanderer, heat=[1.0, 2.0])
    with killed_after(0):
        sweep(tmp_path, agents={"new": Wanderer(7.0)})
    with pytest.raises(ValueError, match=r"has saved no run yet; .*results.nc is from before"):
        mj.load_results(tmp_path)
    with killed_after(20):
        sweep(tmp_path, agents=agents)
    found, whole = mj.load_results(tmp_path), sweep(agents=agents)
    assert "own (heat=1): 12 of 12 runs are saved, to episode 125, of 125" in caplog.text
    reached = found.episode <= found["episodes_played"]
    assert reached[:, 1].any()
    assert not reached[:, 1].all()
    for name in "regret", "cumulative_regret":
        xr.testing.assert_identical(found[name], whole[name].where(reached))
    xr.testing.assert_equal(found[["heat", "optimal_value"]], whole[["heat", "optimal_value"]])
    xr.testing.assert_identical(mj.load_results(tmp_path / "results.nc"), earlier)
    assert "is from before a run in its folder that has not finished" in caplog.text


def test_a_deleted_results_file_is_read_from_the_checkpoints(tmp_path):
    whole = sweep(tmp_path)
    (tmp_path / "results.nc").unlink()
    assert_same(mj.load_results(tmp_path), whole)


def test_results_without_checkpoints_give_way_only_on_request_and_are_kept(tmp_path):
    first = sweep(tmp_path)
    shutil.rmtree(tmp_path / "mnljax-checkpoints")
    with pytest.raises(ValueError, match="already exists, with no checkpoints"):
        sweep(tmp_path, seeds=2)
    mj.run_experiment(mj.Experiment(**SMALL | {"seeds": 2}), tmp_path, overwrite=True)
    assert mj.load_results(tmp_path).sizes["seed"] == 2
    (tmp_path / "results.nc").write_text("mine")
    sweep(tmp_path, seeds=2)
    xr.testing.assert_identical(mj.load_results(tmp_path / "results-old.nc"), first)
    assert (tmp_path / "results-old-2.nc").read_text() == "mine"


def test_the_users_figure_is_never_replaced(tmp_path, quick_figures):
    results, mine = sweep(tmp_path), tmp_path / "regret.png"
    mine.write_text("mine")
    for part in results, results.isel(agent=[0]):
        assert report_files.write_overview(part, tmp_path, overwrite=False).name == "regret-2.png"
    assert (mine.read_text(), (tmp_path / "regret-2.png").read_text()) == ("mine", "1 png")
    report_files.write_overview(results, tmp_path, overwrite=True)
    figures = {file.name: file.read_text() for file in tmp_path.glob("*.png")}
    assert figures == {"regret.png": "2 png", "regret-old.png": "mine"}


def test_a_report_leaves_nothing_of_the_last_and_all_of_the_users(tmp_path, quick_figures):
    results = sweep(agents=mj.grid("own", Wanderer, heat=[1.0, 2.0]) | {"other": Wanderer(3.0)})
    first = {file.name for file in report_files.write_report(results, tmp_path)}
    assert {"comparison.csv", "sensitivity-heat.pdf"} < first
    mine = {tmp_path / name: b"mine" for name in ("notes.txt", "summary.tex", "comparison.md")}
    for file, content in mine.items():
        file.write_bytes(content)
    written = report_files.write_report(sweep(agents=Wanderer()), tmp_path)
    assert tmp_path / "summary-2.tex" in written
    assert set(tmp_path.glob("[!.]*")) == {*written, *mine}
    assert mine.items() <= contents(tmp_path).items()


def test_a_released_report_is_set_aside(tmp_path, quick_figures):
    folder = tmp_path / "report"
    old = {x.name for x in report_files.write_report(sweep(), folder)}
    for name in (newer := {x for x in old if x.startswith(("table", "report", "per-", "seconds"))}):
        (folder / name).unlink()
    (folder / ".mnljax-written").rename(folder / "notes.txt")
    written = report_files.write_report(sweep(agents=Wanderer()), folder)
    assert {file.name for file in (tmp_path / "report-old").iterdir()} == old - newer
    assert set(folder.glob("[!.]*")) == {*written, folder / "notes.txt"}


def test_an_agents_names_replace_no_fact_and_are_checked_before_it_plays(played):
    def naming(name):
        class Named(Wanderer):
            def constants(self, model, episode=1):
                return {name: 7.0}

        return Named()

    with pytest.raises(ValueError, match="the constant 'a/b'"):
        sweep(agents=naming("a/b"))
    assert not played
    results = sweep(agents=naming("bound"), episodes=1)
    assert (results["constant_bound"] == 7).all()
    assert (results["bound"] == 3).all()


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
