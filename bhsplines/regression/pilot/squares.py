"""What the squared residuals say about sigma, and how much.

A row's pull is how far it has moved the estimate of log sigma at its own covariates.
"""

from typing import NamedTuple

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import ranked

LEAST_BOUND = 9.0  # on a squared residual, in sigma^2: normal errors seldom reach it
MOST_REMOVED = 0.75  # of sigma^2 by leaving out one row; the formula ignores the prior, and can reach 1


class Squares(NamedTuple):
    """Sigma's log-likelihood is the sum over rows of power (-rows eta - square exp(-2 eta) / 2)."""

    rows: Array  # 1 - leverage: the part of the row that the mean has left
    square: Array  # bounded, and then rescaled so that sigma stays a standard deviation
    power: Array  # this and the next have one entry, on the rows' axis
    square_variance: Array  # of the standardised squares, unbounded: 2 under normal errors

    @classmethod
    def of(
        cls,
        rows: Array,
        residual: Array,
        square: Array | None,
        variance: Array,
        pull: Array,
        is_wild: Array,
        is_bounded: bool = True,
    ) -> "Squares":
        """From the residuals and, where there are any, steadier squares to fit sigma to.

        `variance` is sigma^2 at each row, and `pull` the row's own on log sigma. Wild rows count in neither
        sigma's level nor the power.
        """
        xp = namespace(residual)
        usual, expected = rows * ~is_wild, xp.maximum(rows, 1e-12) * variance
        z = residual / xp.sqrt(expected)
        ratio, held_out = z * z, z * xp.exp(pull)

        def relative_variance(values: Array) -> Array:
            return xp.maximum(_average(values**2, usual) / _average(values, usual) ** 2 - 1, 1e-3)

        square_variance = relative_variance(held_out**2)
        power = 2 / square_variance
        if not is_bounded:
            square = residual**2 if square is None else square
            return cls(rows, square, xp.minimum(power, 1.0), square_variance)
        bound = square_bound(ratio, usual)
        bounded = xp.minimum(ratio, bound)
        # An estimate's variance is its score's over the squared slope, to which bounded rows add nothing.
        slope = _average(ratio * (ratio < bound), usual) / _average(bounded, usual)
        power = xp.maximum(power, 2 * slope**2 / relative_variance(bounded_scores(held_out, bound, usual)))
        if square is not None:
            ratio = square / expected
            bounded = xp.minimum(ratio, square_bound(ratio, usual))
        square = bounded * (_average(ratio, usual) / _average(bounded, usual)) * expected
        return cls(rows, square, xp.minimum(power, 1.0), square_variance)

    def level_variance(self, least: float) -> float:
        """The variance of log sigma's level beyond the bounded squares', for this least `square_variance`."""
        excess = max(self.square_variance.item(), least) - 2 / self.power.item()
        return max(excess, 0.0) / (4 * self.rows.sum())

    def pull(self, variance: Array, spread: Array) -> Array:
        """How far each row has moved log sigma there, whose posterior variance is `spread`."""
        share = 2 * self.power * spread  # in a group with one sigma, one over its rows
        return namespace(share).log1p(share * (self.square / variance - self.rows) / (1 + share)) / 2

    def removal(self, variance: Array, spread: Array, raw: Array) -> Array:
        """How far log sigma would fall without each row, whose `raw` square also counts in sigma's level.

        It is exact in a group with one sigma. In a weight it would hand an outlier a large say, so the
        weights use `pull`, which agrees with it to first order.
        """
        xp, n = namespace(raw), self.rows.sum(-1, keepdims=True)
        share = xp.minimum(2 * self.power * spread, 0.5)
        change = share * (self.square / variance - self.rows) + (raw - self.square) / variance / n
        return -xp.log1p(-xp.minimum(change / (1 - share), MOST_REMOVED)) / 2


def square_bound(ratio: Array, rows: Array) -> Array:
    """The most that a squared standardised residual may say about sigma's shape.

    It grows as sqrt(n), so that sigma stays consistent where the errors' shape changes too. It cuts at
    most sqrt(n) / 2 rows, or it would hide rare events altogether.
    """
    xp = namespace(ratio)
    top = xp.sqrt(rows.sum(-1)) / 2
    least = xp.maximum(top, LEAST_BOUND)[..., None] * _average(ratio, rows)
    # The total of `rows` is a whole number but for rounding, which must not decide the count.
    rank = ratio.shape[-1] - xp.maximum(xp.ceil(xp.nan_to_num(top) - 1e-6), 1).astype(int)
    return xp.maximum(ranked(ratio * (rows > 0.1), rank)[..., None], least)


def bounded_scores(z: Array, bound: Array, rows: Array) -> Array:
    """Each row's part in a sum of bounded squares: its own, and what it adds by moving the mean.

    The second is nil for plain squares, which are least at the mean. Bounded ones are not, under skew.
    """
    square = z * z
    moved = 2 * _average(z * (square < bound), rows) * (z - _average(z, rows))
    return namespace(z).minimum(square, bound) - moved


def _average(values: Array, rows: Array) -> Array:
    return (namespace(values).vecdot(rows, values) / rows.sum(-1))[..., None]
