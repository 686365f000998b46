"""What a report chooses, draws and prints, on made-up regret."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import mnljax as mj
from mnljax.analysis import drawing, main_table, page, tables
from mnljax.cli import app
from mnljax.experiments.results import encoded
from tests.analysis.test_report import report_of, with_grid
from tests.analysis.test_summary import results_of

NAMES = [*mj.grid("new", dict, variance=[True, False], radius=[0.1, 1, 10]), "old", "poor"]


@pytest.fixture
def results():
    """`new` is best with no variance and radius 1, where `old` ties. With it, radius 10 is."""
    means = np.array([9, 8, 7, 3, 2, 3, 2, 30]).reshape(-1, 1, 1, 1)
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (8, 2, 16, 5))
    found = with_grid(means * noise, NAMES).assign_coords(environment=("instance", ["x", "y"]))
    return found.assign(seconds=(("agent", "instance"), 1e-5 * noise[..., 0, 0]))


@pytest.fixture
def figures(monkeypatch):
    """Each figure of a report, in order and without rendering."""
    drawn = []
    monkeypatch.setattr(
        page, "rendered", lambda x, kind: drawn.append(x) or b"" if kind == "png" else b""
    )
    return drawn


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(page, "panels", lambda *_: None)
    monkeypatch.setattr(page, "rendered", lambda *_: b"")


def table_of(files, name="table"):
    return pd.read_csv(io.BytesIO(files[f"{name}.csv"]), keep_default_na=False)


@pytest.mark.parametrize("seeds", [5, 30, 100])
def test_with_one_stuck_seed_in_30_bands_cover_no_less_than_students_and_stay_in_range(seeds):
    rng = np.random.default_rng(0)
    runs = np.where(rng.random((4000, seeds)) < 1 / 30, 1000, rng.gamma(4, 2.5, (4000, seeds)))
    values, truth = xr.DataArray(runs, dims=("trial", "seed")), (1000 + 29 * 10) / 30
    mean, half_width = mj.analysis.mean_interval(values)
    _, low, high = mj.analysis.mean_band(values)
    assert (mean - half_width).min() < 0 <= low.min()
    assert ((low <= truth) & (truth <= high))[abs(mean - truth) <= half_width].all()


@pytest.mark.parametrize(("draw", "least"), [("normal", 0.945), ("exponential", 0.935)])
def test_bands_cover_a_known_mean(draw, least):
    runs = 10 + getattr(np.random.default_rng(0), draw)(1, size=(20000, 30))
    _, low, high = mj.analysis.mean_band(xr.DataArray(runs, dims=("trial", "seed")))
    assert least < ((low <= 11) & (high >= 11)).mean() < 0.965


def test_figures_share_their_colours_one_legend_and_the_tables_numbers(results, figures):
    files = report_of(results, width="14cm")
    names = ["new (variance=True)", "new (variance=False)", "old", "poor"]
    colours = dict(zip(names, map(to_hex, drawing.COLOURS), strict=False))
    for figure in figures:
        assert figure.get_figwidth() == pytest.approx(14 / 2.54)
        assert len(figure.legends) == 1
        assert not any(ax.get_legend() for ax in figure.axes)
        for line in (line for ax in figure.axes for line in drawing.labelled_lines(ax)):
            name = line.get_label().partition(", radius")[0].removesuffix(")")
            assert to_hex(line.get_color()) == colours.get(name, colours.get(name + ")"))
    assert [text.get_text() for text in figures[0].legends[0].get_texts()] == names

    table, summary = (table_of(files, x).query("environment == 'y'") for x in ("table", "summary"))
    for figure, column in (figures[0], table["regret"]), (figures[1], summary["median"]):
        assert_allclose([line.get_ydata()[-1] for line in figure.axes[1].lines], column)
    bands = [x.get_paths()[0].vertices for x in figures[0].axes[1].collections]
    ends = [np.unique(x[x[:, 0] == 5, 1]) for x in bands]
    assert_allclose(ends, table[["low", "high"]])


def test_the_main_table_marks_the_winner_its_ties_and_the_edge_of_a_grid(results, no_figures):
    files = report_of(results, labels={"old": "θ & co", "y": "Why"})
    table = table_of(files).query("environment == 'Why'")
    assert table["best"].tolist() == [False, True, True, False]
    assert table["edge"].tolist() == ["radius=10 is the greatest tried", "", "", ""]
    lines = files["table.tex"].decode().splitlines()
    assert lines[2:5] == [r"\toprule", r"Agent & x & Why \\", r"\midrule"]
    assert [(x.count(r"\textbf"), x.count("dagger")) for x in lines[5:9]] == [
        (0, 2),
        (2, 0),
        (2, 0),
        (0, 0),
    ]
    assert lines[7].startswith(r"\ensuremath{\theta} \& co & \textbf{\boldmath$9.94 \pm 0.19$}")


@pytest.mark.parametrize(
    ("options", "agents"),
    [
        ({"tune": "variance"}, ["new", "old", "poor"]),
        ({"agents": ["poor", "new (variance=false)"]}, ["poor", "new (variance=False)"]),
        (
            {"agents": "new", "tune": ["variance"], "show": ["radius"], "labels": {"new": "N"}},
            ["N (radius=0.1)", "N (radius=1)", "N (radius=10)"],
        ),
        (
            {"agents": ["new"], "labels": {"new (variance=True)": "Full", "new": "Ours"}},
            ["Full", "Ours (variance=False)"],
        ),
    ],
)
def test_options_choose_name_and_order_the_agents(results, no_figures, options, agents):
    assert table_of(report_of(results.isel(instance=[0]), **options))["agent"].tolist() == agents


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": ["nwe"]}, "did you mean 'new'"),
        ({"labels": {"odl": "x"}}, "did you mean 'old'"),
        ({"labels": {"old": "poor"}}, "two agents the label 'poor'"),
        ({"show": "raduis"}, "did you mean 'radius'"),
        ({"show": "radius", "tune": "radius"}, "keep it in one"),
        ({"width": "1cm"}, "width is '1cm'"),
        ({"ylim": [3, 1]}, "the lower first"),
        ({"titel": "x"}, "did you mean 'title'"),
    ],
)
def test_bad_options_are_named(results, options, message):
    with pytest.raises(ValueError, match=message):
        report_of(results, **options)


def test_axes_and_title_are_as_asked(results, figures):
    own = results.isel(instance=[0]).drop_vars("seconds")
    report_of(own, agents=["old"], axes="log-x", ylim=[0, 7], title="$a")
    ax = figures[0].axes[0]
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylim()) == ("log", "linear", (0, 7))
    assert figures[0].get_suptitle() == "$a"


def test_the_command_line_replaces_the_files_options(results, no_figures, tmp_path):
    source = "[report]\nagents = ['old', 'new']\ntune = 'variance'\nlabels = { old = 'Old' }"
    (tmp_path / "results.nc").write_bytes(
        encoded(results.assign_attrs(experiment=source, format_version=1))
    )
    (tmp_path / "e.toml").write_text("[report]\nagents = 'poor'")

    def shown(*arguments):
        done = CliRunner().invoke(app, ["report", str(tmp_path), *map(str, arguments)])
        table = pd.read_csv(tmp_path / "report" / "table.csv")
        return table.query("environment == 'x'")["agent"].tolist(), done.stdout

    assert shown()[0] == ["Old", "new"]
    assert shown(tmp_path / "e.toml")[0] == ["poor"]
    names, text = shown("--show", "variance", "--label", "new (variance=True)=a=b")
    assert names == ["Old", "a=b", "new (variance=False)"]
    assert "edge of its grid, so a wider one may do better: a=b on x: radius=10" in text
    assert len(shown("--agents", "new (radius=1, variance=True), old")[0]) == 2


def test_a_files_report_is_checked_before_anything_runs(tmp_path):
    text = "seeds = 1\nepisodes = 1\n[env]\nname = 'riverswim'\n[agents.psrl]\n[report]\n"
    (tmp_path / "e.toml").write_text(text + "agents = ['prsl']")
    with pytest.raises(ValueError, match=r"line 7, report.agents: .*did you mean 'psrl'"):
        mj.load_experiment(tmp_path / "e.toml")


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((12.3456, 11.93, 12.77), ("12.3", ("0.4",), 0)),
        ((12.3456, 12.21, 12.48), ("12.35", ("0.14",), 0)),
        ((12345.6, 12000, 12700), ("12,346", ("354",), 0)),
        ((14.3515, 14.3491, 14.3582), ("14.35", ("0.01",), 0)),
        ((21.0, 0.5, 46), ("21", ("25", "20"), 0)),
        ((43.0, 8.1, 160), ("43", ("117", "35"), 0)),
        ((2.5e-6, 2e-6, 3e-6), ("2.5", ("0.5",), -6)),
        ((7.123, np.nan, np.nan), ("7.12", (), 0)),
        ((0.0, 0.0, 0.0), ("0", (), 0)),
    ],
)
def test_numbers_have_the_digits_that_their_interval_supports(numbers, text):
    assert main_table.rounded(*numbers) == text


def test_one_agents_axis_does_not_decide_anothers(no_figures):
    names = [*mj.grid("a", dict, radius=["auto", 1]), *mj.grid("b", dict, radius=[2, 3])]
    results = with_grid(np.ones((4, 1, 4, 2)), names)

    def shown(**options):
        return table_of(report_of(results, **options))["agent"].tolist()

    assert shown() == ["a (radius=auto)", "a (radius=1)", "b"]
    assert shown(agents=["b", "a (radius=1)"]) == ["b", "a (radius=1)"]
    assert shown(tune="radius", show="b.radius") == ["a", "b (radius=2)", "b (radius=3)"]


def test_settings_are_not_tuned_while_one_is_behind(results, no_figures):
    own = results.isel(agent=[0, 1, 2], instance=[0]).drop_vars("seconds")
    played = xr.full_like(own["failed"], 5, int) - 2 * (own["agent_radius"] < 10)
    totals = own["cumulative_regret"].where(own.episode <= played)
    table = table_of(report_of(own.assign(episodes_played=played, cumulative_regret=totals)))
    assert table["agent"].tolist() == list(map(str, NAMES[:3]))
    assert table["best"].tolist() == [False, True, False]
    assert not any(table["edge"])


def test_a_failed_agent_never_wins(no_figures):
    regret = np.ones((2, 1, 4, 3))
    regret[0, 0, 1] = np.inf
    lines = report_of(results_of(regret, "ab"))["table.md"].decode().splitlines()
    assert lines[2:] == ["| a | failed |", "| b | **3.00** |"]


def test_signs_do_not_join_in_latex():
    assert tables.latex_text("a--b ≤ 1") == r"a-{}-b \ensuremath{\leq} 1"
