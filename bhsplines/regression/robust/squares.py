"""What the squared residuals say about sigma, and how much."""

import math
from typing import NamedTuple

import numpy as np

# A row is wild when its squared residual is this many times the sum of all smaller ones. Under a
# log-normal law, 200 rows hold such a one a few times in a thousand, and more rows more seldom.
WILD = 10.0
WILD_SHARE = 0.01  # of the rows, at most; more than that are the law's own tail
FEWEST_FOR_WILD = 20  # rows off the commonest response; among fewer, no value stands out
NOT_NORMAL = 6.0  # sds, which a normal error passes twice in a billion times
MOST_REMOVED = 0.75  # of sigma^2 by one row: the prior, which the formula leaves out, holds the rest
LEAST_BOUND = 9.0  # on a squared residual, in sigma^2: normal errors seldom reach it


class Squares(NamedTuple):
    """Sigma's log-likelihood is the sum over rows of power (-rows eta - square exp(-2 eta) / 2)."""

    rows: np.ndarray  # 1 - leverage: the part of the row that the mean has left
    square: np.ndarray  # bounded, and then rescaled so that sigma stays a standard deviation
    power: float
    spread: float  # the variance of the standardised squares, unbounded: 2 under normal errors

    @classmethod
    def of(
        cls,
        count: np.ndarray,
        raw: np.ndarray,
        square: np.ndarray,
        variance: np.ndarray,
        pull: np.ndarray,
        is_wild: np.ndarray,
        is_bounded: bool = True,
    ) -> "Squares":
        """From the `raw` squared residuals, and the same or steadier ones to fit sigma to.

        `variance` is sigma^2 at each row, and `pull` the row's own on log sigma. Wild rows count in neither
        sigma's level nor the power.
        """
        usual, expected = count * ~is_wild, np.maximum(count, 1e-12) * variance
        n, ratio = usual.sum(), raw / expected
        held_out = ratio * np.exp(2 * pull)

        def spread(values: np.ndarray) -> float:
            """The variance of values that are scaled to average one."""
            return max(float(usual @ values**2 * n / (usual @ values) ** 2 - 1), 1e-3)

        if not is_bounded:
            return cls(count, square, min(1.0, 2 / spread(held_out)), spread(held_out))
        bound = square_bound(ratio, usual)
        bounded = np.minimum(ratio, bound)
        # An estimate's variance is its score's over the squared slope, to which bounded rows add nothing.
        slope = max(usual @ (ratio * (ratio < bound)) / (usual @ bounded), 0.5)
        power = min(1.0, 2 * slope**2 / spread(np.minimum(held_out, bound)))
        if square is not raw:
            ratio = square / expected
            bounded = np.minimum(ratio, square_bound(ratio, usual))
        return cls(count, bounded * (usual @ ratio / (usual @ bounded)) * expected, power, spread(held_out))

    def level_variance(self, least_spread: float) -> float:
        """The variance of log sigma's level, beyond what the likelihood of the bounded squares gives."""
        return max(max(self.spread, least_spread) - 2 / self.power, 0.0) / (4 * self.rows.sum())

    def pull(self, variance: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """How far each row has moved log sigma there, whose posterior variance is `spread`."""
        share = 2 * self.power * spread  # in a group with one sigma, one over its rows
        return np.log1p(share * (self.square / variance - self.rows) / (1 + share)) / 2

    def removal(self, variance: np.ndarray, spread: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """How far log sigma would fall without each row, whose `raw` square also counts in sigma's level.

        It is exact in a group with one sigma. As a weight it would hand an outlier a large say, so the
        weights use `pull`, which agrees with it to first order.
        """
        share = np.minimum(2 * self.power * spread, 0.5)
        change = (
            share * (self.square / variance - self.rows) + (raw - self.square) / variance / self.rows.sum()
        )
        return -np.log1p(-np.minimum(change / (1 - share), MOST_REMOVED)) / 2


def square_bound(ratio: np.ndarray, count: np.ndarray) -> float:
    """The most that a squared standardised residual may say about sigma's shape.

    It grows as sqrt(n), so that sigma stays consistent where the errors' shape changes too. It cuts at
    most sqrt(n) / 2 rows, or it would hide rare events altogether.
    """
    n = count.sum()
    top = max(len(ratio) - math.ceil(math.sqrt(n) / 2), 0)
    least = max(math.sqrt(n) / 2, LEAST_BOUND) * (count @ ratio) / n
    return float(max(least, np.partition(ratio * (count > 0.1), top)[top]))


def wild_rows(ratio: np.ndarray, count: np.ndarray, candidates: int) -> np.ndarray:
    """Which squared held-out residuals, over their variances, no law with a finite variance would give.

    At a far covariate, that variance is mostly the prediction's, whose error is nearly normal. Once that
    is ruled out, the residual is measured against sigma alone.
    """
    ratio = ratio / np.where(ratio > NOT_NORMAL**2, np.maximum(count, 1e-100), 1.0)
    is_wild, most = np.zeros(len(ratio), bool), 1 + int(WILD_SHARE * candidates)
    if min(candidates, int(np.count_nonzero(ratio))) < FEWEST_FOR_WILD:
        return is_wild
    order = np.argpartition(ratio, -most)
    top = order[-most:][np.argsort(ratio[order[-most:]])]
    smaller = ratio[order[:-most]].sum() + np.append(0.0, np.cumsum(ratio[top][:-1]))
    if (apart := ratio[top] > WILD * smaller).any():
        is_wild[top[apart.argmax() :]] = True
    return is_wild
