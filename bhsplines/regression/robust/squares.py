"""What the squared residuals say about sigma, and how much."""

import math
import os
from typing import NamedTuple

import numpy as np

# A row is wild when its squared residual is this many times the sum of all smaller ones. Under a
# log-normal law, 200 rows hold such a one twice in a thousand times, and more rows still more seldom.
WILD = 10.0
WILD_SHARE = 0.01  # of the rows, at most; more than that are the law's own tail
FEWEST_FOR_WILD = 20  # rows off the commonest response; in fewer, no value stands out
LEAST_BOUND = 9.0  # on a squared residual, in sigma^2: normal errors seldom reach it
E = lambda k, d: float(os.environ.get(k, d))


class Squares(NamedTuple):
    """Sigma's log-likelihood is the sum over rows of power (-count eta - square exp(-2 eta) / 2)."""

    count: np.ndarray  # 1 - leverage: the part of the row that the mean has left
    square: np.ndarray  # bounded, and then rescaled so that sigma stays a standard deviation
    power: float
    level_variance: float  # of log sigma's level, beyond what that likelihood gives

    @classmethod
    def of(
        cls,
        count: np.ndarray,
        square: np.ndarray,
        variance: np.ndarray,
        pull: np.ndarray,
        is_wild: np.ndarray,
        is_bounded: bool = True,
    ) -> "Squares":
        """Given sigma^2 at each row, and the row's own `pull` on log sigma. Wild rows do not set the level."""
        usual = count * ~is_wild
        n, ratio = usual.sum(), square / (np.maximum(count, 1e-12) * variance)
        mean = usual @ ratio / n
        held_out = ratio * np.exp(2 * pull)

        def spread(values: np.ndarray) -> float:
            """The variance of values that are scaled to average one."""
            return max(float(usual @ values**2 * n / (usual @ values) ** 2 - 1), 1e-3)

        if not is_bounded:
            return cls(count, square, min(1.0, 2 / spread(held_out)), 0.0)
        # The bound grows with n, so that sigma stays consistent where the errors' shape changes too.
        # It never cuts more than a few rows, whose loss would hide rare events altogether.
        top = len(ratio) - math.ceil(math.sqrt(n) / 2)
        bound = max(
            max(E("B", 1) * math.sqrt(n), LEAST_BOUND) * mean, np.partition(ratio * (usual > 0.1), top)[top]
        )
        bounded = np.minimum(ratio, bound)
        kept = usual @ bounded
        response = usual @ (ratio * (ratio < bound)) / kept  # of the bounded squares to a change in sigma^2
        power = min(1.0, 2 * max(response, 0.5) ** E("R", 2) / spread(np.minimum(held_out, bound)))
        extra = max(E("L", 1) * spread(held_out) - 2 / power, 0.0) / (4 * n)
        return cls(count, bounded * (n * mean / kept) * count * variance, power, extra)

    def pull(self, variance: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """How far each row has moved log sigma there, whose posterior variance is `spread`.

        It is exact for a group of rows that share one sigma, in which this row has the given share.
        """
        share = np.minimum(2 * self.power * spread, 0.5)
        excess = self.square / variance - self.count
        if E("P", 0) == 1:
            return np.log1p(share * excess / (1 + share)) / 2
        if E("P", 0) == 2:
            return share * excess / (1 - share) / 2
        return -np.log1p(-np.minimum(share * excess / (1 - share * self.count), E("C", 0.75))) / 2


def wild_rows(ratio: np.ndarray, count: np.ndarray, candidates: int) -> np.ndarray:
    """Which squared held-out residuals, over their variances, no law with a finite variance would give."""
    is_wild, most = np.zeros(len(ratio), bool), 1 + int(WILD_SHARE * candidates)
    if candidates < FEWEST_FOR_WILD or count.sum() < FEWEST_FOR_WILD:
        return is_wild
    order = np.argpartition(ratio, -most)
    top = order[-most:][np.argsort(ratio[order[-most:]])]
    smaller = ratio[order[:-most]].sum() + np.append(0.0, np.cumsum(ratio[top][:-1]))
    if (apart := ratio[top] > WILD * smaller).any():
        is_wild[top[apart.argmax() :]] = True
    return is_wild
