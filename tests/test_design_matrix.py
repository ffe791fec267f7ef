"""The partly sparse design matrix, and least squares beside a large factor, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import bhsplines as bh
from bhsplines.bases import design_matrix
from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix, Entries
from bhsplines.inputs import rank


@pytest.mark.parametrize("seed", range(12))
def test_every_product_matches_dense_algebra(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(design_matrix, "DENSE_CELLS", 10**6 * (seed % 2))
    monkeypatch.setattr(design_matrix, "CHUNK_CELLS", 3000)
    n, p = rng.choice([7, 5000]), rng.choice([0, 1, 4])
    dense, parts = rng.normal(size=(n, p)), []
    for width in rng.integers(1, 9, rng.integers(1, 5)).tolist():  # with repeated columns, and zeros
        values = rng.normal(size=(n, 3)) * (rng.random((n, 1)) < 0.4)
        parts.append(Entries(rng.integers(0, width, (n, 3), np.int32), values, width))
    blocks = [rng.normal(size=(part.width, 2)) for part in parts]
    right = BlockDiagonal((int(p), *(rng.normal(size=(2, 3)) for _ in parts)))
    matrix = DesignMatrix.of(dense).beside(parts, blocks).times(right)
    full = np.hstack([dense, *(part.csr().toarray() @ b for part, b in zip(parts, blocks, strict=True))])
    full = full @ block_diag(np.eye(p), *right.blocks[1:])

    weight, theta = rng.normal(size=n), rng.normal(size=matrix.width)
    assert_allclose(matrix.to_dense(), full, atol=1e-10)
    assert_allclose(matrix.take(np.array([5, 0])).to_dense(), full[[5, 0]], atol=1e-10)
    assert_allclose(matrix @ theta, full @ theta, atol=1e-10)
    assert_allclose(matrix.sums(weight), weight @ full, atol=1e-8)
    assert_allclose(matrix.gram(weight), full.T * weight @ full, atol=1e-7)
    assert_allclose(matrix.cross(weight, matrix), full.T * weight @ full, atol=1e-7)
    for columns in (1, 400):  # which take different routes
        root = rng.normal(size=(matrix.width, columns))
        assert_allclose(matrix.variances(root), np.sum((full @ root) ** 2, axis=1), atol=1e-7)


def panel(n=1500, groups=100):
    rng = np.random.default_rng(0)
    g, x = rng.permutation(np.arange(n) % groups), rng.random(n)
    g[:3] = groups + np.arange(3)  # categories of one row
    y = np.sin(3 * x) + np.cos(g) + (1 + x) * rng.standard_normal(n)
    return pd.DataFrame({"g": g, "x": x, "t": 1.7e9 + 1e5 * g + 1e3 * rng.random(n), "w": 0.2 + x, "y": y})


@pytest.mark.filterwarnings("ignore:Least squares disagrees")
@pytest.mark.parametrize("formula", ["y ~ x + t + C(g)", "y ~ 0 + C(g)", "y ~ s(x) + C(g)"])
def test_a_large_factor_gives_the_fit_of_dense_columns(monkeypatch, formula):
    options = {"sigma": "s(x)", "weights": "w", "draws": 1000}
    sparse = bh.regress(formula, panel(), **options).check()
    monkeypatch.setattr(rank, "MANY_SPARSE", 10_000)
    dense = bh.regress(formula, panel(), **options).check()
    one, two = sparse.coefficients, dense.coefficients
    assert np.all(np.abs(one["mean"] - two["mean"]) < 4.5 * two["sd"] * np.sqrt(2 / 3000))
    assert_allclose(one["sd"], two["sd"], rtol=0.08)
    assert np.all(np.abs(one["least_squares"] - two["least_squares"]) < 0.1 * two["sd"])
    assert_allclose(one["hc3"], two["hc3"], rtol=0.03)
    assert [text[:30] for text in sparse.findings] == [text[:30] for text in dense.findings]


def test_a_covariate_that_a_large_factor_absorbs_is_named():
    with pytest.raises(bh.InputError, match="is collinear with"):
        bh.regress("y ~ size + C(g)", panel().assign(size=lambda table: np.log1p(table.g)))


@pytest.mark.parametrize("groups", [20, 70])
def test_a_large_factor_may_interact_with_a_covariate_far_from_zero(groups):
    rng, (g, year) = np.random.default_rng(0), np.divmod(np.arange(4 * groups), 4)
    x = rng.random(len(g))
    data = {
        "g": g,
        "year": 1997 + year,
        "x": x,
        "y": x + np.sin(g) * year + 0.05 * rng.standard_normal(len(g)),
    }
    fit = bh.regress("y ~ x + C(g) * year", data, sigma="1")
    assert fit.summary().loc["x", "mean"] == pytest.approx(1, abs=0.1)


def test_a_wild_covariate_is_found_beside_a_large_factor():
    data = panel().assign(y=lambda table: table.y + 5 * table.x)
    data.loc[700, "x"] = 9999.0
    with pytest.warns(bh.DataWarning, match="Wild rows.*700"):
        fit = bh.regress("y ~ x + C(g)", data, sigma="1")
    assert fit.summary().loc["x", "mean"] == pytest.approx(5.1, abs=0.6)
