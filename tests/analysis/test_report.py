"""Intervals, the choice of settings, tables and figures, on made-up regret."""

import csv
import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import mnljax as mj
from mnljax.analysis import report, report_files, tables
from mnljax.experiments import labels
from tests.analysis.test_summary import results_of

HOSTILE = ["=1+1", r"$\broken{ 50% a_b & [c] | <d>", "../up\nx"]


def with_grid(regret, names):
    results = results_of(regret, list(map(str, names)))
    return results.assign_coords(labels.coordinates(names, "agent", "algorithm", "agent_"))


def report_of(results, **options):
    return dict(report.report(report_files.lineup_of(results, options)))


@pytest.mark.parametrize(("instances", "seeds"), [(1, 12), (6, 20), (30, 1)])
def test_bands_cover_a_known_mean_95_times_in_100(instances, seeds):
    rng = np.random.default_rng(0)
    between = rng.normal(size=(4000, instances, 1)) * (instances > 1)
    values = 7 + between + rng.normal(size=(4000, instances, seeds))
    mean, half_width = mj.analysis.mean_interval(
        xr.DataArray(values, dims=("trial", "instance", "seed"))
    )
    assert (abs(mean - 7) <= half_width).mean() == pytest.approx(0.95, abs=0.012)


def test_slope_recovers_a_power_and_its_interval_covers_it():
    rng, episodes = np.random.default_rng(0), np.arange(1, 101)
    steps = np.diff(episodes**0.5, prepend=0) * rng.exponential(size=(1000, 1, 30, 100))
    slope, half_width = mj.analysis.slope(results_of(steps, range(1000))["cumulative_regret"])
    assert slope.mean() == pytest.approx(0.5, abs=0.005)
    assert (abs(slope - 0.5) <= half_width).mean() == pytest.approx(0.95, abs=0.025)


def test_comparisons_are_paired():
    rng = np.random.default_rng(0)
    regret = 100 * rng.random((1, 1, 9, 1)) + rng.random((3, 1, 9, 1))
    row = mj.analysis.compare(results_of(regret, "abc")).loc["a", "c"]
    paired = stats.ttest_rel(regret[0].ravel(), regret[2].ravel())
    assert_allclose([row["low"], row["high"]], paired.confidence_interval())


@pytest.mark.parametrize("shape", [(1, 16), (16, 1)])
def test_the_best_setting_is_reported_without_its_luck(shape):
    names, rng = list(mj.grid("a", dict, radius=list(range(20)))), np.random.default_rng(0)
    chosen = [
        mj.analysis.best_settings(with_grid(rng.normal(size=(20, *shape, 1)), names))
        for _ in range(150)
    ]
    assert abs(np.mean([one["cumulative_regret"].mean() for one in chosen])) < 0.07
    regret = np.ones((21, *shape, 1))
    regret[7], regret[3, 0, 0] = 0.5, np.inf
    best = mj.analysis.best_settings(with_grid(regret, [*names, "b"]))
    assert best.agent.values.tolist() == ["a (radius=7)", "b"]
    assert best["failed"][0].size == 12
    regret[20, 0, 0] = np.inf
    best = mj.analysis.best_settings(with_grid(regret, [*names, "b"]))
    assert mj.summary(best)["failed"].tolist() == [0, 1]
    ax = mj.plot.comparison(best.isel(agent=[1, 0]))
    assert ax.get_yticklabels()[0].get_text() == "b (runs failed)\n− a (radius=7)"
    plt.close(ax.figure)


def test_environments_are_never_averaged_together():
    results = results_of(np.arange(4.0).reshape(1, 4, 1, 1) * np.ones((1, 1, 2, 5)))
    results = results.assign_coords(environment=("instance", list("xyxy")))
    assert mj.summary(results)["regret"].to_dict() == {("x", "a"): 5, ("y", "a"): 10}
    ax = mj.plot.regret(results)
    assert [line.get_label() for line in ax.lines] == ["a on x", "a on y"]
    plt.close(ax.figure)


def test_quantile_band_ignores_a_heavy_tail_and_a_failure():
    regret = np.arange(11.0).reshape(1, 1, 11, 1) * np.ones(4)
    regret[0, 0, -1] = np.inf
    ax = mj.plot.quantiles(results_of(regret))
    assert ax.lines[0].get_ydata()[-1] == 20
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == 36
    plt.close(ax.figure)


def test_sensitivity_has_a_line_for_each_setting_of_the_other_options():
    names = [*mj.grid("a", dict, radius=[1, 0.1], bonus=["x", "y"]), "b"]
    regret = np.arange(1.0, 6).reshape(5, 1, 1, 1) * np.ones((1, 3, 1))
    ax = mj.plot.sensitivity(with_grid(regret, names), "radius")
    drawn = {
        line.get_label(): line.get_xydata().tolist()
        for line in ax.lines
        if line.get_label()[0] != "_"
    }
    assert drawn == {"a, bonus=x": [[0.1, 3], [1, 1]], "a, bonus=y": [[0.1, 4], [1, 2]]}
    plt.close(ax.figure)


def test_labels_stay_text_in_every_table():
    table = mj.summary(results_of(np.full((3, 1, 2, 4), 3e-6), HOSTILE))
    rows = list(csv.reader(io.StringIO(tables.csv(table))))
    assert [row[0] for row in rows] == ["agent", "'=1+1", *HOSTILE[1:]]
    assert float(rows[1][1]) == table["regret"].iloc[0]
    markdown = tables.markdown(table).splitlines()
    assert len(markdown) == 5
    assert markdown[3].startswith(r"| \$\\broken{ 50% a\_b \& \[c\] \| \<d\> | 1.2e-05 |")
    assert (
        r"\$\textbackslash{}broken\{ 50\% a\_b \& {[}c] \textbar{} \textless{}d\textgreater{}"
        r" & $1.2\times10^{-5}$ &"
    ) in tables.latex(table)


@pytest.mark.parametrize("shape", [(2, 3, 30), (1, 1, 1)])
def test_a_report_survives_hostile_labels_failures_and_no_regret(shape):
    names = [*mj.grid(HOSTILE[1], dict, **{"a:b": HOSTILE[:2]}), HOSTILE[2], "_none"]
    regret = np.random.default_rng(0).random((4, *shape))
    regret[2, 0, -1, -1], regret[3] = np.inf, 0
    results = with_grid(regret, names).assign_attrs(title=HOSTILE[1])
    files = report_of(
        results.assign(
            bonus=results["cumulative_regret"], none=np.nan * results["cumulative_regret"]
        )
    )
    figures = "regret", "quantiles", "slope", "comparison", "sensitivity-a_b", "diagnostic-bonus"
    assert set(files) == {f"{name}.{kind}" for name in figures for kind in ("png", "pdf")} | {
        f"{name}.{kind}"
        for name in ("table", "summary", "comparison", "settings")
        for kind in tables.FORMATS
    } | {"report.tex"}
    assert bytes(files["slope.pdf"]).startswith(b"%PDF")


def test_a_diagnostic_is_averaged_so_that_no_event_is_missed():
    regret = np.ones((1, 1, 2, 6000))
    results = results_of(regret)
    flags = results["cumulative_regret"] * 0 + (results.episode == 3333)
    ax = mj.plot.diagnostic(results.assign(flag=flags), "flag")
    episodes, means = ax.lines[0].get_xydata().T
    assert means @ np.diff(episodes, prepend=0) == pytest.approx(1)
    plt.close(ax.figure)
