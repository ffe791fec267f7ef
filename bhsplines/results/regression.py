"""The result of `regress`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bhsplines.inputs import Design, SideData
from bhsplines.priors import Link
from bhsplines.results.curve import Curve, Predictor
from bhsplines.results.fit import Fit, format_summary, summarise


@dataclass(frozen=True)
class RegressionDraws:
    """Draws of a regression, in the data's units. Arrays lead with (chain, draw)."""

    mean: Predictor
    eta: Predictor  # sigma = unit * sqrt(link.variance(eta))
    link: Link
    unit: float
    df: np.ndarray | None  # under Student-t errors

    def sigma(self, data: SideData) -> np.ndarray:
        return self.unit * np.sqrt(self.link.variance(self.eta(data)))


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(Fit):
    """The posterior of a heteroskedastic regression. `print(fit)` shows it on one screen."""

    design: Design
    data: pd.DataFrame  # the columns and rows that were used
    draws: RegressionDraws

    @property
    def curves(self) -> Sequence[Curve]:
        return self.draws.eta.curves + self.draws.mean.curves

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """The mean's linear coefficients: `mean, sd, lower, upper, ess, r_hat`."""
        return summarise(self.draws.mean.linear, pd.Index(self.design.mean.names, name="coefficient"), prob)

    def mean(self, new: Any) -> np.ndarray:
        """Draws of the mean at the rows of `new`: (chain, draw, row)."""
        return self.draws.mean(self.design.apply(new, parts=("mean",)).mean)

    def sigma(self, new: Any) -> np.ndarray:
        """Draws of sigma at the rows of `new`, in the units of y: (chain, draw, row)."""
        return self.draws.sigma(self.design.apply(new, parts=("sigma",)).sigma)

    def _variables(self) -> tuple[dict[str, Any], dict[str, Any]]:
        draws, curves, by_draw = self.draws, self.curves, ("chain", "draw")
        shape = draws.mean.linear.shape[:2]
        variables: dict[str, Any] = {"beta": ((*by_draw, "coefficient"), draws.mean.linear)}
        coords = {"coefficient": list(self.design.mean.names), "term": [curve.label for curve in curves]}
        axis_level = np.zeros(
            (*shape, len(curves), max((len(curve.maps) for curve in curves), default=1)), int
        )
        for i, curve in enumerate(curves):
            axis_level[:, :, i, : len(curve.maps)] = curve.axis_levels
        variables["level"] = ((*by_draw, "term"), axis_level.max(3))
        if axis_level.shape[3] > 1:
            variables["axis_level"] = ((*by_draw, "term", "axis"), axis_level)
        if any(curve.scale is not None for curve in curves):
            scales = [np.ones(shape) if curve.scale is None else curve.scale for curve in curves]
            variables["scale"] = ((*by_draw, "term"), np.stack(scales, axis=2))
        if len(self.design.sigma.names) > 1:
            variables["gamma"] = ((*by_draw, "sigma_coefficient"), draws.eta.linear[:, :, 1:])
            coords["sigma_coefficient"] = list(self.design.sigma.names[1:])
        if draws.df is not None:
            variables["df"] = (by_draw, draws.df)
        return variables, coords

    def _report(self) -> list[str]:
        return [f"{self.design.formula}, sigma ~ {self.design.sigma.text}", format_summary(self.summary())]
