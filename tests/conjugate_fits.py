"""Fits with exact draws of the constant-sigma model, for tests that need many fits or a known answer."""

import dataclasses

import numpy as np

from bhsplines.results.curve import Predictor
from tests.made_up_fits import made_up_fit


def conjugate_fit(formula, data, *, draws=250, seed=0, **arguments):
    """p(beta, sigma) ~ 1 / sigma, with a linear mean. Any terms of sigma are held at zero."""
    fit = made_up_fit(formula, data, **({"sigma": "1"} | arguments))
    y, weights, mean, *_ = fit.design.apply(data, parts=("y", "weights", "mean"))
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    x, y, rng = mean.linear * root[:, None], y * root, np.random.default_rng(seed)
    estimate, (squares,), *_ = np.linalg.lstsq(x, y)
    sigma = np.sqrt(squares / rng.chisquare(len(y) - len(estimate), (2, draws, 1)))
    noise = rng.normal(size=(2, draws, len(estimate))) @ np.linalg.cholesky(np.linalg.inv(x.T @ x)).T
    gamma = np.pad(np.log(sigma), ((0, 0), (0, 0), (0, len(fit.design.sigma.names) - 1)))
    curves = tuple(
        dataclasses.replace(
            curve,
            axis_levels=np.ones((2, draws, len(curve.maps)), int),
            coefficients=np.zeros((2, draws, curve.coefficients.shape[2])),
            scale=None,
        )
        for curve in fit.draws.eta.curves
    )
    exact = dataclasses.replace(
        fit.draws,
        mean=Predictor(estimate + sigma * noise, ()),
        eta=Predictor(gamma, curves),
    )
    convergence = dataclasses.replace(fit.convergence, ess=np.full_like(fit.convergence.ess, 2 * draws))
    return dataclasses.replace(fit, draws=exact, notes=(), convergence=convergence)
