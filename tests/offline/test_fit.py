import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.discrete.conditional_models import ConditionalLogit

import mnljax as mj
from tests.offline.logs import columns, played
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
