"""What the squared residuals say about sigma, and how much."""

import math
from typing import NamedTuple

import numpy as np

LEAST_BOUND = 9.0  # on a squared residual, in sigma^2: normal errors seldom reach it
MOST_REMOVED = 0.75  # of sigma^2 by one row: the prior, which the formula leaves out, holds the rest


class Squares(NamedTuple):
    """Sigma's log-likelihood is the sum over rows of power (-rows eta - square exp(-2 eta) / 2)."""

    rows: np.ndarray  # 1 - leverage: the part of the row that the mean has left
    square: np.ndarray  # bounded, and then rescaled so that sigma stays a standard deviation
    power: float
    square_variance: float  # of the standardised squares, unbounded: 2 under normal errors

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        residual: np.ndarray,
        square: np.ndarray | None,
        variance: np.ndarray,
        pull: np.ndarray,
        is_wild: np.ndarray,
        is_bounded: bool = True,
    ) -> "Squares":
        """From the residuals and, where there are any, steadier squares to fit sigma to.

        `variance` is sigma^2 at each row, and `pull` the row's own on log sigma. Wild rows count in neither
        sigma's level nor the power.
        """
        usual, expected = rows * ~is_wild, np.maximum(rows, 1e-12) * variance
        n, z = usual.sum(), residual / np.sqrt(expected)
        ratio, held_out = z * z, z * np.exp(pull)

        def relative_variance(values: np.ndarray) -> float:
            return max(float(usual @ values**2 * n / (usual @ values) ** 2 - 1), 1e-3)

        square_variance = relative_variance(held_out**2)
        power = 2 / square_variance
        if not is_bounded:
            return cls(rows, residual**2 if square is None else square, min(1.0, power), square_variance)
        bound = square_bound(ratio, usual)
        bounded = np.minimum(ratio, bound)
        # An estimate's variance is its score's over the squared slope, to which bounded rows add nothing.
        slope = usual @ (ratio * (ratio < bound)) / (usual @ bounded)
        power = max(power, 2 * slope**2 / relative_variance(bounded_scores(held_out, bound, usual)))
        if square is not None:
            ratio = square / expected
            bounded = np.minimum(ratio, square_bound(ratio, usual))
        return cls(
            rows, bounded * (usual @ ratio / (usual @ bounded)) * expected, min(1.0, power), square_variance
        )

    def level_variance(self, least: float) -> float:
        """The variance of log sigma's level beyond the bounded squares', for this least `square_variance`."""
        return max(max(self.square_variance, least) - 2 / self.power, 0.0) / (4 * self.rows.sum())

    def pull(self, variance: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """How far each row has moved log sigma there, whose posterior variance is `spread`."""
        share = 2 * self.power * spread  # in a group with one sigma, one over its rows
        return np.log1p(share * (self.square / variance - self.rows) / (1 + share)) / 2

    def removal(self, variance: np.ndarray, spread: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """How far log sigma would fall without each row, whose `raw` square also counts in sigma's level.

        It is exact in a group with one sigma. In a weight it would hand an outlier a large say, so the
        weights use `pull`, which agrees with it to first order.
        """
        share = np.minimum(2 * self.power * spread, 0.5)
        change = (
            share * (self.square / variance - self.rows) + (raw - self.square) / variance / self.rows.sum()
        )
        return -np.log1p(-np.minimum(change / (1 - share), MOST_REMOVED)) / 2


def square_bound(ratio: np.ndarray, rows: np.ndarray) -> float:
    """The most that a squared standardised residual may say about sigma's shape.

    It grows as sqrt(n), so that sigma stays consistent where the errors' shape changes too. It cuts at
    most sqrt(n) / 2 rows, or it would hide rare events altogether.
    """
    n = rows.sum()
    least, top = max(math.sqrt(n) / 2, LEAST_BOUND) * (rows @ ratio) / n, math.ceil(math.sqrt(n) / 2)
    beyond = np.sort(ratio[(ratio > least) & (rows > 0.1)])
    return float(beyond[-top] if len(beyond) >= top else least)


def bounded_scores(z: np.ndarray, bound: float, rows: np.ndarray) -> np.ndarray:
    """Each row's part in a sum of bounded squares: its own, and what it adds by moving the mean.

    The second is nil for plain squares, which are least at the mean. Bounded ones are not, under skew.
    """
    square, n = z * z, rows.sum()
    return np.minimum(square, bound) - 2 * (rows @ (z * (square < bound)) / n) * (z - rows @ z / n)
