import pytest
import xarray as xr
from typer.testing import CliRunner

from mnljax.cli import app
from mnljax.experiments.storage import write_whole


def mnljax(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_run_writes_results_and_never_overwrites_silently(tmp_path):
    out = tmp_path / "new" / "folder"
    command = "run", "--out", out, "--seeds", 32
    first = mnljax(*command, "--episodes", "2e2")
    assert first.exit_code == 0
    assert "UCRL-MNL-OL (theory): 100% of its Q-values are still clipped" in first.stdout
    assert first.stdout.count("still clipped") == 1
    assert sorted(path.name for path in out.iterdir()) == ["regret.png", "results.nc"]
    assert (out / "regret.png").read_bytes().startswith(b"\x89PNG")
    final = xr.load_dataset(out / "results.nc")["cumulative_regret"].sel(episode=200).mean("seed")
    assert final.sel(agent="UCRL-MNL-OL (tuned)") < final.sel(agent="greedy") / 5

    stored = (out / "results.nc").read_bytes()
    refused = mnljax(*command, "--episodes", 10)
    assert refused.exit_code == 2
    assert "already exists; pass another --out, or --overwrite" in refused.stderr
    assert (out / "results.nc").read_bytes() == stored

    assert mnljax(*command, "--episodes", 10, "--overwrite").exit_code == 0
    assert xr.load_dataset(out / "results.nc").sizes["episode"] == 10


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("fresh", ["--seeds", 0], "--seeds is 0"),
        ("fresh", ["--episodes", 1.5], "--episodes is 1.5"),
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


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    def fail(path):
        path.write_text("half")
        raise OSError("disk full")

    (tmp_path / "results.nc").write_text("earlier")
    with pytest.raises(OSError, match="disk full"):
        write_whole(tmp_path / "results.nc", fail)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
