import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import NdBSpline

import bhsplines as bh
from bhsplines.bases import SplineBasis, UnitMap
from tests.reference import splines

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("order", "clamped"), list(itertools.product([1, 2, 3, 4, 7], [True, False])))
def test_bsplines_match_scipy_at_ends_knots_and_beyond(order, clamped):
    for level in (1, 2, 8):
        x = np.concatenate([np.arange(level + 1) / level, RNG.random(20), [-0.1, 1.1]])
        expected, coefficients = splines(x, level, order, clamped), RNG.standard_normal(level + order - 1)
        np.testing.assert_allclose(
            bh.bspline_basis(x, level, order=order, clamped=clamped), expected, atol=1e-10
        )
        values = bh.bspline([*coefficients, np.nan], x, level, order=order, clamped=clamped)
        np.testing.assert_allclose(values, expected @ coefficients, atol=1e-10)


@pytest.mark.parametrize("levels", [(3,), (2, 5), (1, 3, 2)])
def test_tensor_products_match_scipy(levels, x64):
    d, order = len(levels), 3
    x = np.concatenate([RNG.random((30, d)), list(itertools.product([0.0, 1.0], repeat=d))])
    coefficients = RNG.standard_normal([level + order - 1 for level in levels])
    knots = tuple((np.arange(1 - order, level + order) / level).clip(0, 1) for level in levels)
    expected = NdBSpline(knots, coefficients, order - 1)(x)
    np.testing.assert_allclose(bh.tensor_basis(x, levels, order=order) @ coefficients.ravel(), expected)

    padded = np.pad(coefficients, [(0, 8 - size) for size in coefficients.shape], constant_values=9.0)
    basis = SplineBasis(padded.shape, order)
    np.testing.assert_allclose(jax.jit(basis.evaluate)(padded.ravel(), x.T, np.array(levels)), expected)
    np.testing.assert_allclose(padded.ravel() @ jax.jit(basis.design)(x.T, np.array(levels)), expected)


def test_a_change_of_level_does_not_retrace_and_gradients_are_right(x64):
    x, coefficients, traces = np.array([0.0, 0.3, 1.0]), RNG.standard_normal(12), []

    @jax.jit
    def jacobian(level):
        traces.append(level)
        return jax.jacrev(bh.bspline)(coefficients, x, level)

    for level in (1, 4, 9):
        np.testing.assert_allclose(jacobian(level)[:, : level + 3], splines(x, level), atol=1e-12)
    assert len(traces) == 1
    by_level = jax.vmap(lambda level: bh.bspline(coefficients, x, level))(jnp.array([2, 5]))
    np.testing.assert_allclose(by_level[1], splines(x, 5) @ coefficients[:8])
    slopes = jax.vmap(jax.grad(lambda point: bh.bspline(coefficients, point, 5)))(x)
    np.testing.assert_allclose(
        slopes, (splines(x + 1e-6, 5) - splines(x - 1e-6, 5)) @ coefficients[:8] / 2e-6, rtol=1e-5
    )


def test_evaluators_keep_the_callers_precision():
    assert bh.bspline(jnp.ones(5), jnp.linspace(0, 1, 3), 2).dtype == jnp.float32


def test_the_unit_map_is_linear_for_even_data_and_tames_an_outlier():
    x = np.linspace(3, 7, 101)
    np.testing.assert_allclose(UnitMap.learn(x)(x), (x - 3) / 4)
    with_outlier = UnitMap.learn(np.append(x, 1e9))
    assert with_outlier(np.array([7.0]))[0] > 0.25
    assert np.all(np.diff(with_outlier(np.geomspace(3, 1e9, 200))) > 0)
    np.testing.assert_array_equal(with_outlier(np.array([-5, 3, 1e9, 1e12])), [0, 0, 1, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: bh.bspline(jnp.arange(5.0), [0.5], 50),
        lambda: bh.tensor_spline(np.arange(30.0), [[0.1, 0.99]], [2, 3]),
        lambda: bh.tensor_basis([0.1, 0.99], [2, 3]),
        lambda: bh.bspline_basis([0.5], 5, size=5),
        lambda: bh.bspline_basis([0.5], 2.5),
        lambda: bh.bspline_basis([0.5], 2, order=0),
    ],
)
def test_mismatched_sizes_are_refused(call):
    with pytest.raises(bh.InputError):
        call()
