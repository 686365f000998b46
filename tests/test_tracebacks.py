import traceback

import pytest
from typer.testing import CliRunner

import mnljax as mj
from mnljax.cli import app

MINE = """
import mnljax as mj

def helper(pair):
    return {fault}

class Mine(mj.agents.Bonus):
    def bonus(self, pair):
        return helper(pair)

def agent():
    return mj.agents.ucrl_mnl_ol().replace(exploration=Mine())
"""
FILE = "seeds = 2\nepisodes = 3\n[env]\nname = 'riverswim'\n[agents.mine]\nname = 'mine.py:agent'"


@pytest.fixture
def experiment(tmp_path, fault):
    (tmp_path / "mine.py").write_text(MINE.format(fault=fault))
    (tmp_path / "e.toml").write_text(FILE)
    return tmp_path / "e.toml"


@pytest.mark.parametrize(
    ("fault", "last"),
    [
        ("pair.nrms", "AttributeError: "),
        ("float('x')", "error: could not convert"),
        ("1 if pair.features.sum() > 0 else 0", "TracerBoolConversionError: "),
    ],
)
def test_an_error_in_the_users_code_shows_their_frames_only(experiment, fault, last):
    out = experiment.with_name("out")
    result = CliRunner().invoke(app, ["run", str(experiment), "--out", str(out)])
    lines = result.stderr.splitlines()
    assert result.exit_code == 2
    assert [line.split()[-1] for line in lines if "File" in line[:6]] == ["bonus", "helper"]
    assert f"return {fault}" in result.stderr
    assert lines[-1].startswith(last)
    assert not out.exists()

    with pytest.raises((AttributeError, ValueError, TypeError)) as caught:
        mj.run_experiment(mj.load_experiment(experiment))
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert names[-2:] == ["bonus", "helper"]
    assert len(names) <= 4


@pytest.mark.parametrize("fault", ["1\nundefined"])
def test_an_error_while_importing_shows_its_line(experiment):
    result = CliRunner().invoke(app, ["run", str(experiment), "--out", "unused"])
    assert 'mine.py", line 6, in <module>' in result.stderr
    assert result.stderr.count("File") == 1
