"""Heteroskedastic regression."""

from collections.abc import Mapping
from typing import Any

from bhsplines.inputs import Design, ReadOptions
from bhsplines.models import posterior
from bhsplines.models.notes import gather_notes
from bhsplines.models.problem import Problem
from bhsplines.models.sampling import Sampling, warn_unless_converged
from bhsplines.models.skew import correct_for_skew
from bhsplines.models.smooths import PriorChoice
from bhsplines.priors import Normal, Uniform
from bhsplines.results.regression import RegressionFit
from bhsplines.samplers import Backend
from bhsplines.threads import one_blas_thread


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
    errors: str = "normal",
    weights: str | None = None,
    missing: str = "raise",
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
        The response and its mean, such as `"y ~ x + group + s(z)"`.
    data
        A DataFrame, a mapping of arrays, or the path of a table.
    sigma
        A sum of `s()`, `te()`, linear and categorical terms; `"1"` is constant. By default it is
        built from the mean's covariates.
    prior, mean_prior
        The prior of the smooth terms of sigma, and of the mean: one prior, or a mapping from terms
        to priors. The default is `AdaptiveSpline`.
    beta_prior
        `Normal` or `Uniform`, for each linear coefficient of the mean in the data's units. The
        default is flat in effect, whatever the units. Only under that default are the coefficients
        corrected for skewed residuals, as `fit.notes` then reports.
    bounds
        For covariates of smooth terms, the interval to map linearly onto [0, 1].
    errors
        "normal", or "student" with learnt degrees of freedom; sigma is then the scale.
    weights
        A column w: the variance of row i is sigma(x_i)^2 / w_i.
    missing
        "raise", or "drop" to leave out incomplete rows and report their count.
    read
        Settles what a file leaves ambiguous, such as its decimal mark.
    chains, draws, target_ess
        With `draws=None`, sample until the bulk ESS reaches `target_ess` and R-hat is at most 1.01
        for the coefficients, sigma, the levels and the scales, or until there are 100 draws for
        each one of `target_ess`. Otherwise take `draws` per chain.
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
    settings = Sampling(chains, draws, target_ess, seed, progress)
    backend = Backend.default(device, precision)
    design, arrays = Design.learn(formula, data, sigma=sigma, weights=weights, missing=missing, read=read)
    problem = Problem.build(
        design,
        arrays,
        prior=prior,
        mean_prior=mean_prior,
        beta_prior=beta_prior,
        bounds=bounds,
        errors=errors,
    )
    problem, result, convergence = posterior.sample(problem, settings, backend)
    warn_unless_converged(convergence, settings)
    result, corrections = correct_for_skew(result, arrays) if beta_prior is None else (result, ())
    notes = gather_notes(problem, arrays, result) + corrections
    return RegressionFit(convergence, notes, design, arrays.frame, result)
