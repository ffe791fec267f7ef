"""What a regression says about rows. `RegressionFit`'s methods of the same names document the arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bhsplines import checks
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import ReadOptions, read_table
from bhsplines.inputs.design import PARTS
from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.regression import mixture
from bhsplines.regression.chunks import Block, Pass
from bhsplines.regression.draws import Estimate

COLUMNS = ("mean", "mean_lower", "mean_upper", "sigma", "sigma_lower", "sigma_upper", "lower", "upper")
_SIDES = ("mean", "sigma")
_NEW_RESPONSE = ("weights", *_SIDES)


def side_draws(fit: Estimate, side: str, new: Any, read: ReadOptions | None) -> np.ndarray:
    """Draws of "mean" or "sigma": (chain, draw, row)."""
    advice = ", or use predict(), which summarises the draws as it goes"
    values = Pass.over(fit, new, (side,), read).map(lambda b: getattr(b, side), fit.draws.count, advice)
    return _by_chain(fit, values)


def predict(fit: Estimate, new: Any, prob: float, read: ReadOptions | None) -> pd.DataFrame:
    checks.number("prob", prob, 0, 1)
    try:
        rows = Pass.over(fit, new, _NEW_RESPONSE, read)
    except InputError:
        if fit.design.weights is None or _has_column(new, fit.design.weights, read):
            raise
        rows = Pass.over(fit, new, _SIDES, read)
        warn(
            f"`lower` and `upper` are NaN: they need the weights, in a column {fit.design.weights!r}.",
            DataWarning,
        )
    tail = (1 - prob) / 2

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(p, law) for p in (tail, 1 - tail)]

        def summarise(block: Block) -> np.ndarray:
            out = np.full((len(block.mean), len(COLUMNS)), np.nan)
            if "weights" in rows.parts:
                out[:, 6:] = mixture.quantiles(solvers, block.mean, block.scale)
            out[:, 0] = block.mean.mean(1)
            of_mean, out[:, 3:6] = block.credible_limits((0.5, tail, 1 - tail))
            out[:, 1:3] = of_mean[:, 1:]
            return out

        return summarise

    return _table(rows.summarise(for_law, len(COLUMNS)), rows, pd.Index(COLUMNS))


def quantiles(fit: Estimate, new: Any, probs: Any, read: ReadOptions | None) -> pd.DataFrame:
    probs = _numbers("probs", probs)
    for prob in probs.tolist():
        checks.number("Each of probs", prob, 0, 1)
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)

    def for_law(law: ErrorLaw) -> Callable[[Block], np.ndarray]:
        solvers = [mixture.Quantile(prob, law) for prob in probs]
        return lambda block: mixture.quantiles(solvers, block.mean, block.scale)

    return _table(rows.summarise(for_law, len(probs)), rows, pd.Index(probs, name="prob"))


def density(fit: Estimate, new: Any, y_grid: Any, read: ReadOptions | None) -> pd.DataFrame:
    y_grid = _numbers("y_grid", y_grid)
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)

    def on_grid(block: Block) -> np.ndarray:
        return np.column_stack([np.exp(block.log_likelihood(y)).mean(1) for y in y_grid[:, None]])

    return _table(rows.map(on_grid, len(y_grid)), rows, pd.Index(y_grid, name=fit.design.response))


def simulate(fit: Estimate, new: Any, size: int, seed: int, read: ReadOptions | None) -> np.ndarray:
    checks.integer("size", size)
    checks.integer("seed", seed, least=0)
    rows = Pass.over(fit, new, _NEW_RESPONSE, read)
    # One replicate shares one posterior draw over all its rows, so that totals carry its uncertainty.
    rows.draws = fit.draws.take(np.random.default_rng(seed).permutation(fit.draws.count)[:size])

    def replicate(block: Block) -> np.ndarray:
        rng, shape = np.random.default_rng([seed, 1, block.rows[0]]), (len(block.mean), size)
        chosen = np.arange(size) % rows.draws.count
        errors = block.law.map(lambda values: values[chosen]).sample(rng, shape)
        return block.mean[:, chosen] + block.scale[:, chosen] * errors

    return rows.map(replicate, size).T


def log_predictive(fit: Estimate, new: Any, read: ReadOptions | None) -> np.ndarray:
    rows = Pass.over(fit, new, PARTS, read)
    return rows.summarise(lambda law: lambda block: mixture.log_mean_exp(block.log_likelihood()), 1)[:, 0]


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
