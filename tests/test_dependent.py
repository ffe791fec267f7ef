"""Clusters, time order and group effects, against dense algebra and by coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bhsplines as bh
from benchmarks import dependent as study
from bhsplines.regression.dependent import groups as absorbing
from bhsplines.regression.dependent.covariance import Dependence, jackknife
from bhsplines.regression.dependent.groups import Absorber, Groups, Within

MANY = {"draws": 10_000, "sigma": "1"}  # whose means have an error of 0.005 sds


def dummies(codes):
    return np.eye(codes.max() + 1)[codes]


def panel(seed=0, firms=40, years=7, share=0.85):
    """Unbalanced and shuffled, with errors that persist within a firm."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    x, errors = rng.standard_normal((2, firms, years)).cumsum(2).reshape(2, -1)
    effects = rng.normal(0, 2, firms)[firm] + rng.standard_normal(years)[year]
    table = pd.DataFrame({"firm": firm, "year": 2000 + year, "x": x + effects / 2, "z": rng.random(len(x))})
    table["y"] = 0.5 * table.x + effects + errors / 2
    return table.assign(state=firm // 4).sample(frac=share, random_state=seed)


def left_out_estimates(design, y, clusters):
    return np.array(
        [np.linalg.lstsq(design[clusters != g], y[clusters != g])[0] for g in np.unique(clusters)]
    )


@pytest.mark.parametrize("is_random", [(False, False), (True, False, True), (True,)])
@pytest.mark.parametrize("factorised", [1500, 0], ids=["factorised", "conjugate gradients"])
def test_effects_are_integrated_out_as_by_dense_algebra(monkeypatch, is_random, factorised):
    monkeypatch.setattr(absorbing, "MOST_FACTORISED", factorised)
    rng = np.random.default_rng(0)
    codes = tuple(rng.permutation(np.arange(150) % count) for count in (6, 31, 9)[: len(is_random)])
    weight, x, y = rng.lognormal(size=150), rng.standard_normal((150, 2)), rng.standard_normal(150)
    absorber = Absorber(Groups(codes, is_random), weight, rng.normal(size=sum(is_random)))
    z = np.hstack(list(map(dummies, codes)))
    inverse = np.linalg.pinv((z.T * weight) @ z + np.diag(absorber.prior), 1e-10)
    hat, within = z @ inverse @ z.T * weight, Within.of(absorber, x, y)
    np.testing.assert_allclose(np.c_[within.columns, within.y], np.c_[x, y] - hat @ np.c_[x, y], atol=1e-7)
    gram = (within.columns.T * weight) @ within.columns + within.of_the_prior()[0]
    np.testing.assert_allclose(gram, (x.T * weight) @ (x - hat @ x), rtol=1e-6)
    assert np.abs(absorber.leverages.sum(0) - np.diag(hat)).mean() < 0.02
    if all(is_random) or (any(is_random) and factorised):
        np.testing.assert_allclose(absorber.variances, np.diag(inverse), rtol=1e-6)


def test_columns_with_nothing_left_to_absorb_are_solved_at_once(monkeypatch):
    monkeypatch.setattr(absorbing, "MOST_FACTORISED", 0)
    rng = np.random.default_rng(0)
    codes = tuple(rng.permutation(np.arange(3000) % count) for count in (300, 60))
    absorber = Absorber(Groups(codes, (False, False)), np.ones(3000))
    within = Within.of(absorber, rng.standard_normal((3000, 8)), rng.standard_normal(3000))
    monkeypatch.setattr(absorbing, "MAX_STEPS", 8)
    assert np.abs(absorber.effects(within.columns)).max() < 1e-7


def test_the_jackknife_is_that_of_refits():
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(60), np.r_[[2] * 20, [5] * 38, 30, 45])
    columns = np.linalg.qr(rng.standard_normal((len(codes), 3)))[0]
    y = rng.standard_normal(len(codes))
    moves = jackknife(codes, columns, y - columns @ (y @ columns)).ways[0] * np.sqrt(60 / 59)
    # The clusters of high leverage keep 1 - h^2 of theirs.
    np.testing.assert_allclose(
        moves, y @ columns - left_out_estimates(columns, y, codes), rtol=0.04, atol=0.01
    )


def test_cosines_estimate_a_long_run_variance():
    errors = study.lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal((20_000, 200)), axis=0)
    found = Dependence.in_order(np.arange(20_000)).projected(errors).variances() / 20_000
    assert abs(found.mean() - 4) < 4 * stats.sem(found)


def test_absorbed_effects_give_least_squares_and_the_cluster_jackknife():
    table = panel(firms=120)
    fit = bh.regress("y ~ x | firm + year", table, **MANY)
    design = np.c_[table.x, dummies(table.firm.values), dummies(table.year.values - 2000)]
    exact, y = np.linalg.lstsq(design, table.y)[0], table.y.to_numpy()
    moves = left_out_estimates(design, y, table.firm.values)[:, 0] - exact[0]
    row = fit.summary().loc["x"]
    assert list(fit.summary().index) == ["x"] and abs(row["mean"] - exact[0]) < 0.03 * row["sd"]
    assert row["sd"] == pytest.approx(np.linalg.norm(moves), rel=0.04)
    np.testing.assert_allclose(fit.predict()["mean"], design @ exact, atol=0.03)
    firms, years = fit.group_effects("firm"), fit.group_effects("year")
    assert list(years.index) == list(range(2000, 2007)) and list(firms) == ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(years["mean"], exact[121:] - exact[121:].mean(), atol=0.01)
    assert "Clustered by firm (120)" in str(fit) and "Absorbed: year, 7 groups" in str(fit)


def test_two_ways_have_the_t_tails_of_the_fewer():
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(2000), 10)
    x, errors = (
        rng.normal(size=200)[firm] + rng.normal(size=10)[year] / 2 + rng.normal(size=2000) for _ in "xe"
    )
    table = pd.DataFrame({"y": x + errors, "x": x, "firm": firm, "year": year})
    both, *each = (
        bh.regress("y ~ x", table, cluster=way, **MANY) for way in (["firm", "year"], "firm", "year")
    )
    assert both.summary()["sd"].ge(0.97 * np.maximum(*(one.summary()["sd"] for one in each))).all()
    kurtoses = [stats.kurtosis(fit.posterior.beta.values[..., 1].ravel()) for fit in (both, each[0])]
    assert kurtoses == pytest.approx([6 / (9 - 4), 0], abs=0.4)


@pytest.mark.parametrize("groups", ["(1 | a)", "(1 | a/b)", "(1 | a) + (1 | b)"])
def test_random_intercepts_agree_with_restricted_likelihood(groups):
    rng, n = np.random.default_rng(0), 600
    a, b = rng.integers(30, size=n), rng.integers(4 if "/" in groups else 25, size=n)
    codes = {"(1 | a)": [a], "(1 | a/b)": [a, np.unique(4 * a + b, return_inverse=True)[1]]}.get(
        groups, [a, b]
    )
    design = np.c_[np.ones(n), rng.standard_normal(n), rng.standard_normal(30)[a]]
    y = design @ [1, 2, 3] + sum(rng.normal(0, sd, n)[c] for sd, c in zip((1, 0.7), codes, strict=False))
    y += rng.standard_normal(n)
    shared = [np.eye(n), *(dummies(c) @ dummies(c).T for c in codes)]

    def solved(log_sds):
        precision = np.linalg.inv(np.tensordot(np.exp(2 * log_sds), shared, 1))
        covariance = np.linalg.inv(design.T @ precision @ design)
        left = y - design @ (beta := covariance @ (y @ precision @ design))
        loss = left @ precision @ left - np.linalg.slogdet(precision)[1] - np.linalg.slogdet(covariance)[1]
        return loss, beta, np.sqrt(np.diag(covariance)), precision @ left

    log_sds = optimize.minimize(lambda x: solved(x)[0], np.zeros(len(shared)), tol=1e-2).x
    _, beta, sd, pull = solved(log_sds)
    table = pd.DataFrame({"y": y, "x": design[:, 1], "w": design[:, 2], "a": a, "b": b})
    fit = bh.regress(f"y ~ x + w + {groups}", table, **MANY)
    assert np.all(np.abs(fit.summary()["mean"] - beta) < 0.05 * sd)
    np.testing.assert_allclose(fit.summary()["sd"], sd, rtol=0.08)
    found = [np.median(fit.sigma(table[:1])), *fit.posterior["group_sd"].median(("chain", "draw")).values]
    np.testing.assert_allclose(found, np.exp(log_sds), rtol=0.04)
    np.testing.assert_allclose(
        fit.group_effects("a")["mean"], np.exp(2 * log_sds[1]) * pull @ dummies(a), atol=0.03
    )

    new = pd.DataFrame({"x": 0.0, "w": 0.0, "a": [0, 98, 99], "b": [b[a == 0][0], 98, 99]})
    means = fit.mean(new)
    assert means[..., 1].std() == pytest.approx(
        np.hypot(np.linalg.norm(np.exp(log_sds[1:])), sd[0]), rel=0.08
    )
    assert means[..., 0].std() < means[..., 1].std() / 2 and np.corrcoef(means.reshape(-1, 3).T)[1, 2] < 0.15


@pytest.mark.parametrize(
    "case", ["30 clusters", "Absorbed, 600 groups of 2", "300 steps, autocorrelation 0.65"]
)
def test_intervals_and_bands_cover(case):
    found = pd.DataFrame([study.replicate(case, seed) for seed in range(30)]).mean()
    assert found.filter(study.TRUTH.index).mean() > 0.85 and found["sigma"] > 0.85 and found["width"] < 0.92


def test_two_rows_in_a_group_give_the_right_sigma():
    table = study.panel(np.random.default_rng(0), 20_000, 2)
    fit = bh.regress("y ~ x + w | g", table, sigma="s(z)")
    errors = np.log(fit.sigma({"z": study.POINTS}) / study.sigma_at(study.POINTS))
    assert np.abs(errors.mean((0, 1)) / errors.std((0, 1))).max() < 3.5 and errors.std((0, 1)).mean() < 0.03


def test_a_smooth_mean_beside_absorbed_effects():
    table = panel(firms=80).assign(y=lambda t: t.y + 3 * np.sin(6 * t.z))
    absorbed = bh.regress("y ~ x + s(z) | firm", table, sigma="1")
    written = bh.regress("y ~ x + s(z) + C(firm)", table, sigma="1", cluster="firm")
    new = pd.DataFrame({"x": 0.0, "firm": 3, "z": study.POINTS})
    one, two = (draws - draws.mean(2, keepdims=True) for draws in (absorbed.mean(new), written.mean(new)))
    assert np.abs((one.mean((0, 1)) - two.mean((0, 1))) / one.std((0, 1))).max() < 0.5
    truth = 3 * (np.sin(6 * new.z) - np.sin(6 * new.z).mean())
    assert np.abs((one.mean((0, 1)) - truth) / one.std((0, 1))).max() < 3.5 and one.std((0, 1)).max() < 0.3


def test_a_cluster_is_scored_as_if_it_had_been_left_out():
    table = study.clustered(np.random.default_rng(1), 20, rows=300)
    options = {"sigma": "1", "cluster": "g"}
    for formula in ("y ~ x + w", "y ~ x + w + (1 | g)"):
        held_out = [
            bh.regress(formula, table[table.g != g], **options).log_predictive(part)
            for g, part in table.groupby("g")
        ]
        loo, exact = bh.regress(formula, table, **options).loo(), np.concatenate(held_out)
        assert abs(loo.elpd - exact.sum()) < 0.4 * loo.p and "Leave-cluster-out" in str(loo)
        assert loo.se > 1.2 * np.sqrt(len(exact)) * exact.std()


def test_dependence_that_was_not_declared_is_noticed():
    table = study.clustered(np.random.default_rng(0), 60)
    with pytest.warns(bh.DataWarning, match=r"correlated in row order.*about [23]\.\d to .*cluster=.*time="):
        fit = bh.regress("y ~ x + w", table, sigma="1")
    assert "correlated in row order" in fit.check().findings[0] and str(fit).count("row order") == 1
    shuffled = study.finish(table, np.random.default_rng(1).standard_normal(len(table)))
    for quiet in (shuffled, shuffled.sort_values("y"), shuffled.sort_values("x")):
        assert not bh.regress("y ~ x + w", quiet, sigma="s(z)").notes


def test_few_clusters_and_groups_of_one_row_are_named():
    table = panel()
    with pytest.warns(bh.DataWarning, match="Few clusters: 'few' has 4"):
        bh.regress("y ~ x", table.assign(few=table.firm % 4), cluster="few")
    lone = table.assign(firm=np.where(np.arange(len(table)) < 2, [-1, -2] * (len(table) // 2), table.firm))
    fit, without = (bh.regress("y ~ x | firm", part, **MANY) for part in (lone, lone[2:]))
    assert f"Groups of one row (2): rows {min(lone.index[:2])}, {max(lone.index[:2])}" in " ".join(
        fit.check().findings
    )
    np.testing.assert_allclose(*(one.summary()[["mean", "sd"]] for one in (fit, without)), rtol=0.02)


def test_fixed_effects_are_scored_alike_however_they_are_written():
    table, options = panel(), {"sigma": "1", "cluster": "firm"}
    fits = {name: bh.regress(f"y ~ x {name}", table, **options) for name in ("| firm", "+ C(firm)")}
    assert abs(bh.compare(fits)["difference"].min()) < 0.1 * fits["| firm"].loo().p
    with pytest.raises(bh.InputError, match="only one has the clusters' fixed effects"):
        bh.compare(fits | {"pooled": bh.regress("y ~ x", table, **options)})


def test_a_default_that_overlooks_the_dependent_factor_is_flagged():
    table = panel(years=30)
    with pytest.warns(bh.DataWarning, match="clustered by 'year' by default. Clustering by 'firm' would"):
        bh.regress("y ~ x | year + firm", table, sigma="1")
    fit = bh.regress("y ~ x | firm + year", table, sigma="1")
    sd = fit.group_effects("year")["sd"]  # a random walk is nearest its own average in the middle
    assert not fit.notes and sd.iloc[0] > 1.25 * sd.iloc[15] < sd.iloc[-1]
