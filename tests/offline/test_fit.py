import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, ortho_group
from statsmodels.discrete.conditional_models import ConditionalLogit

import mnljax as mj
from mnljax.offline import maximising
from mnljax.offline.conditional_logit import Cells, fit_blocks
from tests.offline.logs import columns, played
from tests.oracles import choices
from tests.oracles.problem import random_problem


@pytest.mark.parametrize("options", [{"shared": True, "blocks": (2, 1)}, {"staged": True, "H": 2}])
def test_fit_matches_an_outside_conditional_logit(options):
    problem = random_problem(ragged=True, extras=True, U=4, **options)
    units = np.array([1e3, 1, 1e-2])
    given = problem.arguments | {"features": problem.arguments["features"] * units, "bound": None}
    env = mj.envs.from_arrays(**given | {"theta": given.pop("theta") / units})
    del given["bound"]
    model = mj.envs.model_from_arrays(**given, bound=1e-3, shared=problem.shared)
    rows = {name: x[:-3] for name, x in columns(played(env, 120)).items()}
    found = mj.fit(model, mj.logged(model, **rows))
    assert found.transitions == len(rows["states"])

    log_likelihood = 0
    for owner in set(map(problem.owner, range(problem.H))):
        cells = tuple(rows[name] for name in ("stages", "states", "actions"))
        listed = problem.mask[cells] & (problem.shared | (rows["stages"] == owner))[:, None]
        listed &= listed.sum(axis=1, keepdims=True) > 1
        choice, outcome = np.nonzero(listed)
        reference = ConditionalLogit(
            1 * (outcome == rows["outcomes"][choice]),
            problem.features[cells][listed],
            groups=choice,
            offset=problem.offsets[cells][listed],
        ).fit(method="newton")
        own = ... if problem.shared else owner
        assert_allclose(found.theta[own] * units, reference.params, rtol=1e-5)
        assert_allclose(found.standard_errors[own] * units, reference.bse, rtol=1e-4)
        assert_allclose(
            found.covariance[own] * np.outer(units, units), reference.cov_params(), atol=1e-5
        )
        log_likelihood += reference.llf
    assert_allclose(found.log_likelihood, log_likelihood, rtol=1e-6)


def test_what_the_data_do_not_determine_has_an_infinite_error():
    # Arm 0 is mixed, arm 1 always succeeds, and arm 2 is never tried.
    features = np.stack([np.zeros((3, 3)), np.eye(3)], axis=1)[None]
    model = mj.envs.model_from_arrays(features, np.zeros((1, 3, 2)), np.zeros((1, 3)), 1, bound=1)
    episodes = mj.logged(model, [0] * 6, [0, 0, 0, 0, 1, 1], outcomes=[1, 1, 1, 0, 1, 1])
    with pytest.warns(UserWarning, match=r"do not determine 2 of θ's 3 entries, first theta\[1\]"):
        found = mj.fit(model, episodes)
    assert_allclose(found.theta[0], np.log(3))
    assert_allclose(found.standard_errors, [(1 / 3 + 1) ** 0.5, np.inf, np.inf])
    assert_allclose(mj.fit(model, episodes, regularization=4).standard_errors[2], 1 / 2)


def test_a_repeated_feature_leaves_the_others_their_errors():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 1, 12, 2))
    rows = {
        "states": [0] * 5000,
        "actions": rng.integers(12, size=5000),
        "outcomes": rng.integers(2, size=5000),
    }

    def fitted(*features):
        model = mj.envs.model_from_arrays(np.stack(features, -1), 0 * x, 0 * x[..., 0], 1, bound=1)
        return mj.fit(model, mj.logged(model, **rows))

    with pytest.warns(UserWarning, match=r"2 of θ's 3 entries, first theta\[1\]"):
        repeated = fitted(x, z, 1.2 * z)
    assert_allclose(repeated.standard_errors[0], fitted(x, z).standard_errors[0], rtol=1e-3)


def test_a_linear_system_is_fitted_by_least_squares():
    env = mj.envs.laplacian(2, 4)
    rows = columns(played(env, 50))
    found = mj.fit(env.model, mj.logged(env.model, **rows))
    inputs = np.hstack([rows["states"], rows["actions"]]).astype(float)
    for i, following in enumerate(rows["next_states"].T):
        reference = sm.OLS(following, inputs).fit(cov_type="fixed scale")
        assert_allclose(found.theta[4 * i : 4 * i + 4], reference.params, rtol=1e-6)
        assert_allclose(found.standard_errors[4 * i : 4 * i + 4], reference.bse, rtol=1e-6)


def fit_rows(features, chosen, offsets=None, **options):
    """Each row of [n, U, d] features is a state. Tests share one shape, and so one compilation."""
    size, outcomes, _ = features.shape
    tables = features[:, None], np.zeros((size, 1, outcomes)), np.zeros((size, 1))
    offsets = None if offsets is None else offsets[:, None]
    model = mj.envs.model_from_arrays(*tables, 1, bound=10, offsets=offsets)
    return mj.fit(model, mj.logged(model, range(size), [0] * size, outcomes=chosen), **options)


def drawn(noise=1, far=None):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 4, 3))
    if far:
        features[:, 3, 0] = rng.uniform(20, far, 200)
    return features, (features @ [-0.5, 1, 0.2] + noise * rng.gumbel(size=(200, 4))).argmax(1)


def assert_agrees(found, theta, covariance, log_likelihood):
    errors = np.sqrt(np.diag(covariance))
    assert found.converged
    assert_allclose(found.theta / errors, theta / errors, atol=1e-4)
    assert_allclose(found.standard_errors, errors, rtol=1e-4)
    assert_allclose(found.log_likelihood, log_likelihood, rtol=1e-5)


@pytest.mark.parametrize("case", ["one far destination", 9999, 1e7])
def test_outcomes_far_from_the_others_do_not_stop_the_fit(case):
    features, chosen = drawn(far=3000 * isinstance(case, str))
    if not isinstance(case, str):
        features[0, chosen[0] - 1, 0] = case
    theta, covariance, _, value = choices.fit(features, chosen)
    assert_agrees(fit_rows(features, chosen), theta, covariance, value)


def test_the_fit_is_the_same_however_the_features_are_written():
    (features, chosen), rng = drawn(), np.random.default_rng(1)
    theta, covariance, _, value = choices.fit(features, chosen)
    left, right = ortho_group.rvs(3, size=2, random_state=rng)
    for mapping in np.diag([1e4, 1, 1e-4]), left @ np.diag([1, 100, 1e4]) @ right:
        back = np.linalg.inv(mapping)
        found = fit_rows(features @ mapping, chosen)
        assert_agrees(found, back @ theta, back @ covariance @ back.T, value)
    for shift in [2024, 0, 0], 2e7 * rng.random((200, 1, 3)):
        assert_agrees(fit_rows(features + shift, chosen), theta, covariance, value)
    # These offsets start the search with every probability near 0 or 1.
    found = fit_rows(features, chosen, offsets=2e7 + 100 * features[..., 0])
    assert_agrees(found, theta - [100, 0, 0], covariance, value)


def test_choices_with_no_noise_have_infinite_errors_and_are_still_predicted():
    features, chosen = drawn(noise=0)
    with pytest.warns(UserWarning, match="do not determine 3 of θ's 3 entries.*separation"):
        found = fit_rows(features, chosen)
    assert np.isinf(found.standard_errors).all()
    assert (found.converged, found.log_likelihood) == (True, 0)
    assert ((features @ found.theta).argmax(1) == chosen).all()
    assert np.isfinite(fit_rows(features, chosen, regularization=1e-3).standard_errors).all()


def test_quasi_complete_separation_touches_only_its_own_entries():
    features, chosen = drawn()
    features[..., 2] = (np.arange(4) == chosen[:, None]) * (np.arange(200) < 3)[:, None]
    theta, covariance, _, _ = choices.fit(features, chosen)
    # The separating direction is now (0, −1, 1).
    with pytest.warns(UserWarning, match=r"2 of θ's 3 entries, first theta\[1\]"):
        found = fit_rows(features @ [[1, 0, 0], [0, 1, 1], [0, 0, 1]] + 2024, chosen)
    assert_allclose(found.theta[0], theta[0], rtol=1e-5)
    assert_allclose(found.covariance, np.diag([covariance[0, 0], np.inf, np.inf]), rtol=1e-5)


def test_separation_agrees_with_an_exact_programme_in_many_small_blocks():
    rng, sizes = np.random.default_rng(0), np.arange(40) % 12 + 1
    block = np.repeat(np.arange(40), sizes)
    features = rng.integers(-2, 3, (len(block), 3, 3)) * (
        rng.random((len(block), 3, 3)) < [1, 0.5, 0.1]
    )
    chosen = (features @ [1, 0, -1] + rng.gumbel(size=(len(block), 3))).argmax(1)
    axes = ortho_group.rvs(3, size=40, random_state=rng)
    stored = (features @ axes[block]).astype(np.float32).astype(float)
    found = fit_blocks(Cells(stored, 0 * stored[..., 0], np.eye(3)[chosen]), block, axes, 0)
    assert set(found.undetermined.sum(axis=1)) == {0, 1, 2, 3}
    for own in range(40):
        theta, _, unseen, value = choices.fit(1.0 * features[block == own], chosen[block == own])
        known = np.linalg.norm(unseen, axis=1) < 1e-9
        assert (found.undetermined[own] == ~known).all()
        assert_allclose(found.theta[own, known], theta[known], atol=1e-5)
        assert_allclose(found.log_likelihood[own], value, atol=1e-5)


def test_a_ridge_is_in_the_user_s_units():
    features, chosen = drawn()
    features = features @ [[30, 29, 0], [0, 1, 0], [0, 0, 0.01]]
    found = fit_rows(features, chosen, regularization=2)
    p = np.exp(features @ found.theta)
    p /= p.sum(axis=1, keepdims=True)
    centred = features - p[:, None] @ features
    assert_allclose(centred[range(200), chosen].sum(axis=0), 2 * found.theta, atol=1e-3)
    information = np.einsum("nu,nud,nue->de", p, centred, centred) + 2 * np.eye(3)
    assert_allclose(found.covariance, np.linalg.inv(information), rtol=1e-4)


def test_a_fit_that_stops_short_says_so_and_still_unpacks(monkeypatch):
    monkeypatch.setattr(maximising, "MOST_STEPS", 2)
    with pytest.warns(UserWarning, match="did not converge"):
        found = fit_rows(*drawn())
    *_, log_likelihood, transitions = found
    assert (log_likelihood, transitions) == (found.log_likelihood, 200)
    assert not found.converged
    assert not pickle.loads(pickle.dumps(found._replace(transitions=0))).converged


def fit_system(inputs, noise, **options):
    """Two states and two actions."""
    model = mj.envs.linear_quadratic(np.eye(2), 1, 1, 1, horizon=1, noise_covariance=noise).model
    rng = np.random.default_rng(1)
    errors = rng.normal(size=(len(inputs), 2)) @ np.linalg.cholesky(noise).T
    following = inputs @ rng.normal(size=(4, 2)) + errors
    log = mj.logged(model, inputs[:, :2], inputs[:, 2:], following)
    return mj.fit(model, log, **options), following


def test_least_squares_copes_with_uncentred_states_and_any_units():
    inputs = np.random.default_rng(0).normal(size=(50, 4)) * [1, 1, 1e-5, 1e5] + [2e7, 2e7, 0, 0]
    found, following = fit_system(inputs, np.diag([1e-4, 1e8]))
    sizes = abs(inputs).max(axis=0)
    inverse = np.linalg.pinv(inputs / sizes) / sizes[:, None]
    errors = np.outer([1e-2, 1e4], np.linalg.norm(inverse, axis=1)).ravel()
    assert_allclose(found.standard_errors, errors, rtol=1e-5)
    assert_allclose(found.theta / errors, (inverse @ following).T.ravel() / errors, atol=1e-3)


def test_pure_feedback_leaves_only_its_own_columns_undetermined():
    inputs, noise = np.random.default_rng(0).normal(size=(50, 4)), np.array([[2, 1], [1, 3]])
    inputs[:, 2] = -0.7 * inputs[:, 0]
    inputs = inputs.astype(np.float32).astype(float)
    with pytest.warns(UserWarning, match="4 of θ's 8 entries"):
        found, _ = fit_system(inputs, noise)
    assert np.isinf(found.standard_errors[::2]).all()

    found, following = fit_system(inputs, noise, regularization=3)
    covariance = np.linalg.inv(np.kron(np.linalg.inv(noise), inputs.T @ inputs) + 3 * np.eye(8))
    assert_allclose(found.covariance, covariance, atol=1e-6)
    slope = np.linalg.solve(noise, following.T @ inputs).ravel()
    assert_allclose(found.theta, covariance @ slope, atol=1e-5)
    residuals = following - inputs @ found.theta.reshape(2, 4).T
    assert_allclose(
        found.log_likelihood, multivariate_normal(cov=noise).logpdf(residuals).sum(), rtol=1e-6
    )


def test_one_unchosen_option_that_costs_a_billion_is_as_if_it_were_masked():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 1, 3, 2))
    chosen = (features[:, 0] @ [-0.5, 1] + rng.gumbel(size=(600, 3))).argmax(1)
    mask = np.ones((600, 1, 3), bool)
    features[0, 0, chosen[0] - 1, 0], mask[0, 0, chosen[0] - 1] = 1e9, False
    models = (
        mj.envs.model_from_arrays(features, 0 * mask, np.zeros((600, 1)), 1, bound=9, mask=own)
        for own in (None, mask)
    )
    fits = [mj.fit(x, mj.logged(x, np.arange(600), np.zeros(600), outcomes=chosen)) for x in models]
    assert_allclose(fits[0][:2], fits[1][:2], rtol=1e-5)
