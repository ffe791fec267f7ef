"""The fits of a batch: a list or a dict, which can also be read as one table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bhsplines.batch.engine import FailedFit
from bhsplines.errors import InputError
from bhsplines.regression.fit import RegressionFit
from bhsplines.results.fit import Fit

COLUMNS = ("mean", "sd", "lower", "upper", "ess", "r_hat")


def coefficients(fit: Fit, prob: float, of_sigma: bool = False) -> pd.DataFrame:
    """A fit's summary. A regression's also names the reference categories of each coefficient."""
    if not isinstance(fit, RegressionFit):
        return fit.summary(prob)
    table, side = (
        (fit.sigma_summary(prob), fit.design.sigma) if of_sigma else (fit.summary(prob), fit.design.mean)
    )
    return table.assign(reference=[side.references.get(name, "") for name in table.index])


def stacked(tables: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """The tables of several data sets, indexed by (dataset, coefficient)."""
    table = pd.concat(tables.values()) if tables else pd.DataFrame(columns=COLUMNS, dtype=float)
    names = pd.Index(list(tables), tupleize_cols=False).repeat(list(map(len, tables.values())))
    table.index = pd.MultiIndex.from_arrays([names, table.index], names=["dataset", "coefficient"])
    return table.drop(columns="reference") if "reference" in table and not table["reference"].any() else table


class _Fits:
    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Every fit's `summary`, indexed by (dataset, coefficient). A data set that failed has no rows.

        Where there are categories, `reference` names those that a coefficient is measured from.
        """
        return stacked({name: coefficients(fit, prob) for name, fit in self._fits()})

    def sigma_summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The same for each regression's `sigma_summary`."""
        return stacked({name: coefficients(fit, prob, of_sigma=True) for name, fit in self._fits()})

    @property
    def failures(self) -> dict[Any, Exception]:
        """The error of each data set that failed."""
        return {name: result.error for name, result in self._named() if isinstance(result, FailedFit)}

    def _named(self) -> Any:
        return self.items() if isinstance(self, dict) else enumerate(self)  # type: ignore[arg-type]

    def _fits(self) -> Iterator[tuple[Any, Fit]]:
        for name, result in self._named():
            if isinstance(result, Fit):
                yield name, result
            elif not isinstance(result, FailedFit):
                raise InputError("A summary needs the fits themselves, and `keep` has replaced them.")


class FitList(_Fits, list):
    """The results of a sequence of data sets."""


class FitDict(_Fits, dict):
    """The results of named data sets."""
