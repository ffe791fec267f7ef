"""The fits of a batch: a list or a dict, which can also be read as one table."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.batch.engine import FailedFit
from bhsplines.errors import InputError
from bhsplines.regression.fit import RegressionFit
from bhsplines.results.fit import Fit
from bhsplines.results.marginals import COLUMNS


def coefficients(fit: Fit, prob: float, of_sigma: bool = False) -> tuple[list, np.ndarray, list[str]]:
    """The names and the values of a fit's summary, and the reference categories of each coefficient."""
    if not isinstance(fit, RegressionFit):
        table = fit.summary(prob)
        return table.index.tolist(), table.to_numpy(), [""] * len(table)
    names, values = fit.summary_rows(prob, of_sigma)
    references = (fit.design.sigma if of_sigma else fit.design.mean).references
    return names, values, [references.get(name, "") for name in names]


def stacked(tables: Iterable[tuple[Any, tuple[list, np.ndarray, list[str]]]]) -> pd.DataFrame:
    """The `coefficients` of several named data sets, indexed by (dataset, coefficient)."""
    keys, names, values, references = [], [], [np.zeros((0, len(COLUMNS)))], []
    for key, own in tables:
        keys.append(key)
        names += own[0]
        values.append(own[1])
        references += own[2]
    datasets = pd.Index(keys, tupleize_cols=False).repeat(list(map(len, values[1:])))
    index = pd.MultiIndex.from_arrays([datasets, names], names=["dataset", "coefficient"])
    table = pd.DataFrame(np.concatenate(values), index, list(COLUMNS))
    return table.assign(reference=references) if any(references) else table


class _Fits:
    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Every fit's `summary`, indexed by (dataset, coefficient). A data set that failed has no rows.

        Where there are categories, `reference` names those that a coefficient is measured from.
        """
        return stacked((name, coefficients(fit, prob)) for name, fit in self._fits())

    def sigma_summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The same for each regression's `sigma_summary`."""
        return stacked((name, coefficients(fit, prob, of_sigma=True)) for name, fit in self._fits())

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
    """The fits of named data sets, as a dict. Those of a sequence are a list with the same methods."""
