"""Heteroskedastic regression."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from bhsplines.inputs import Arrays, Design, ReadOptions
from bhsplines.priors import Normal, Uniform
from bhsplines.regression import exact
from bhsplines.regression.checks.findings import cautions
from bhsplines.regression.checks.least_squares import Contrast
from bhsplines.regression.chunks import ROWS_FOR_MOMENTS
from bhsplines.regression.draws import Estimate, LeftOut, RegressionDraws
from bhsplines.regression.fit import RegressionFit
from bhsplines.regression.notes import gather_notes
from bhsplines.regression.options import Options
from bhsplines.regression.problem import Problem
from bhsplines.regression.residuals import Fitted
from bhsplines.regression.robust import stages as robust
from bhsplines.regression.smooths import PriorChoice
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.memory import reuse_freed_memory
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.convergence import Convergence
from bhsplines.samplers.schedule import warn_unless_converged
from bhsplines.samplers.settings import Sampling


@one_blas_thread()
def regress(
    formula: str,
    data: Any,
    *,
    sigma: str | None = None,
    prior: PriorChoice = None,
    mean_prior: PriorChoice = None,
    beta_prior: Normal | Uniform | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    errors: str | None = None,
    shape: str | None = None,
    weights: str | None = None,
    missing: str = "raise",
    wild: str = "drop",
    cluster: str | Sequence[str] | None = None,
    time: str | None = None,
    read: ReadOptions | None = None,
    chains: int = 4,
    draws: int | None = None,
    target_ess: float = 1000,
    seed: int = 0,
    progress: bool | str = "auto",
    device: str | None = None,
    precision: str = "float64",
) -> RegressionFit:
    """Fit y = mean(x) + sigma(x) e, learning how sigma changes with the covariates.

    Parameters
    ----------
    formula
        The response and its mean, such as `"y ~ x + group + s(z)"`. `(1 | school)` adds random intercepts,
        and a last part `| firm + year` absorbs fixed effects.
    data
        A DataFrame, a mapping of arrays, or the path of a table.
    sigma
        A sum of `s()`, `te()`, `shrink()`, linear and categorical terms; `"1"` is constant. By default it is
        built from the mean's covariates.
    prior, mean_prior
        The prior of the smooth terms of sigma, and of the mean: one prior, or a mapping from terms
        to priors. The default is `AdaptiveSpline`.
    beta_prior
        `Normal` or `Uniform`, for each linear coefficient of the mean in the data's units. The
        default is flat in effect, whatever the units.
    bounds
        For covariates of smooth terms, the interval to map linearly onto [0, 1].
    errors
        "robust" assumes only that the mean and sigma are the conditional mean and sd, and learns a law
        for predictions. "normal", and "student" with learnt degrees of freedom, give the exact joint
        posterior under that law; for the latter, sigma is the scale. The default is "robust", or "normal"
        if `prior` is one of the papers'.
    shape
        Terms as for `sigma`, with which the skew and tails of a robust fit's law change. It moves
        predictions, and never the coefficients.
    weights
        A column w: the variance of row i is sigma(x_i)^2 / w_i.
    missing
        "raise", or "drop" to leave out incomplete rows and report their count.
    wild
        "drop": a robust fit gives no weight to a row whose squared residual is over ten times all
        smaller ones together, and names it in a warning. "keep" counts such rows like any other.
    cluster
        A column, or a list of two: rows that share one may be dependent. Under absorbed effects and with no
        `time`, the default is the first of them.
    time
        A column of numbers or dates, for serial correlation and for `lag()` and `diff()`. In a panel, those
        stay within the units that `cluster` or the effects name.
    read
        Settles what a file leaves ambiguous, such as its decimal mark.
    chains, draws, target_ess
        With `draws=None`, sample until the bulk ESS reaches `target_ess` and R-hat is at most 1.01
        for the coefficients, sigma, the levels and the scales, with tails that mix too, or until
        there are 100 draws for each one of `target_ess`. Otherwise take `draws` per chain.
    seed
        The same seed gives the same draws on the same device.
    progress
        "auto" shows a bar on a terminal once a run has lasted a few seconds.
    device
        "cpu" or "gpu". By default, JAX's default device.
    precision
        "float32" samples in single precision, which suits GPUs that are slow in double. Its
        likelihood is checked against float64, and the fit is redone in float64 if they differ.

    Examples
    --------
    >>> import bhsplines as bh
    >>> fit = bh.regress("foodexp ~ income", bh.datasets.engel(), sigma="s(income)")
    >>> fit.converged, round(float(fit.summary().loc["income", "mean"]), 1)
    (True, 0.6)
    """
    reuse_freed_memory()
    settings = Sampling(chains, draws, target_ess, seed, progress)
    backend = Backend.default(device, precision)
    options = Options(
        sigma, prior, mean_prior, beta_prior, bounds, errors, weights, missing, wild, cluster, time, shape
    )
    design, arrays = options.learn(formula, data, read)
    return fit_arrays(design, arrays, options, settings, backend)


def fit_arrays(
    design: Design, arrays: Arrays, options: Options, settings: Sampling, backend: Backend
) -> RegressionFit:
    """`regress`, once the data have been read."""
    problem = Problem.build(design, arrays, options)
    if options.assumed_errors == "robust":
        without = functools.partial(Problem.build, design, arrays, options)
        problem, result, convergence, left_out = robust.sample(problem, arrays, without, settings, backend)
    else:
        problem, sampled = exact.sample(problem, settings, backend)
        result, convergence, left_out = problem.in_data_units(sampled.draws), sampled.convergence, None
    warn_unless_converged(convergence, settings)
    return whole_fit(problem, arrays, result, convergence, left_out)


def whole_fit(
    problem: Problem,
    arrays: Arrays,
    draws: RegressionDraws,
    convergence: Convergence,
    left_out: LeftOut | None,
) -> RegressionFit:
    """The draws with their data and their notes."""
    draws = dataclasses.replace(
        draws, by_moments=len(arrays.frame) >= ROWS_FOR_MOMENTS and not draws.mean.groups
    )
    estimate = Estimate(problem.design, arrays.frame, draws, left_out)
    fitted = Fitted.of(estimate, arrays)
    found = cautions(estimate, fitted, Contrast(estimate, fitted))
    return RegressionFit(convergence, gather_notes(problem, arrays, draws, found), *estimate)
