"""Least squares is accurate in any units, and names what makes it impossible."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bhsplines.errors import InputError
from bhsplines.inputs import least_squares, whiten

N = 5000
U, V, NOISE = np.random.default_rng(0).uniform(-1, 1, (3, N))
ONE = np.ones(N)


def fit(columns, y, weights=None):
    return least_squares(np.column_stack(list(columns.values())), y, weights, list(columns), side="mean")


@pytest.mark.parametrize("first", [ONE, U**2])
def test_agrees_with_lstsq(first):
    linear, y, weights = np.column_stack([first, U, V]), U + NOISE, np.exp(3 * V)
    result = least_squares(linear, y, 1e9 * weights, "abc", side="mean")
    root = np.sqrt(weights / weights.mean())
    expected = np.linalg.lstsq(linear * root[:, None], y * root)[0]
    assert_allclose(result.coefficients, expected)
    assert_allclose(result.residual_sd, np.sqrt(np.mean((root * (y - linear @ expected)) ** 2)))
    white = root[:, None] * linear @ result.whitening.matrix
    assert_allclose(white.T @ white / N, np.eye(3), atol=1e-12)
    assert not np.tril(result.whitening.matrix, -1).any()
    assert_allclose(whiten(linear, weights, "abc", side="mean").matrix, result.whitening.matrix)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
@pytest.mark.parametrize(("origin", "span"), [(2000, 10), (1.7e9, 1e6)])
def test_units_do_not_matter(unit, origin, span):
    y, x = U + U**2 + NOISE, origin + span * U
    plain, moved = fit({"1": ONE, "u": U, "u2": U**2}, y), fit({"1": ONE, "x": x, "x2": x**2}, unit * y)
    assert_allclose(moved.coefficients[2] * span**2 / unit, plain.coefficients[2], rtol=1e-7)
    assert_allclose(moved.residual_sd / unit, plain.residual_sd, rtol=1e-7)


def test_large_offsets_are_not_mistaken_for_constants():
    result = fit({"1": ONE, "t": 1.7e9 + U}, 1e12 + U + NOISE)
    assert_allclose(result.coefficients[1], fit({"1": ONE, "t": U}, U + NOISE).coefficients[1], rtol=1e-4)


def test_no_columns():
    result = least_squares(np.empty((N, 0)), U, None, [], side="mean")
    assert (
        result.whitening.matrix.shape
        == whiten(np.empty((N, 0)), None, [], side="mean").matrix.shape
        == (0, 0)
    )
    assert_allclose(result.residual_sd, np.sqrt(np.mean(U**2)))


@pytest.mark.parametrize(
    ("column", "y", "message"),
    [
        (2 * U, NOISE, "'c' in the mean is collinear with 'u',"),
        (1.7e9 + U - V, NOISE, "collinear with 'Intercept', 'u', 'v',"),
        (0.1 * ONE, NOISE, "'c' in the mean is constant"),
        (0 * ONE, NOISE, "zero in every row"),
        (U**2, 1e-9 * (3 + U), "perfect fit"),
        (U**2, 1e12 + U, "perfect fit"),
    ],
)
def test_refusals(column, y, message):
    with pytest.raises(InputError, match=message):
        fit({"Intercept": ONE, "u": U, "v": V, "c": column}, y)
