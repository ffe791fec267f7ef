"""Ranking fits by how well they predict."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.regression.fit import RegressionFit
from bhsplines.regression.loo import ranking


def compare(fits: Mapping[str, RegressionFit]) -> pd.DataFrame:
    """Rank regressions of the same responses by their leave-one-out scores, the best first.

    Parameters
    ----------
    fits
        A name for each fit. If their responses are different functions of one column, such as y and
        log(y), all are scored on that column itself.

    Returns
    -------
    pandas.DataFrame
        `elpd`, `se` and `p` are those of `fit.loo()`. `difference` is the score less the best one, and
        `difference_se` its standard error, paired row by row. `high_k` counts the rows whose Pareto k
        is too high to trust; a `DataWarning` names them.

    Examples
    --------
    >>> import bhsplines as bh
    >>> data = bh.datasets.engel().query("income < 2500")
    >>> fits = {sigma: bh.regress("foodexp ~ income", data, sigma=sigma) for sigma in ("1", "s(income)")}
    >>> bh.compare(fits).index.tolist()
    ['s(income)', '1']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("compare() takes a name for each fit, such as {'normal': fit, 'student': other}.")
    for name, fit in fits.items():
        if not isinstance(fit, RegressionFit):
            raise InputError(f"{name!r} must be a fit from regress(), not {type(fit).__name__}.")
    first, *others = fits
    units = "original" if len({fit.design.response for fit in fits.values()}) > 1 else "model"
    if units == "original" and not any(_mismatch(fits[first], fits[name], "model") for name in others):
        units = "model"  # one response, under several names
    for name in others:
        if reason := _mismatch(fits[first], fits[name], units):
            raise InputError(f"{first!r} and {name!r} cannot be compared: {reason}.")
    scores = {name: fit._loo_in(units) for name, fit in fits.items()}
    for name, score in scores.items():
        score.warn(f"{name!r}: ")
    return ranking(scores)


def _mismatch(one: RegressionFit, other: RegressionFit, units: str) -> str:
    if len(one.data) != len(other.data):
        return f"they were fitted to different rows ({len(one.data):,} and {len(other.data):,})"
    if one.design.structure.ways[:1] != other.design.structure.ways[:1]:
        return "their scores leave out different clusters or rows; fit both with the same cluster="
    if len({bool(fit.left_out and fit.left_out.has_own_effects) for fit in (one, other)}) > 1:
        return "only one has the clusters' fixed effects, and so sees the rest of a cluster it is scored on"
    try:
        y, other_y = (_response(fit, units) for fit in (one, other))
    except InputError as error:
        return f"their responses differ. {error}".removesuffix(".")
    if np.allclose(y, other_y, rtol=0, atol=1e-9 * np.ptp(y)):
        return ""
    if one.design.response != other.design.response:
        return f"their responses differ ({one.design.response!r} and {other.design.response!r})"
    return "they were fitted to different rows, or to rows in a different order"


def _response(fit: RegressionFit, units: str) -> np.ndarray:
    if units == "original":
        return fit.data[fit.design.transform().name].to_numpy(float)
    return np.asarray(fit.design.apply(fit.data, parts=("y",)).y)
