"""The law of a new response: an equal mixture, over the draws, of normal or Student-t laws.

Locations and scales are (row, draw). `df` is (draw,), or None for normal errors.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy import special

from bhsplines.likelihoods.noise import error_logpdf

_DEGREE = 8  # of the polynomial that stands in for the distribution function near a quantile
_LAST_STEP = 5e-3  # in scales; Halley's method leaves an error of about its cube
_MAX_STEPS = 80


def standard_cdf(z: np.ndarray, df: np.ndarray | float | None) -> np.ndarray:
    """The distribution function of the errors."""
    return special.ndtr(z) if df is None else special.stdtr(df, z)


def log_densities(
    y: np.ndarray, location: np.ndarray, scale: np.ndarray, df: np.ndarray | None
) -> np.ndarray:
    """The log-density of `y` (row,) under each draw: (row, draw)."""
    return error_logpdf((y[:, None] - location) ** 2, scale**2, df)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """log(mean(exp(values))) along each row, in a third of the time that SciPy's logsumexp takes."""
    top = np.nan_to_num(values.max(1, keepdims=True))
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).mean(1)) + top[:, 0]


class _Laws(NamedTuple):
    """Each row's laws, moved so that their locations average zero and their scales one."""

    offset: np.ndarray  # (row, draw), as are the next two
    precision: np.ndarray  # 1 / scale
    variance: np.ndarray  # scale^2
    offset_variance: np.ndarray  # (row,), as are the rest
    reach: np.ndarray  # no offset is larger
    narrowest: np.ndarray
    widest: np.ndarray


class Quantile:
    """Solves for one quantile of each row's mixture, to about a millionth of its scale.

    At the answer every draw's standardised value lies near that draw's own quantile. A polynomial
    fitted there, once, replaces the distribution function, which costs 10 to 100 times more.
    """

    def __init__(self, prob: float, df: np.ndarray | None) -> None:
        # Work in the lower tail, where small probabilities keep their digits.
        self._sign, self._tail, self._df = (1.0 if prob <= 0.5 else -1.0), min(prob, 1 - prob), df
        centre = np.atleast_1d(special.ndtri(self._tail) if df is None else special.stdtrit(df, self._tail))
        peak = np.exp(error_logpdf(np.zeros(1), np.ones(1), df))
        hazard = np.exp(error_logpdf(centre**2, np.ones(1), df)) / self._tail
        width = 2 / (1 + hazard)
        if df is not None:
            width = np.minimum(width, 0.3 * np.sqrt(df + centre**2))  # the density has poles at that root
        nodes = chebyshev.chebpts1(_DEGREE + 1)
        excess = standard_cdf(centre + width * nodes[:, None], df) / self._tail - 1
        self._powers = polynomial.polyfit(nodes, excess, _DEGREE).astype(np.float32)
        self._centre, self._per_width = centre.astype(np.float32), (1 / width).astype(np.float32)
        self._log_peak = np.log(peak / self._tail).astype(np.float32)
        self._df32 = None if df is None else df.astype(np.float32)

    def solve(self, laws: _Laws) -> np.ndarray:
        """Halley's method from the quantile that matches the variance, kept in a bracket: (row,)."""
        offset, precision, centre = laws.offset, laws.precision, self._centre
        spread = (laws.variance @ np.broadcast_to(centre**2, offset.shape[1]).copy()) / offset.shape[1]
        answer = -np.sqrt(spread + laws.offset_variance * np.mean(centre**2))
        # The mixture's quantile lies among the draws' own.
        low, high = centre.min() * laws.widest - laws.reach, centre.max() * laws.narrowest + laws.reach
        q, rows, tolerance = answer.copy(), np.arange(len(answer)), _LAST_STEP * laws.narrowest
        for _ in range(_MAX_STEPS):
            excess, slope, bend = self._evaluate(q, offset, precision)
            low, high = np.where(excess < 0, q, low), np.where(excess < 0, high, q)
            with np.errstate(all="ignore"):
                newton = excess / slope
                step = newton / (1 - np.clip(newton * bend / (2 * slope), -0.5, 0.5))
            close = np.abs(step) <= tolerance
            q = np.where(close | ((low < q - step) & (q - step < high)), q - step, (low + high) / 2)
            answer[rows] = q
            going = ~close & (high - low > 1e-6 * np.abs(q))
            if not going.any():
                break
            rows, q, low, high, tolerance, offset, precision = (
                a[going] for a in (rows, q, low, high, tolerance, offset, precision)
            )
        return self._sign * answer

    def _evaluate(self, q: np.ndarray, offset: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, ...]:
        """Sums over the draws of F(q) / tail - 1, and of its first two derivatives."""
        z = q[:, None] - offset if self._sign > 0 else q[:, None] + offset
        z *= precision
        near = z - self._centre
        near *= self._per_width
        far = np.flatnonzero(np.abs(near) > 1)
        near.ravel()[far] = 0.0
        excess = near * self._powers[-1]
        for power in self._powers[-2:0:-1]:
            excess += power
            excess *= near
        excess += self._powers[0]
        far_df = None if self._df is None else self._df[far % z.shape[1]]
        excess.ravel()[far] = standard_cdf(z.ravel()[far].astype(float), far_df) / self._tail - 1

        density = z * z
        if self._df32 is None:
            density *= -0.5
        else:
            z *= (self._df32 + 1) / (self._df32 + density)  # now minus the derivative of the log-density
            density /= self._df32
            np.log1p(density, out=density)
            density *= -(self._df32 + 1) / 2
        density += self._log_peak
        np.exp(density, out=density)
        density *= precision
        z *= precision
        return np.einsum("ij->i", excess), np.einsum("ij->i", density), -np.vecdot(density, z)


def quantiles(solvers: list[Quantile], location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Several quantiles of each row's mixture: (row, solver)."""
    # Single precision is twice as fast, and harmless once each row's size and units are taken out.
    centre, unit = location.mean(1, keepdims=True), scale.mean(1, keepdims=True)
    offset = ((location - centre) * (1 / unit)).astype(np.float32)
    relative = (scale * (1 / unit)).astype(np.float32).clip(1e-12)
    squares = np.vecdot(offset, offset)
    extremes = np.sqrt(squares), relative.min(1), relative.max(1)
    laws = _Laws(offset, 1 / relative, relative * relative, squares / offset.shape[1], *extremes)
    return centre + unit * np.column_stack([solver.solve(laws) for solver in solvers])
