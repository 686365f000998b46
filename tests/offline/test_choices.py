"""`fit_choices`, on statsmodels' travel modes (Greene and Hensher) and on made-up tables."""

import io
import pickle
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.discrete.conditional_models import ConditionalLogit

import mnljax as mj

FEATURES = ["air", "train", "bus", "gc", "ttme", "hinc_air"]


@pytest.fixture(scope="module")
def trips():
    table = sm.datasets.modechoice.load_pandas().data.rename(columns={"individual": "id"})
    for number, mode in enumerate(FEATURES[:3], 1):
        table[mode] = table["mode"] == number
    return table.assign(hinc_air=table["hinc"] * table["air"])


@pytest.fixture(scope="module")
def found(trips):
    return mj.fit_choices(trips, features=FEATURES)


def test_it_matches_statsmodels_shuffled_and_in_any_units(trips):
    model = ConditionalLogit(trips["choice"], trips[FEATURES].astype(float), groups=trips["id"])
    theirs = model.fit(method="newton", disp=False)
    units = np.array([1, 1, 1, 1e7, 1e-6, 1])
    table = trips.assign(gc=1e7 * trips["gc"] + 1e12, ttme=1e-6 * trips["ttme"])
    ours = mj.fit_choices(table.sample(frac=1, random_state=0), "id", "choice", FEATURES)
    assert_allclose(ours.theta * units, theirs.params, rtol=1e-7)
    assert_allclose(ours.standard_errors * units, theirs.bse, rtol=1e-4)
    assert_allclose(ours.table()[["low", "high"]] * units[:, None], theirs.conf_int(), rtol=1e-3)
    assert ours.log_likelihood == pytest.approx(theirs.llf)
    assert (ours.transitions, ours.converged) == (210, True)


@given(st.integers(0, 10**6))
def test_sets_of_any_size_match_a_plain_search(seed):
    rng = np.random.default_rng(seed)
    sizes = np.append(rng.integers(1, 7, 80), 300)
    sets = [rng.normal(size=(size, 2)) for size in sizes]
    picks = [(x @ [1, -0.5] + rng.gumbel(size=len(x))).argmax() for x in sets]

    def loss(theta):
        logits = [x @ theta for x in sets]
        return sum(np.logaddexp.reduce(x) - x[pick] for x, pick in zip(logits, picks, strict=True))

    mixing = np.array([[1, 1], [1, 1.001]]) * 10.0 ** rng.integers(-6, 7, 2)
    shifts = rng.normal(size=(len(sizes), 2)).repeat(sizes, axis=0) * 100
    table = pd.DataFrame((np.vstack(sets) + shifts) @ mixing, columns=["a", "b"])
    table["id"] = np.arange(len(sizes)).repeat(sizes)
    table["choice"] = np.concatenate([np.arange(n) == k for n, k in zip(sizes, picks, strict=True)])
    ours = mj.fit_choices(table.sample(frac=1, random_state=seed), features=["a", "b"])
    assert_allclose(mixing @ ours.theta, optimize.minimize(loss, [0, 0]).x, atol=1e-4)


REWRITINGS = {
    "text ids": lambda x: x.assign(id="p" + x["id"].astype(str)),
    "mixed ids": lambda x: x.assign(id=[(k, "x") if k % 2 else str(k) for k in x["id"]]),
    "dates": lambda x: x.assign(id=pd.to_datetime(x["id"], unit="D")),
    "huge ids": lambda x: x.assign(id=x["id"].astype(int) + 2**62),
    "unused categories": lambda x: x.assign(id=pd.Categorical(x["id"], np.arange(300.0))),
    "index": lambda x: x.set_index(["id", "mode"]),
    "booleans": lambda x: x.assign(choice=x["choice"] == 1),
    "words": lambda x: x.assign(choice=x["choice"].map({1: " TRUE", 0: "false "})),
    "yes and no": lambda x: x.assign(choice=pd.Categorical(x["choice"].map({1: "yes", 0: "no"}))),
    "nullable": lambda x: x.convert_dtypes(),
    "decimals": lambda x: x.assign(gc=x["gc"].map(Decimal)),
    "float32": lambda x: x.astype({"gc": "float32"}),
    "a file": lambda x: pd.read_csv(io.StringIO(x.to_csv())),
    "gaps elsewhere": lambda x: x.assign(psize=np.nan),
}


@pytest.mark.parametrize("name", REWRITINGS)
def test_a_table_written_another_way_has_the_same_fit(trips, found, name):
    assert_allclose(mj.fit_choices(REWRITINGS[name](trips), features=FEATURES).theta, found.theta)


def test_several_columns_make_an_id(trips, found):
    table = trips.assign(person=trips["id"] // 7, trip=trips["id"] % 7)
    assert_allclose(mj.fit_choices(table, ["person", "trip"], features=FEATURES).theta, found.theta)


def test_an_absurd_price_of_a_mode_not_taken_is_as_if_it_were_absent(trips):
    table = trips.assign(gc=trips["gc"].mask(trips.index == 1, 1e12))
    fits = (mj.fit_choices(x, features=FEATURES) for x in (table, trips.drop(1)))
    assert_allclose(*(one.table() for one in fits), rtol=1e-5)


def with_cell(table, column, value, dtype=float):
    table = table.astype({column: dtype})
    table.loc[41, column] = value
    return table


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x.drop(43), r"rows 4., 4., 4.: the chooser id = 11.0 has no choice"),
        (lambda x: with_cell(x, "choice", 1), r"rows 4[13], 4[13]: the chooser id = 11.0 has 2"),
        (lambda x: with_cell(x, "choice", 2), "row 41: column 'choice' has 2.0"),
        (lambda x: with_cell(x, "choice", None), "row 41: column 'choice' has a missing"),
        (lambda x: with_cell(x, "id", None), "row 41: column 'id' has a missing"),
        (lambda x: with_cell(x, "gc", None, "Float64"), "row 41: column 'gc' has a missing"),
        (lambda x: with_cell(x, "gc", np.inf), "row 41: column 'gc' has inf"),
        (
            lambda x: with_cell(x, "gc", "1,5", str),
            "row 41: column 'gc' has '1,5', so it holds text",
        ),
        (lambda x: x.astype({"gc": "category"}), "column 'gc' .* categories"),
        (lambda x: x.assign(gc=pd.to_timedelta(x["gc"])), "column 'gc' .* dates or times"),
        (lambda x: x.rename(columns={"gc": "GC "}), "unknown column 'gc'; did you mean 'GC '"),
        (lambda x: x.drop(columns="id"), "chooser names an unknown column 'id'"),
        (lambda x: x.rename(columns={"invc": "gc"}), "several columns called 'gc'"),
        (lambda x: x[:0], "table is empty"),
    ],
)
def test_a_fault_is_named_by_its_row_or_column(trips, spoil, message):
    with pytest.raises(ValueError, match=message):
        mj.fit_choices(spoil(trips).sample(frac=1, random_state=1), features=FEATURES)


@pytest.mark.parametrize(
    ("column", "lost"),
    [("hinc", {"hinc"}), ("car", {"air", "train", "bus", "car"}), ("twice", {"gc", "twice"})],
)
def test_what_the_data_cannot_tell_is_named_and_the_rest_is_kept(trips, found, column, lost):
    table = trips.assign(car=trips["mode"] == 4, twice=trips["gc"] / 3 + 0.1)
    with pytest.warns(UserWarning, match=f"first '({'|'.join(lost)})'"):
        own = mj.fit_choices(table, features=[*FEATURES, column]).table()
    assert set(own.index[np.isinf(own["standard_error"])]) == lost
    assert_allclose(own.drop(lost), found.table().drop(lost, errors="ignore"), rtol=1e-6)


def test_a_mode_that_nobody_takes_is_separation(trips):
    table = trips[~trips["id"].isin(trips.query("bus and choice == 1")["id"])]
    with pytest.warns(UserWarning, match="first 'bus'"):
        own = mj.fit_choices(table, features=FEATURES).table()
    without = mj.fit_choices(table[~table["bus"]], features=own.index.drop("bus")).table()
    assert_allclose(own.drop("bus"), without, rtol=1e-6)
    assert np.isfinite(mj.fit_choices(table, features=FEATURES, regularization=1).covariance).all()


def test_many_rows_solve_the_likelihood_equations():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40000, 4, 2)) @ [[1, 1], [0, 0.01]]
    chosen = np.eye(4)[(x @ [1, -0.5] + rng.gumbel(size=(40000, 4))).argmax(axis=1)]
    table = pd.DataFrame(x.reshape(-1, 2)).assign(id=np.arange(160000) // 4, choice=chosen.ravel())
    own = mj.fit_choices(table, features=[0, 1])
    p = special.softmax(x @ own.theta, axis=1)
    centred = x - np.einsum("nu,nud->nd", p, x)[:, None]
    assert_allclose(np.einsum("nu,nud->d", chosen, centred), 0, atol=1e-6)
    assert_allclose(np.linalg.inv(own.covariance), np.einsum("nu,nui,nuj->ij", p, centred, centred))


def test_a_fit_prints_as_a_table_and_keeps_its_names(found):
    lines = str(pickle.loads(pickle.dumps(found))._replace(transitions=3)).splitlines()
    assert lines[4].split() == ["gc", "-0.0155", "0.004408", "-0.02414", "-0.006862"]
    assert lines[-1] == "3 observations, log-likelihood -199.128"


def shop(trips, theta, **options):
    modes = trips[trips["id"] == 1].set_axis(["air", "train", "bus", "car"])
    return mj.envs.from_assortment(modes, modes["invc"], theta, 3, shelf=2, **options)


def test_a_fit_is_an_environments_theta_by_name(trips, found):
    assert_allclose(shop(trips, found).theta, found.theta, rtol=1e-6)
    backwards = shop(trips, dict.fromkeys(FEATURES[::-1], 0))
    assert_allclose(backwards.with_theta(found).theta, found.theta[::-1], rtol=1e-6)
    arms = trips[FEATURES].to_numpy(float)[:4]
    assert_allclose(mj.envs.logistic_bandit(arms, found).theta, found.theta, rtol=1e-6)
    with pytest.raises(ValueError, match="unknown column 'gc'"):
        shop(trips.drop(columns="gc"), found)


def test_a_warm_start_has_the_fits_estimate_and_at_most_its_errors(trips, found):
    env = shop(trips, dict(zip(FEATURES[::-1], found.theta[::-1], strict=True)))
    agent = mj.warm_start(mj.agents.logit_ucb(), env.model, found)
    state = agent.init(env.model)
    assert_allclose(agent.estimate(env.model, state), found.theta[::-1], rtol=1e-4)
    assert (agent.standard_errors(env.model, state) < 1.001 * found.standard_errors[::-1]).all()

    sure = found._replace(covariance=found.covariance / 1e6)
    agent = mj.warm_start(mj.agents.logit_ucb(), env.model, sure)
    errors = agent.standard_errors(env.model, agent.init(env.model))
    assert_allclose(errors, found.standard_errors[::-1] / 1e3, rtol=0.01)
    assert mj.run(jax.random.key(0), env, agent, 20).regret.sum() < 1e-3
    with pytest.raises(ValueError, match="cannot start from a fit"):
        mj.warm_start(mj.agents.psrl(), env.model, found)


def test_one_rare_separated_feature_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(10**5) // 2, "choice": np.arange(10**5) % 2})
    table = table.assign(x=rng.normal(size=10**5), rare=table.index == 776)
    with pytest.warns(UserWarning, match="1 of θ's 2 entries, first 'rare'"):
        assert mj.fit_choices(table, features=["x", "rare"]).converged
