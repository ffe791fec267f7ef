"""Draws of weighted sums, over rows, of the mean or of log sigma.

Each sum is linear in the coefficients, or is expanded about their posterior mean. So the rows are read
once, whatever the number of draws.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bhsplines import checks
from bhsplines.inputs import Arrays, SideData
from bhsplines.priors import Exp
from bhsplines.regression.chunks import CHUNK_CELLS, MOMENT_ROWS
from bhsplines.regression.draws import Estimate
from bhsplines.regression.original import Smearing, transform_for
from bhsplines.results.curve import Predictor

NUDGE = 1e-3  # of log sigma, and of the mean over sigma, for derivatives


class Sums(NamedTuple):
    """A sum for each group of rows."""

    centre: np.ndarray  # at the coefficients' posterior mean
    gradient: np.ndarray  # (group, coefficient)

    def less(self, other: "Sums") -> "Sums":
        return Sums(self.centre - other.centre, self.gradient - other.gradient)


class _Side:
    """A predictor with each curve on one basis."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, (self.bases, theta) = predictor, predictor.on_one_basis()
        self.mean = theta.mean(0)
        self.departures = theta - self.mean

    def at(self, data: SideData) -> tuple[np.ndarray, list]:
        """The posterior mean at each row, and its derivatives as matrices side by side."""
        predictor, matrices = self.predictor, [data.linear]
        for curve, basis, (x, by) in zip(predictor.curves, self.bases, data.smooths, strict=True):
            matrices.append(basis.design(curve.to_unit_cube(x).T).times(by).csr())
        means = np.split(self.mean, np.cumsum([matrix.shape[1] for matrix in matrices])[:-1])
        value = sum(matrix @ mean for matrix, mean in zip(matrices, means, strict=True)) + data.known
        for effects, codes in zip(predictor.groups, data.groups, strict=True):
            value, matrices[0] = value + effects.average(codes), matrices[0] - effects.slopes[codes]
        return value, matrices


class Averages:
    """Of the mean (`on="mean"`) or of log sigma, in the formula's units or the original ones."""

    def __init__(self, fit: Estimate, on: str, units: str) -> None:
        checks.one_of("on", on, ("mean", "sigma"))
        self.fit, self.on, self.transform = fit, on, transform_for(fit, units)
        self.smearing = None if self.transform.is_linear else Smearing.of(fit, self.transform)
        sides = {"mean": fit.draws.mean, "sigma": fit.draws.eta}
        self.parts = (on,) if self.smearing is None else ("mean", "sigma", "weights")
        self._sides = {part: _Side(side) for part, side in sides.items() if part in self.parts}
        self._departures = np.hstack([side.departures for side in self._sides.values()])
        # Under the papers' links log sigma is far from linear, so there every draw meets every row.
        self._by_draws = self.parts == ("sigma",) and not isinstance(fit.draws.link, Exp)

    def sums(self, frame: pd.DataFrame, weight: np.ndarray, group: np.ndarray, groups: int) -> Sums:
        """Over the rows of each group."""
        step, parts = CHUNK_CELLS // self.fit.draws.count + 1 if self._by_draws else MOMENT_ROWS, []
        for rows in (slice(start, start + step) for start in range(0, len(frame), step)):
            count = len(weight[rows])
            adding = sparse.csr_array((weight[rows], (group[rows], np.arange(count))), (groups, count))
            parts.append(self._sums(self.fit.design.apply(frame.iloc[rows], parts=self.parts), adding))
        return Sums(*(np.sum(own, axis=0) for own in zip(*parts, strict=True)))

    def draws(self, sums: Sums) -> np.ndarray:
        """(group, draw)."""
        return sums.centre[:, None] + (
            sums.gradient if self._by_draws else sums.gradient @ self._departures.T
        )

    def difference(self, one: Sums, other: Sums) -> np.ndarray:
        """Draws of one average less another.

        A mean of y is expanded on the transform's scale, where a coefficient that all rows share is linear.
        """
        if self.smearing is None or self.on == "sigma":
            return self.draws(one.less(other))
        transform = self.transform
        first, second = (
            transform.inverse(self.draws(Sums(transform.forward(y), transform.slope(y)[:, None] * gradient)))
            for y, gradient in (one, other)
        )
        return first - second

    def _sums(self, arrays: Arrays, adding: sparse.csr_array) -> Sums:
        draws = self.fit.draws
        if self._by_draws:
            log_sigma = np.log(draws.sigma(arrays.sigma)).reshape(draws.count, -1)  # type: ignore[arg-type]
            by_draw = adding @ log_sigma.T
            return Sums(by_draw.mean(1), by_draw - by_draw.mean(1, keepdims=True))
        values, matrices = zip(
            *(side.at(getattr(arrays, part)) for part, side in self._sides.items()), strict=True
        )
        if self.smearing is None:
            factor = 1 / self.transform.slope(np.ones(1)) if self.on == "mean" else np.ones(1)
            value, slopes = factor * values[0], [factor]
        else:
            function = self.smearing.mean if self.on == "mean" else self.smearing.log_sd
            per_sigma = 1.0 if arrays.weights is None or self.on == "sigma" else arrays.weights**-0.5
            mean, eta = values
            scale, above, below = (draws.to_sigma(eta + step) * per_sigma for step in (0, NUDGE, -NUDGE))
            step = NUDGE * scale
            value = function(mean, scale)
            slopes = [
                (function(mean + step, scale) - function(mean - step, scale)) / (2 * step),
                (function(mean, above) - function(mean, below)) / (2 * NUDGE),
            ]
        gradients = [
            (adding * slope) @ one for slope, own in zip(slopes, matrices, strict=True) for one in own
        ]
        return Sums(adding @ value, np.hstack([g.toarray() if sparse.issparse(g) else g for g in gradients]))
