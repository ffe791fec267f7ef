"""`regress` as a scikit-learn estimator. It needs the `sklearn` extra."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from bhsplines.errors import InputError
from bhsplines.inputs.table import name_columns
from bhsplines.regression.api import regress

RESPONSE, WEIGHT = "_response", "_weight"


class HeteroskedasticRegressor(RegressorMixin, BaseEstimator):
    """A regression with a learnt sigma(x), for `Pipeline`, `cross_val_score` and the like.

    Parameters
    ----------
    mean, sigma
        Right-hand sides, as in `regress`. They name a data frame's columns, or an array's as x0,
        x1, ... By default the mean is linear in every column, and sigma is built from it.
    prior, errors, seed
        As in `regress`.
    options
        Any other arguments of `regress`.

    Attributes
    ----------
    fit_
        The `RegressionFit`, with its intervals, checks and plots.

    Examples
    --------
    >>> import bhsplines as bh
    >>> engel = bh.datasets.engel()
    >>> model = HeteroskedasticRegressor().fit(engel[["income"]], engel["foodexp"])
    >>> model.predict(pd.DataFrame({"income": [1000]})).round(-2)
    array([600.])
    """

    def __init__(
        self,
        mean: str | None = None,
        sigma: str | None = None,
        *,
        prior: Any = None,
        errors: str | None = None,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.mean, self.sigma, self.prior = mean, sigma, prior
        self.errors, self.seed, self.options = errors, seed, options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "HeteroskedasticRegressor":
        """Sample the posterior. The variance of row i is sigma(x_i)^2 / sample_weight[i]."""
        check_consistent_length(X, y, sample_weight)
        frame = self._frame(X, reset=True)
        if taken := {RESPONSE, WEIGHT} & set(frame.columns):
            raise InputError(f"The column name {taken.pop()!r} is reserved here; rename it.")
        mean = self.mean or " + ".join(f"`{name}`" for name in frame.columns)
        extra = {RESPONSE: y} if sample_weight is None else {RESPONSE: y, WEIGHT: sample_weight}
        self.fit_ = regress(
            f"{RESPONSE} ~ {mean}",
            frame.assign(**{name: column_or_1d(values) for name, values in extra.items()}),
            sigma=self.sigma,
            prior=self.prior,
            errors=self.errors,
            weights=None if sample_weight is None else WEIGHT,
            seed=self.seed,
            **(self.options or {}),
        )
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The posterior mean of the mean; with `return_std`, also the posterior median of sigma."""
        check_is_fitted(self, "fit_")
        frame = self._frame(X, reset=False)
        table = self.fit_.predict(frame.assign(**{WEIGHT: 1.0}))
        return (
            (table["mean"].to_numpy(), table["sigma"].to_numpy()) if return_std else table["mean"].to_numpy()
        )

    def log_score(self, X: Any, y: Any) -> float:
        """The mean log predictive density, which rewards sigma as well as the mean.

        Pass `scoring=HeteroskedasticRegressor.log_score` to `cross_val_score`.
        """
        check_is_fitted(self, "fit_")
        frame = self._frame(X, reset=False).assign(**{RESPONSE: column_or_1d(y), WEIGHT: 1.0})
        return float(self.fit_.log_predictive(frame).mean())

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """X under the column names of the fit. Frames keep their categories and text."""
        is_frame = hasattr(X, "columns")
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, **({} if is_frame else {"dtype": None})
        )
        if hasattr(X, "to_pandas"):  # Polars
            X = X.to_pandas()
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            return pd.DataFrame(name_columns(np.asarray(X)))
        return pd.DataFrame(X, columns=names).reset_index(drop=True)
