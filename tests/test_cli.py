import pytest
import xarray as xr
from typer.testing import CliRunner

import mnljax as mj
from mnljax.cli import app


def mnljax(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_run_writes_results_resumes_and_prunes(tmp_path):
    out = tmp_path / "new" / "folder"
    command = "run", "--out", out, "--seeds", 32
    first = mnljax(*command, "--episodes", "2e2")
    assert first.exit_code == 0
    assert "UCRL-MNL-OL (theory): 100% of its Q-values are still clipped" in first.stdout
    assert first.stdout.count("still clipped") == 1
    assert sorted(path.name for path in out.iterdir()) == [
        "mnljax-checkpoints",
        "regret.png",
        "results.nc",
    ]
    assert (out / "regret.png").read_bytes().startswith(b"\x89PNG")
    final = xr.load_dataset(out / "results.nc")["cumulative_regret"].sel(episode=200).mean("seed")
    assert final.idxmin("agent") == "logit_ucb"
    assert final.sel(agent="UCRL-MNL-OL (tuned)") < final.sel(agent="greedy") / 5

    assert "with 160 episodes left to play" in mnljax(*command, "--episodes", 201).stderr
    assert "with 0 episodes left to play" in mnljax(*command, "--episodes", 10).stderr
    assert xr.load_dataset(out / "results.nc").sizes["episode"] == 10
    assert "files: 0" not in mnljax("prune", out, "--dry-run").stdout
    assert "files: 0" not in mnljax("prune", out).stdout
    assert "files: 0" in mnljax("prune", out).stdout
    assert "Resuming" not in mnljax(*command, "--episodes", 10, "--overwrite").stderr


@pytest.mark.usually
def test_shards_then_a_report_on_a_linear_system(tmp_path):
    (tmp_path / "e.toml").write_text(
        "seeds = 8\nepisodes = 12\n[env]\nname = 'Laplacian'\n[agents.Exp-PSRL]\nwarm_up = [3, 9]"
    )
    command = "run", tmp_path / "e.toml", "--out", tmp_path, "--shard"
    assert "This shard is done" in mnljax(*command, "1/2").stdout
    assert "(warm_up=3): 0 of 8 runs are saved" in mnljax("report", tmp_path).stderr
    assert "(warm_up=9),8,0,12,12" in (tmp_path / "report" / "progress.csv").read_text()
    assert "Wrote" in mnljax(*command, "2/2").stdout
    printed = mnljax("report", tmp_path).stdout
    assert "chosen on 2 of the seeds, and are reported on the other 6" in printed
    assert "Exp-PSRL (warm_up=3)" in (tmp_path / "report" / "summary.csv").read_text()
    assert (tmp_path / "report" / "sensitivity-warm_up.pdf").exists()
    assert not (tmp_path / "report" / "progress.csv").exists()


def test_list_shows_every_agent_with_its_parameters():
    printed = mnljax("list").stdout
    assert all(
        f"  {name}(" in printed
        for name in mj.agents.__all__
        if name.islower() and name not in ("theory", "takes_pieces", "with_room")
    )
    assert "sysadmin(machines=6, horizon=10, bound=auto)" in printed


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("fresh", ["--seeds", 0], "--seeds is 0"),
        ("fresh", ["--episodes", 1.5], "--episodes is 1.5"),
        ("fresh", ["--shard", "3/2"], "--shard is '3/2'"),
        ("fresh", ["--shard", "1/2", "--overwrite"], "cannot overwrite"),
        ("fresh", ["--coordinator", "127.0.0.1:1"], "--coordinator needs --shard"),
        ("fresh", ["--coordinator", "127.0.0.1", "--shard", "0/2"], "pass HOST:PORT"),
        ("fresh", ["--seeds", 4e9, "--episodes", 1e9], "would need about"),
        ("fresh", ["absent.toml"], "No such file"),
        ("file", [], "is a file; pass a folder"),
        ("file/below", [], "Not a directory"),
    ],
)
def test_bad_input_is_one_line(tmp_path, out, options, message):
    (tmp_path / "file").touch()
    result = mnljax("run", "--out", tmp_path / out, *options)
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert not (tmp_path / "fresh").exists()
