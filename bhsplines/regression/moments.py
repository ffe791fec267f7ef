"""One side of a regression at many rows, from the moments of its draws instead of from each draw."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bhsplines.bases.common import CommonBasis
from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.inputs import SideData
from bhsplines.results.curve import Curve, Predictor

GRID_POINTS = (1025, 49, 13)  # per axis, by dimension, at which a curve's departure from normality is found


@dataclass(frozen=True, eq=False)
class Summary:
    """The mean and a root of the covariance of a predictor's coefficients, with each curve on one basis."""

    predictor: Predictor
    bases: list[CommonBasis]
    rotation: np.ndarray  # makes the linear coefficients uncorrelated, so that offsets cost no digits
    mean: np.ndarray
    root: np.ndarray
    _departures: dict[tuple, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, predictor: Predictor) -> "Summary":
        p, (bases, theta) = predictor.linear.shape[2], predictor.on_one_basis()
        mean = theta.mean(0)
        root = (theta - mean) / np.sqrt(len(theta))
        of_linear, rotation = np.linalg.qr(root[:, :p])
        return cls(predictor, bases, rotation.T, mean, np.hstack([of_linear, root[:, p:]]).T)

    def at(self, data: SideData) -> "Moments":
        p, parts, points = len(self.rotation), [], []
        for curve, basis, (x, by) in zip(self.predictor.curves, self.bases, data.smooths, strict=True):
            points.append(curve.to_unit_cube(x).T)
            parts.append(basis.design(points[-1]).times(by))
        matrix = DesignMatrix.of(data.linear @ self.rotation).beside(parts, [part.width for part in parts])
        mean = data.linear @ self.mean[:p] + matrix.entries.csr() @ self.mean[p:] + data.known
        return Moments(
            self, points, [by for _, by in data.smooths], mean, np.sqrt(matrix.variances(self.root))
        )

    def departures(self, term: int, probs: tuple[float, ...]) -> np.ndarray:
        """On a grid, a curve's sd, and then by how many sds each of these quantiles is off the normal's."""
        if (term, probs) not in self._departures:
            self._departures[term, probs] = _departures(self.predictor.curves[term], probs)
        return self._departures[term, probs]


class Moments(NamedTuple):
    """The mean and sd of the draws at each row."""

    summary: Summary
    points: list[np.ndarray]  # of each curve, (d, row) on the unit cube
    by: list[np.ndarray | None]
    mean: np.ndarray
    sd: np.ndarray

    def quantiles(self, probs: tuple[float, ...]) -> np.ndarray:
        """(row, prob). Each curve adds its own departure from normality, weighted as a skew is in a sum."""
        both = (*probs, *(1 - prob for prob in probs))  # a negative multiplier swaps a curve's tails
        scores, k = np.tile(ndtri(probs), (len(self.sd), 1)), len(probs)
        for term, (x, by) in enumerate(zip(self.points, self.by, strict=True)):
            table = self.summary.departures(term, both)
            near = table[*np.rint(x * (len(table) - 1)).astype(int)]
            own = (
                near[:, 1 : k + 1]
                if by is None
                else np.where(by[:, None] < 0, -near[:, k + 1 :], near[:, 1 : k + 1])
            )
            share = np.minimum(near[:, 0] * (1.0 if by is None else np.abs(by)) / (self.sd + 1e-300), 1.0)
            scores += (share * share * share)[:, None] * own
        return self.mean[:, None] + self.sd[:, None] * scores


def _departures(curve: Curve, probs: tuple[float, ...]) -> np.ndarray:
    d = len(curve.maps)
    side = GRID_POINTS[d - 1]
    values = curve.on_unit_cube(np.indices((side,) * d).reshape(d, -1).T / (side - 1))
    values = values.reshape(-1, side**d).T.copy()
    mean, sd = values.mean(1, keepdims=True), values.std(1, keepdims=True)
    scores = (sorted_quantiles(values, probs) - mean) / (sd + 1e-300) - ndtri(probs)
    return np.hstack([sd, scores]).reshape(*(side,) * d, -1)


def sorted_quantiles(values: np.ndarray, probs: tuple[float, ...]) -> np.ndarray:
    """`np.quantile` of each row, several times faster through the vectorised sort. Sorts in place."""
    values.sort(axis=1)
    position = np.array(probs) * (values.shape[1] - 1)
    below, above = values[:, np.floor(position).astype(int)], values[:, np.ceil(position).astype(int)]
    return below + (above - below) * (position % 1)
