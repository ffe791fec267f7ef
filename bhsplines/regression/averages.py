"""Draws of weighted sums, over rows, of the mean or of log sigma.

Each sum is linear in the coefficients, or is expanded about their posterior mean. So the rows are read
once, whatever the number of draws.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bhsplines import checks
from bhsplines.inputs import Arrays, SideData
from bhsplines.likelihoods.shaped_law import ShapedLaw
from bhsplines.priors import Exp
from bhsplines.regression.chunks import CHUNK_CELLS, MOMENT_ROWS
from bhsplines.regression.draws import Estimate
from bhsplines.regression.original import Smearing, transform_for
from bhsplines.results.curve import Predictor

PREDICTOR_STEP = 1e-3  # of a central difference in a predictor; for the mean, in sigmas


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
        self.parts: tuple[str, ...] = (on,)
        predictors = [("mean", fit.draws.mean), ("sigma", fit.draws.eta)]
        if self.smearing is not None:
            self.parts = tuple(dict.fromkeys([on, *fit.design.sides, "weights"]))
        if shape := fit.draws.shape:
            predictors += [("shape", shape.skew), ("shape", shape.tails)]
        self._sides = [(part, _Side(predictor)) for part, predictor in predictors if part in self.parts]
        self._departures = np.hstack([side.departures for _, side in self._sides])

    @property
    def sides(self) -> list[str]:
        """Those of the model's sides that the averages depend on, `on` first."""
        return [part for part in self.parts if part != "weights"]

    def sums(self, frame: pd.DataFrame, weight: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
        """Draws (group, draw) of the sum over the rows of each group."""
        draws = self.fit.draws

        def in_chunks(size: int) -> Iterator[tuple[Arrays, sparse.csr_array]]:
            for rows in (slice(start, start + size) for start in range(0, len(frame), size)):
                count = len(weight[rows])
                adding = sparse.csr_array((weight[rows], (group[rows], np.arange(count))), (groups, count))
                yield self.fit.design.apply(frame.iloc[rows], parts=self.parts), adding

        # Under the papers' links log sigma is far from linear, so there every draw meets every row.
        if self.parts == ("sigma",) and not isinstance(draws.link, Exp):
            return sum(  # type: ignore[return-value]
                adding @ np.log(draws.sigma(arrays.sigma)).reshape(draws.count, -1).T  # type: ignore[arg-type]
                for arrays, adding in in_chunks(CHUNK_CELLS // draws.count + 1)
            )
        expansions = [self._expansion(*chunk) for chunk in in_chunks(MOMENT_ROWS)]
        centre, gradient = (np.sum(own, axis=0) for own in zip(*expansions, strict=True))
        return centre[:, None] + gradient @ self._departures.T

    def difference(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Draws of one average less another.

        A mean of y is expanded on the transform's scale, where a coefficient that all rows share is linear.
        """
        if self.smearing is None or self.on == "sigma":
            return one - other
        transform, both = self.transform, np.stack([one, other])
        centre = both.mean(2, keepdims=True)
        first, second = transform.inverse(
            transform.forward(centre) + transform.slope(centre) * (both - centre)
        )
        return first - second

    def _expansion(self, arrays: Arrays, adding: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The sums at the coefficients' posterior mean, and their gradients (group, coefficient)."""
        values, matrices = zip(*(side.at(getattr(arrays, part)) for part, side in self._sides), strict=True)
        if self.smearing is None:
            factor = 1 / self.transform.slope(np.ones(1)) if self.on == "mean" else np.ones(1)
            value, slopes = factor * values[0], [factor]
        else:
            value, slopes = self._smeared(self.smearing, np.array(values), arrays.weights)
        gradients = [
            (adding * slope) @ one for slope, own in zip(slopes, matrices, strict=True) for one in own
        ]
        return adding @ value, np.hstack([g.toarray() if sparse.issparse(g) else g for g in gradients])

    def _smeared(self, smearing: Smearing, values: np.ndarray, weights: Any) -> tuple[np.ndarray, list]:
        """Each row's mean or log sd of y, and its derivative in each of the predictors (predictor, row)."""
        draws = self.fit.draws
        per_sigma = 1.0 if weights is None or self.on == "sigma" else weights**-0.5

        def at(values: np.ndarray) -> np.ndarray:
            mean, eta, *shape = values
            own = smearing.under(ShapedLaw.of(draws.shape.base, *shape)) if draws.shape else smearing
            return (own.mean if self.on == "mean" else own.log_sd)(mean, draws.to_sigma(eta) * per_sigma)

        steps = np.full_like(values, PREDICTOR_STEP)
        steps[0] *= draws.to_sigma(values[1]) * per_sigma
        return at(values), [
            (at(values + unit * step) - at(values - unit * step)) / (2 * step)
            for unit, step in zip(np.eye(len(values))[..., None], steps, strict=True)
        ]
