import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bhsplines as bh

ENGEL = bh.datasets.engel()
X, Y = ENGEL[["income"]], ENGEL["foodexp"]
PERFECT_FIT = "Its response is an exact linear function of X, which leaves no noise to model."
# For each of scikit-learn's checks that cannot pass: why, and what the failure must say.
EXCEPTIONS = {
    "check_sample_weights_shape": (PERFECT_FIT, "perfect fit"),
    "check_sample_weights_not_overwritten": (PERFECT_FIT, "perfect fit"),
    "check_regressors_no_decision_function": (PERFECT_FIT, "perfect fit"),
    "check_sample_weight_equivalence_on_dense_data": (
        "A weight is a precision, not a count of repeats. The check also has fewer rows than columns.",
        "Too few rows",
    ),
    "check_dtype_object": (
        "Columns may hold text, so a dict among numbers is an InputError that names it, not a TypeError.",
        "which is not a number",
    ),
}

pytestmark = pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")


def test_scikit_learns_own_checks():
    # They test the interface, for which a constant sigma does as well as a smooth one, and sooner.
    reasons = {name: reason for name, (reason, _) in EXCEPTIONS.items()}
    model = bh.HeteroskedasticRegressor(sigma="1")
    results = check_estimator(model, expected_failed_checks=reasons, on_skip=None)
    failures = {one["check_name"]: str(one["exception"]) for one in results if one["status"] == "xfail"}
    for name, (_, message) in EXCEPTIONS.items():
        assert message in failures[name]


def test_it_predicts_as_regress_does_from_frames_arrays_and_pipelines(engel_fit):
    mean = bh.HeteroskedasticRegressor().fit(X, Y).predict(X)
    np.testing.assert_allclose(mean, engel_fit.predict(X)["mean"])
    pipeline = make_pipeline(StandardScaler(), bh.HeteroskedasticRegressor("x0", "s(x0)"))
    np.testing.assert_allclose(clone(pipeline).fit(X.to_numpy(), Y).predict(X.to_numpy()), mean, rtol=1e-3)


@pytest.mark.parametrize("errors", ["robust", "student"])
def test_return_std_is_the_sd_of_a_new_observation(errors):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 1))
    model = bh.HeteroskedasticRegressor(sigma="1", errors=errors).fit(x, x[:, 0] + rng.standard_t(7, 300))
    new = np.array([[0.5], [10.0]])  # far out, the doubt about the mean outweighs sigma
    simulated = model.fit_.simulate(new, size=100_000)
    np.testing.assert_allclose(model.predict(new, return_std=True)[1], simulated.std(0), rtol=0.03)


def test_a_search_scores_through_pipelines():
    log_score = bh.HeteroskedasticRegressor.log_score
    pipeline = make_pipeline(StandardScaler(), make_pipeline(bh.HeteroskedasticRegressor()))
    grid = {"pipeline__heteroskedasticregressor__sigma": ["1", "s(x0)"]}
    search = GridSearchCV(pipeline, grid, scoring=log_score, cv=KFold(2, shuffle=True, random_state=0))
    assert search.fit(X, Y).best_index_ == 1
    direct = bh.HeteroskedasticRegressor().fit(X, Y).log_score(X, Y)
    assert log_score(search, X, Y) == pytest.approx(direct, abs=0.01)
    with pytest.raises(bh.InputError, match="got StandardScaler"):
        log_score(StandardScaler(), X, Y)


def test_rows_of_zero_weight_are_left_out():
    weights, model = np.arange(len(Y)) % 3.0, bh.HeteroskedasticRegressor(sigma="1")
    kept = weights > 0
    whole, part = clone(model).fit(X, Y, weights), clone(model).fit(X[kept], Y[kept], weights[kept])
    np.testing.assert_array_equal(whole.predict(X), part.predict(X))
    assert whole.log_score(X, Y, weights) == part.log_score(X[kept], Y[kept], weights[kept])
    np.testing.assert_array_equal(weights, np.arange(len(Y)) % 3)
    assert BaggingRegressor(model, 2, random_state=0).fit(X, Y).score(X, Y) > 0.7
    for wrong, message in ((-weights, "negative"), (0 * weights, "is zero"), (weights[1:], "inconsistent")):
        with pytest.raises(ValueError, match=message):
            model.fit(X, Y, wrong)


def test_cross_validation_scores_the_mean_and_sigma():
    folds, model = KFold(3, shuffle=True, random_state=0), bh.HeteroskedasticRegressor
    assert cross_val_score(model(), X, Y, cv=folds, error_score="raise").mean() > 0.7
    varying, constant = (
        cross_val_score(
            model(sigma=sigma), X, Y, cv=folds, scoring=model.log_score, error_score="raise"
        ).mean()
        for sigma in (None, "1")
    )
    assert varying > constant + 0.2


def test_sample_weights_scale_the_variance():
    plain, weighted = (bh.HeteroskedasticRegressor().fit(X, Y, w) for w in (None, np.full(len(Y), 4.0)))
    np.testing.assert_allclose(weighted.fit_.sigma().mean(), 2 * plain.fit_.sigma().mean(), rtol=1e-3)


def test_it_refuses_to_predict_unfitted_or_from_other_columns():
    with pytest.raises(NotFittedError):
        bh.HeteroskedasticRegressor().predict(X)
    with pytest.raises(ValueError, match="feature names"):
        bh.HeteroskedasticRegressor().fit(X, Y).predict(X.rename(columns={"income": "age"}))


def test_a_plain_matrix_has_columns_x0_x1(engel_fit):
    fit = bh.regress("x0 ~ x1", ENGEL.to_numpy(), sigma="s(x1)")
    np.testing.assert_array_equal(fit.posterior.beta, engel_fit.posterior.beta)
