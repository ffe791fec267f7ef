"""What a regression says about rows. `RegressionFit`'s methods of the same names document the arguments."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bhsplines import checks
from bhsplines.errors import DataWarning, InputError, quietly, warn
from bhsplines.inputs import ReadOptions, read_table
from bhsplines.inputs.design import PARTS
from bhsplines.inputs.numbers import finite_numbers
from bhsplines.inputs.response import Transform
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression import mixture
from bhsplines.regression.chunks import Block, Pass
from bhsplines.regression.draws import Estimate
from bhsplines.regression.original import Smearing, log_jacobian, transform_for
from bhsplines.regression.residuals import Fitted

COLUMNS = ("mean", "mean_lower", "mean_upper", "sigma", "sigma_lower", "sigma_upper", "lower", "upper")
_SIDES = ("mean", "sigma")
_NEW_RESPONSE = ("weights", *_SIDES, "shape")


class _NoWeights(InputError):
    """New rows have all that a weighted fit needs but their weights."""


class _Estimates(NamedTuple):
    """What `predict` finds in the formula's units."""

    mean: np.ndarray  # (row, 3): the estimate and its limits
    sigma: np.ndarray  # likewise
    new: np.ndarray  # (row, 2): the limits of a new observation
    mean_sd: np.ndarray  # (row,); zero unless it is asked for, as it takes a pass over the draws


def side_draws(fit: Estimate, side: str, new: Any, read: ReadOptions | None) -> np.ndarray:
    """Draws of "mean" or "sigma": (chain, draw, row)."""
    advice = ", or use predict(), which summarises the draws as it goes"
    values = Pass.over(fit, new, (side,), read).map(lambda b: getattr(b, side), fit.draws.count, advice)
    return _by_chain(fit, values)


def predict(fit: Estimate, new: Any, prob: float, units: str, read: ReadOptions | None) -> pd.DataFrame:
    checks.number("prob", prob, 0, 1)
    transform, probs = transform_for(fit, units), (0.5, (1 - prob) / 2, (1 + prob) / 2)
    try:
        rows = _weighted(fit, new, _NEW_RESPONSE, read)
    except _NoWeights:
        if not transform.is_linear:  # then the mean of y depends on the weight too
            raise
        rows, name = Pass.over(fit, new, _SIDES, read), fit.design.weights
        warn(f"`lower` and `upper` are NaN: they need the weights, in a column {name!r}.", DataWarning)
    found = _estimates(rows, probs, with_sd=not transform.is_linear)
    if transform.steps:
        found = _in_original_units(fit, transform, rows, found, probs)
    return _table(np.hstack([found.mean, found.sigma, found.new]), rows, pd.Index(COLUMNS))


def _estimates(rows: Pass, probs: tuple[float, ...], with_sd: bool = False) -> _Estimates:
    """`probs` are a half, and those of the two limits."""

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(prob, law) for prob in probs[1:]]

        def summarise(block: Block) -> np.ndarray:
            new = np.full((len(block.mean), 2), np.nan)
            if "weights" in rows.parts:
                new = mixture.quantiles(solvers, block.law, block.mean, block.scale)
            average, sd = block.mean.mean(1), block.mean.std(1) if with_sd else np.zeros(len(new))
            mean, sigma = block.credible_limits(probs)
            return np.column_stack(_Estimates(np.column_stack([average, mean[:, 1:]]), sigma, new, sd))

        return summarise

    ends = np.cumsum([3, 3, 2, 1])
    mean, sigma, new, sd = np.hsplit(rows.summarise(for_law, int(ends[-1])), ends[:-1])
    return _Estimates(mean, sigma, new, sd[:, 0])


def _in_original_units(
    fit: Estimate, transform: Transform, rows: Pass, found: _Estimates, probs: tuple[float, ...]
) -> _Estimates:
    smearing, scale, estimates = Smearing.of(fit, transform), found.sigma, [found.mean, found.sigma]
    if not transform.is_linear:
        arrays = fit.design.apply(rows.frame, parts=("weights", "shape"))
        if arrays.weights is not None:
            scale = scale / np.sqrt(arrays.weights)[:, None]
        if fit.draws.shape and arrays.shape:
            smearing = smearing.under(fit.draws.shape.at(arrays.shape))
        if (group_sd := _sd_of_new_groups(rows, probs)).any():
            estimates = [_mean_without_new_groups(rows, probs), found.sigma, group_sd]
    return found._replace(
        mean=smearing.mean_with_limits(found.mean, found.mean_sd, scale),
        sigma=smearing.sd_with_limits(*estimates),
        new=np.sort(transform.inverse(found.new), axis=1),
    )


def _sd_of_new_groups(rows: Pass, probs: tuple[float, ...]) -> np.ndarray:
    """Quantiles (row, prob) of the sd of a row's random intercepts in groups that the fit has not seen."""
    variance = np.zeros((len(rows.frame), len(probs)))
    if groups := rows.draws.mean.groups:
        table = rows.design.evaluator(rows.frame, ("mean",)).table
        for effects, codes in zip(groups, rows.design.mean.group_codes(table), strict=True):
            if effects.group_sd is not None:
                variance[codes < 0] += np.quantile(effects.group_sd, probs) ** 2
    return np.sqrt(variance)


def _mean_without_new_groups(rows: Pass, probs: tuple[float, ...]) -> np.ndarray:
    """The mean with its limits, where a new group's effect counts as spread and no longer as doubt."""
    groups = tuple(
        one if one.group_sd is None else dataclasses.replace(one, group_sd=0 * one.group_sd)
        for one in rows.draws.mean.groups
    )
    draws = dataclasses.replace(rows.draws, mean=dataclasses.replace(rows.draws.mean, groups=groups))
    with quietly():  # rows beyond the fitted range have been reported
        return _estimates(Pass(rows.design, draws, rows.frame, _SIDES), probs).mean


def quantiles(fit: Estimate, new: Any, probs: Any, units: str, read: ReadOptions | None) -> pd.DataFrame:
    probs, transform = finite_numbers(probs, "probs", least=1), transform_for(fit, units)
    for prob in probs.tolist():
        checks.number("Each of probs", prob, 0, 1)
    rows = _weighted(fit, new, _NEW_RESPONSE, read)

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(prob, law) for prob in (probs if transform.is_increasing else 1 - probs)]
        return lambda block: mixture.quantiles(solvers, block.law, block.mean, block.scale)

    return _table(transform.inverse(rows.summarise(for_law, len(probs))), rows, pd.Index(probs, name="prob"))


def density(fit: Estimate, new: Any, y_grid: Any, units: str, read: ReadOptions | None) -> pd.DataFrame:
    y_grid, transform = finite_numbers(y_grid, "y_grid", least=1), transform_for(fit, units)
    rows = _weighted(fit, new, _NEW_RESPONSE, read)
    with np.errstate(all="ignore"):
        is_possible = np.isfinite(points := transform.forward(y_grid))
    points, slopes = (np.where(is_possible, a, 0.0) for a in (points, np.abs(transform.slope(y_grid))))

    def on_grid(block: Block) -> np.ndarray:
        return np.column_stack([np.exp(block.log_likelihood(y)).mean(1) for y in points[:, None]]) * slopes

    return _table(rows.map(on_grid, len(y_grid)), rows, pd.Index(y_grid, name=transform.name))


def cdf(fit: Estimate, new: Any, read: ReadOptions | None) -> np.ndarray:
    def below(block: Block) -> np.ndarray:
        return block.law.cdf((block.y[:, None] - block.mean) / block.scale).mean(1)

    return _weighted(fit, new, PARTS, read).summarise(lambda law: below, 1)[:, 0]


def residuals(fit: Estimate, new: Any, read: ReadOptions | None) -> pd.Series:
    rows = _weighted(fit, new, PARTS, read)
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
    rows = _weighted(fit, new, _NEW_RESPONSE, read)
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
    transform, rows = transform_for(fit, units), _weighted(fit, new, PARTS, read)
    shift = log_jacobian(transform, rows.frame)
    return (
        rows.summarise(lambda law: lambda block: mixture.log_mean_exp(block.log_likelihood()), 1)[:, 0]
        + shift
    )


def log_likelihood(fit: Estimate, new: Any, read: ReadOptions | None) -> np.ndarray:
    advice = ", or use loo() or log_predictive(), which summarise the draws as they go"
    rows = _weighted(fit, new, PARTS, read)
    return _by_chain(fit, rows.map(Block.log_likelihood, fit.draws.count, advice))


def _by_chain(fit: Estimate, values: np.ndarray) -> np.ndarray:
    return values.T.reshape(*fit.draws.mean.linear.shape[:2], len(values))


def _table(values: np.ndarray, rows: Pass, columns: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(values, rows.frame.index, columns, copy=False)
    table.attrs["outside"] = rows.outside
    return table


def _weighted(fit: Estimate, new: Any, parts: Collection[str], read: ReadOptions | None) -> Pass:
    """`Pass.over`, which says why the weights are needed if they are all that is lacking."""
    try:
        return Pass.over(fit, new, parts, read)
    except InputError:
        if (name := fit.design.weights) is None or _has_column(new, name, read):
            raise
    Pass.over(fit, new, set(parts) - {"weights"}, read)
    raise _NoWeights(
        f"There is no column {name!r} of weights in the new rows. A weight sets the spread of its row, and "
        "with it the row's limits, scores and mean in the original units. Add the column, with 1 for a row "
        "of unit weight."
    )


def _has_column(new: Any, name: str, read: ReadOptions | None) -> bool:
    try:
        read_table(new, [name], text=[name], options=read)
    except InputError:
        return False
    return True
