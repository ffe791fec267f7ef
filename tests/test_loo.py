import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import bhsplines as bh
from bhsplines.regression import loo
from tests.conjugate_fits import conjugate_fit
from tests.made_up_fits import made_up_fit, table


def test_loo_matches_exact_refits():
    data = table(30)
    got = conjugate_fit("y ~ a", data, weights="w", draws=4000).loo()
    exact = []
    for i, row in data.iterrows():
        rest = data.drop(i)
        x, at = np.c_[np.ones(29), rest.a] * np.sqrt(rest[["w"]].to_numpy()), np.array([1, row.a])
        estimate, (squares,), *_ = np.linalg.lstsq(x, rest.y * np.sqrt(rest.w))
        variance = squares / 27 * (1 / row.w + at @ np.linalg.solve(x.T @ x, at))
        exact.append(stats.t.logpdf(row.y, 27, at @ estimate, np.sqrt(variance)))
    errors = np.sqrt(2 * got.pointwise["p"] / 8000)  # p is about the variance of the log weights
    assert (np.abs(got.pointwise["elpd"] - exact) < 5 * errors).all()
    assert got.se == pytest.approx(np.std(exact, ddof=1) * np.sqrt(30), rel=0.05)
    assert 2 < got.p < 4 and "No Pareto k is above 0.7" in repr(got)


def test_rows_with_even_weights_lose_nothing_by_skipping_the_smoothing(monkeypatch):
    full = conjugate_fit("y ~ a", table(), draws=1000).loo()
    monkeypatch.setattr(loo, "ALWAYS_SMOOTH_ROWS", 0)
    quick = conjugate_fit("y ~ a", table(), draws=1000).loo()
    assert full.pareto_k.notna().all() and 0.5 < quick.pareto_k.isna().mean() < 1
    np.testing.assert_allclose(quick.pointwise["elpd"], full.pointwise["elpd"], atol=1e-3)


def test_a_row_of_extreme_leverage_is_named():
    data = table(30).set_axis([f"r{i}" for i in range(30)])
    data.loc["r7", "a"] = 60.0
    fit = conjugate_fit("y ~ a", data, draws=1000)
    with pytest.warns(bh.DataWarning, match="Pareto k .* row 'r7'") as caught:
        assert list(fit.loo().unreliable) == ["r7"]
    assert caught[0].filename == __file__
    with pytest.warns(bh.DataWarning, match="'line': Pareto k"):
        assert bh.compare({"line": fit}).loc["line", "high_k"] == 1


def test_stuck_chains_are_unreliable_not_an_error():
    fit = conjugate_fit("y ~ a", table(10))
    stuck = dataclasses.replace(fit, draws=fit.draws.take(np.zeros(200, int)))
    with pytest.warns(bh.DataWarning):
        assert len(stuck.loo().unreliable) == 10


@pytest.mark.filterwarnings("ignore::bhsplines.DataWarning")
def test_compare_ranks_with_paired_errors(engel_fit):
    constant = conjugate_fit("foodexp ~ income", bh.datasets.engel(), draws=1000)
    ranked = bh.compare({"constant": constant, "smooth": engel_fit})
    gaps = constant.loo().pointwise["elpd"] - engel_fit.loo().pointwise["elpd"]
    assert list(ranked.index) == ["smooth", "constant"] and ranked["difference"].iloc[0] == 0
    np.testing.assert_allclose(
        ranked.loc["constant", ["difference", "difference_se"]], [gaps.sum(), gaps.std() * np.sqrt(235)]
    )
    in_sample = special.logsumexp(engel_fit.log_likelihood(), (0, 1), 1 / engel_fit.draws.count).sum()
    assert ranked.loc["smooth", "elpd"] + ranked.loc["smooth", "p"] == pytest.approx(in_sample)


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("y ~ a", slice(1, None), r"different rows \(120 and 119\)"),
        ("y ~ a", slice(None, None, -1), "different order"),
        ("abs(y) ~ a", slice(None), "responses differ"),
    ],
)
def test_compare_refuses_other_responses(formula, rows, message):
    with pytest.raises(bh.InputError, match=message):
        bh.compare({"one": conjugate_fit("y ~ a", table()), "two": conjugate_fit(formula, table()[rows])})


def test_bad_input(engel_fit):
    for fits in ([engel_fit], {}, {"one": engel_fit, "two": 3}):
        with pytest.raises(bh.InputError):
            bh.compare(fits)
    with pytest.raises(bh.InputError, match="at least 100 draws"):
        made_up_fit("y ~ a", table()).loo()
