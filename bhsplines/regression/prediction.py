"""What a regression says about rows. `RegressionFit`'s methods of the same names document the arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bhsplines import checks
from bhsplines.errors import DataWarning, InputError, quietly, warn
from bhsplines.inputs import ReadOptions, read_table
from bhsplines.inputs.design import PARTS
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression import mixture
from bhsplines.regression.chunks import Block, Pass
from bhsplines.regression.draws import Estimate
from bhsplines.regression.original import Smearing, log_jacobian, transform_for
from bhsplines.regression.residuals import Fitted

COLUMNS = ("mean", "mean_lower", "mean_upper", "sigma", "sigma_lower", "sigma_upper", "lower", "upper")
_SIDES = ("mean", "sigma")
_NEW_RESPONSE = ("weights", *_SIDES, "shape")


def side_draws(fit: Estimate, side: str, new: Any, read: ReadOptions | None) -> np.ndarray:
    """Draws of "mean" or "sigma": (chain, draw, row)."""
    advice = ", or use predict(), which summarises the draws as it goes"
    values = Pass.over(fit, new, (side,), read).map(lambda b: getattr(b, side), fit.draws.count, advice)
    return _by_chain(fit, values)


def predict(fit: Estimate, new: Any, prob: float, units: str, read: ReadOptions | None) -> pd.DataFrame:
    checks.number("prob", prob, 0, 1)
    transform, weights = transform_for(fit, units), fit.design.weights
    try:
        rows = Pass.over(fit, new, _NEW_RESPONSE, read)
    except InputError:
        if weights is None or not transform.is_linear or _has_column(new, weights, read):
            raise
        rows = Pass.over(fit, new, _SIDES, read)
        warn(f"`lower` and `upper` are NaN: they need the weights, in a column {weights!r}.", DataWarning)
    tail = (1 - prob) / 2

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(p, law) for p in (tail, 1 - tail)]

        def summarise(block: Block) -> np.ndarray:
            out = np.full((len(block.mean), len(COLUMNS) + 1), np.nan)  # the last is the sd of the mean
            if "weights" in rows.parts:
                out[:, 6:8] = mixture.quantiles(solvers, block.law, block.mean, block.scale)
            out[:, 0], out[:, 8] = block.mean.mean(1), 0.0 if transform.is_linear else block.mean.std(1)
            of_mean, out[:, 3:6] = block.credible_limits((0.5, tail, 1 - tail))
            out[:, 1:3] = of_mean[:, 1:]
            return out

        return summarise

    values = rows.summarise(for_law, len(COLUMNS) + 1)
    if transform.steps:
        per_sigma = rows.frame[weights].to_numpy(float) ** -0.5 if weights in rows.frame else 1.0
        smearing = Smearing.of(fit, transform)
        values[:, :6] = smearing.summaries(values[:, :3], values[:, 8], values[:, 3:6], per_sigma)
        values[:, 6:8] = np.sort(transform.inverse(values[:, 6:8]), axis=1)
    return _table(values[:, :8], rows, pd.Index(COLUMNS))


def quantiles(fit: Estimate, new: Any, probs: Any, units: str, read: ReadOptions | None) -> pd.DataFrame:
    probs, transform = _numbers("probs", probs), transform_for(fit, units)
    for prob in probs.tolist():
        checks.number("Each of probs", prob, 0, 1)
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(prob, law) for prob in (probs if transform.is_increasing else 1 - probs)]
        return lambda block: mixture.quantiles(solvers, block.law, block.mean, block.scale)

    return _table(transform.inverse(rows.summarise(for_law, len(probs))), rows, pd.Index(probs, name="prob"))


def density(fit: Estimate, new: Any, y_grid: Any, units: str, read: ReadOptions | None) -> pd.DataFrame:
    y_grid, transform = _numbers("y_grid", y_grid), transform_for(fit, units)
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)
    with np.errstate(all="ignore"):
        is_possible = np.isfinite(points := transform.forward(y_grid))
    points, slopes = (np.where(is_possible, a, 0.0) for a in (points, np.abs(transform.slope(y_grid))))

    def on_grid(block: Block) -> np.ndarray:
        return np.column_stack([np.exp(block.log_likelihood(y)).mean(1) for y in points[:, None]]) * slopes

    return _table(rows.map(on_grid, len(y_grid)), rows, pd.Index(y_grid, name=transform.name))


def cdf(fit: Estimate, new: Any, read: ReadOptions | None) -> np.ndarray:
    def below(block: Block) -> np.ndarray:
        return block.law.cdf((block.y[:, None] - block.mean) / block.scale).mean(1)

    return Pass.over(fit, new, PARTS, read).summarise(lambda law: below, 1)[:, 0]


def residuals(fit: Estimate, new: Any, read: ReadOptions | None) -> pd.Series:
    rows = Pass.over(fit, new, PARTS, read)
    fitted = Fitted.of(fit._replace(data=rows.frame, left_out=None), rows.arrays())
    z = fitted.quantile_residual
    if (is_new := np.any([codes < 0 for codes in fitted.mean_data.groups], axis=0)).any():
        with quietly():  # a new group's own effect is part of the row's surprise
            z[is_new] = ndtri(cdf(fit, rows.frame[is_new], None).clip(np.finfo(float).tiny, 1 - 1e-16))
    return pd.Series(z, rows.frame.index, name="residual")


def simulate(
    fit: Estimate, new: Any, size: int, seed: int, units: str, read: ReadOptions | None
) -> np.ndarray:
    checks.integer("size", size)
    checks.integer("seed", seed, least=0)
    smearing = Smearing.of(fit, transform_for(fit, units))
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)
    # The far tails of sigma's posterior would make the mean of exp() infinite, just as the law's would.
    likeliest = np.ones(len(rows.frame))
    if not smearing.transform.is_linear:
        _, weights, _, sigma, *_ = fit.design.apply(rows.frame, parts=("weights", "sigma"))
        assert sigma is not None
        likeliest = fit.draws.to_sigma(np.sum(fit.draws.eta.averages(sigma), 0))
        likeliest /= 1.0 if weights is None else np.sqrt(weights)
    # One replicate shares one posterior draw over all its rows, so that totals carry its uncertainty.
    rows.draws = fit.draws.take(np.random.default_rng(seed).permutation(fit.draws.count)[:size])

    def replicate(block: Block) -> np.ndarray:
        rng, shape = np.random.default_rng([seed, 1, block.rows[0]]), (len(block.mean), size)
        chosen = np.arange(size) % rows.draws.count
        errors = block.scale[:, chosen] * block.law.map(lambda values: values[chosen]).sample(rng, shape)
        errors = errors.clip(*(end * likeliest[block.rows, None] for end in smearing.ends))
        return smearing.transform.inverse(block.mean[:, chosen] + errors)

    return rows.map(replicate, size).T


def log_predictive(fit: Estimate, new: Any, units: str, read: ReadOptions | None) -> np.ndarray:
    transform, rows = transform_for(fit, units), Pass.over(fit, new, PARTS, read)
    shift = log_jacobian(transform, rows.frame)
    return (
        rows.summarise(lambda law: lambda block: mixture.log_mean_exp(block.log_likelihood()), 1)[:, 0]
        + shift
    )


def log_likelihood(fit: Estimate, new: Any, read: ReadOptions | None) -> np.ndarray:
    advice = ", or use loo() or log_predictive(), which summarise the draws as they go"
    rows = Pass.over(fit, new, PARTS, read)
    return _by_chain(fit, rows.map(Block.log_likelihood, fit.draws.count, advice))


def _by_chain(fit: Estimate, values: np.ndarray) -> np.ndarray:
    return values.T.reshape(*fit.draws.mean.linear.shape[:2], len(values))


def _table(values: np.ndarray, rows: Pass, columns: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(values, rows.frame.index, columns, copy=False)
    table.attrs["outside"] = rows.outside
    return table


def _has_column(new: Any, name: str, read: ReadOptions | None) -> bool:
    try:
        read_table(new, [name], text=[name], options=read)
    except InputError:
        return False
    return True


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be one finite number or a list of them; got {values!r:.80}.")
    return array
