import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bhsplines as bh

ENGEL = bh.datasets.engel()
X, Y = ENGEL[["income"]], ENGEL["foodexp"]


def test_it_predicts_as_regress_does_from_frames_arrays_and_pipelines(engel_fit):
    expected = engel_fit.predict(X)
    mean, sigma = bh.HeteroskedasticRegressor().fit(X, Y).predict(X, return_std=True)
    np.testing.assert_allclose([mean, sigma], expected[["mean", "sigma"]].T)
    pipeline = make_pipeline(StandardScaler(), bh.HeteroskedasticRegressor("x0", "s(x0)"))
    np.testing.assert_allclose(clone(pipeline).fit(X.to_numpy(), Y).predict(X.to_numpy()), mean, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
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
    np.testing.assert_allclose(weighted.predict(X, True)[1], 2 * plain.predict(X, True)[1], rtol=1e-3)


def test_it_refuses_to_predict_unfitted_or_from_other_columns():
    with pytest.raises(NotFittedError):
        bh.HeteroskedasticRegressor().predict(X)
    with pytest.raises(ValueError, match="feature names"):
        bh.HeteroskedasticRegressor().fit(X, Y).predict(X.rename(columns={"income": "age"}))


def test_a_plain_matrix_has_columns_x0_x1(engel_fit):
    fit = bh.regress("x0 ~ x1", ENGEL.to_numpy(), sigma="s(x1)")
    np.testing.assert_array_equal(fit.posterior.beta, engel_fit.posterior.beta)
