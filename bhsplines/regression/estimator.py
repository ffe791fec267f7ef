"""`regress` as a scikit-learn estimator. It needs the `sklearn` extra."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from bhsplines.errors import InputError
from bhsplines.inputs.table import name_columns
from bhsplines.regression.api import regress
from bhsplines.regression.chunks import Block, Pass

RESPONSE, WEIGHT = "_response", "_weight"


class HeteroskedasticRegressor(RegressorMixin, BaseEstimator):
    """A regression with a learnt sigma(x), for `Pipeline`, `cross_val_score` and the like.

    Parameters
    ----------
    mean, sigma
        Right-hand sides, as in `regress`. They name a data frame's columns, or an array's as x0,
        x1, ... In a pipeline, `set_output(transform="pandas")` keeps the names. By default the mean is
        linear in every column, and sigma is built from it.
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
        """Sample the posterior.

        The variance of row i is sigma(x_i)^2 / sample_weight[i], so a row of weight zero is left out.
        """
        frame = self._frame(X, reset=True)
        mean = self.mean or " + ".join(f"`{name}`" for name in frame.columns)
        self.fit_ = regress(
            f"{RESPONSE} ~ {mean}",
            _observed(frame, y, sample_weight),
            sigma=self.sigma,
            prior=self.prior,
            errors=self.errors,
            weights=None if sample_weight is None else WEIGHT,
            seed=self.seed,
            **(self.options or {}),
        )
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean; with `return_std`, also the sd of a new observation of weight one.

        Its square is the posterior variance of the mean plus the posterior mean of the error's variance.
        """
        check_is_fitted(self, "fit_")
        rows = Pass.over(self.fit_.estimate, self._frame(X, reset=False), ("mean", "sigma"))
        mean, sd = rows.summarise(lambda law: _predictive_moments, 2).T
        return (mean, sd) if return_std else mean

    def log_score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean log predictive density, which rewards sigma as well as the mean.

        Pass `scoring=HeteroskedasticRegressor.log_score` to `cross_val_score` or `GridSearchCV`. They call
        it on their whole estimator, so `self` may also be a `Pipeline` or a search that ends in this class.
        """
        model = self
        while not isinstance(model, HeteroskedasticRegressor):
            if isinstance(model, Pipeline):
                X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
            elif hasattr(model, "best_estimator_"):
                model = model.best_estimator_
            else:
                raise InputError(
                    "log_score needs a HeteroskedasticRegressor, or a Pipeline or fitted search that ends "
                    f"in one; got {type(model).__name__}."
                )
        check_is_fitted(model, "fit_")
        frame = _observed(model._frame(X, reset=False), y, sample_weight)
        if sample_weight is not None and model.fit_.design.weights is None:
            raise InputError("The model was fitted without sample_weight, so it cannot be scored with it.")
        return float(model.fit_.log_predictive(frame).mean())

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """X under the column names of the fit. Frames keep their categories and text."""
        is_frame = hasattr(X, "columns")
        checks = {} if is_frame else {"dtype": None, "ensure_min_samples": 2 if reset else 1}
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, **checks)
        if hasattr(X, "to_pandas"):  # Polars
            X = X.to_pandas()
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            return pd.DataFrame(name_columns(np.asarray(X)))
        return pd.DataFrame(X, columns=names).reset_index(drop=True)


def _observed(frame: pd.DataFrame, y: Any, sample_weight: Any) -> pd.DataFrame:
    """The rows whose weight is not zero, with their response and weight."""
    if taken := {RESPONSE, WEIGHT} & set(frame.columns):
        raise InputError(f"The column name {taken.pop()!r} is reserved here; rename it.")
    y = column_or_1d(y, warn=True)
    weights = np.ones(len(y)) if sample_weight is None else column_or_1d(sample_weight, dtype=float)
    check_consistent_length(frame, y, weights)
    if weights.size and not weights.any():
        raise InputError("Every sample weight is zero. At least some must be positive.")
    return frame.assign(**{RESPONSE: y, WEIGHT: weights})[weights != 0]


def _predictive_moments(block: Block) -> np.ndarray:
    """The mean and sd of a new response, by the law of total variance: (row, 2)."""
    noise = np.mean((block.scale * block.law.sd()) ** 2, axis=1)
    return np.column_stack([block.mean.mean(1), np.sqrt(block.mean.var(1) + noise)])
