import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import mnljax as mj


def results_of(regret, labels=("a",)):
    dims = "agent", "instance", "seed", "episode"
    return xr.Dataset(
        {
            "cumulative_regret": (dims, regret.cumsum(-1)),
            "failed": (dims[:3], ~np.isfinite(regret).all(-1)),
        },
        coords={"agent": list(labels), "episode": np.arange(1, regret.shape[-1] + 1)},
    )


@pytest.mark.parametrize("instances", [1, 5])
def test_the_interval_is_students_over_seeds_or_instance_means(instances):
    regret = np.random.default_rng(0).random((1, instances, 8, 10))
    totals = regret[0].sum(-1)
    sample = totals[0] if instances == 1 else totals.mean(-1)
    row = mj.summary(results_of(regret)).loc["a"]
    interval = row["regret"] - row["half_width"], row["regret"] + row["half_width"]
    assert_allclose(interval, stats.ttest_1samp(sample, 0).confidence_interval())
    assert_allclose(row["growth"], regret[..., 5:].sum() / regret[..., :5].sum())
    assert row["runs"] == 8 * instances


def test_one_run_has_no_interval_and_a_selection_is_summarised():
    results = results_of(np.ones((2, 1, 1, 1)), "ab")
    assert np.isnan(mj.summary(results)["half_width"]).all()
    assert mj.summary(results.sel(agent="b", seed=0))["regret"].to_dict() == {"b": 1}


@pytest.mark.parametrize("log", [False, True])
def test_the_plot_shows_each_mean_with_its_label_as_plain_text(log):
    labels = ["_child?", r"$\broken{$"]
    regret = np.random.default_rng(0).random((2, 1, 6, 3000))
    ax = mj.plot.regret(results_of(regret, labels), log=log)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels
    assert len(ax.collections) == 2
    assert_allclose(ax.lines[1].get_xydata()[-1], [3000, regret[1].sum() / 6])
    plt.close(ax.figure)


def test_the_plot_names_an_agent_whose_runs_failed():
    regret = np.ones((1, 1, 3, 10))
    regret[0, 0, 1, 4:] = np.inf
    ax = mj.plot.regret(results_of(regret))
    assert ax.get_legend().get_texts()[0].get_text() == "a (runs failed)"
    plt.close(ax.figure)
