"""The law of a new response: an equal mixture, over the draws, of the errors' law, moved and scaled.

Locations and scales are (row, draw), and the law's parameters (draw,).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.special import ndtri

from bhsplines.likelihoods.laws import ErrorLaw
from bhsplines.likelihoods.shaped_law import ShapedLaw
from bhsplines.priors.laws import LOG_2PI

_DEGREE = 8  # of the polynomial that stands in for the distribution function near a quantile
_LAST_STEP = 5e-3  # in scales; Halley's method leaves an error of about its cube
_MAX_STEPS = 80  # enough for bisection alone to exhaust double precision
_MAX_HALVINGS = 8  # of the polynomial's interval
_LATTICE = 89, 55  # Fibonacci numbers: so many points, a step of the second apart, fill a square most evenly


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

    def __init__(self, prob: float, law: ErrorLaw) -> None:
        self.prob = prob
        # Work in the lower tail, of the mirrored law if need be, where small probabilities keep their digits.
        self._sign, self._tail, self._law = (1.0 if prob <= 0.5 else -1.0), min(prob, 1 - prob), law
        centre = self._sign * np.atleast_1d(law.quantile(prob))
        width = 2 / (1 + np.exp(law.logpdf(self._sign * centre)) / self._tail)
        nodes, between = chebyshev.chebpts1(_DEGREE + 1), chebyshev.chebpts2(_DEGREE + 2)
        for _ in range(_MAX_HALVINGS):
            powers = polynomial.polyfit(nodes, self._excess(law, centre + width * nodes[:, None]), _DEGREE)
            error = polynomial.polyval(between, powers).T - self._excess(
                law, centre + width * between[:, None]
            )
            fitted, width = width, np.where(np.abs(error).max(0) > law.cdf_tolerance, width / 2, width)
            if np.array_equal(fitted, width):
                break
        self._powers, self._law32 = powers.astype(np.float32), law.map(np.float32)
        self._centre, self._per_width = centre.astype(np.float32), (1 / fitted).astype(np.float32)

    def _excess(self, law: ErrorLaw, z: np.ndarray) -> np.ndarray:
        return (law.cdf(z) if self._sign > 0 else law.sf(-z)) / self._tail - 1

    def solve(self, laws: _Laws) -> np.ndarray:
        """Halley's method from the quantile that matches the variance, kept in a bracket: (row,)."""
        offset, precision, centre = laws.offset, laws.precision, self._centre
        spread = (laws.variance @ np.broadcast_to(centre**2, offset.shape[1]).copy()) / offset.shape[1]
        answer = np.copysign(np.sqrt(spread + laws.offset_variance * np.mean(centre**2)), centre.mean())
        # The mixture's quantile lies among the draws' own.
        ends = np.outer([centre.min(), centre.max()], [laws.narrowest, laws.widest]).reshape(4, -1)
        low, high = ends.min(0) - laws.reach, ends.max(0) + laws.reach
        answer = answer.clip(low, high)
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
        far_law = self._law.map(lambda values: values[far % z.shape[1]])
        excess.ravel()[far] = self._excess(far_law, z.ravel()[far].astype(float))

        z *= self._sign
        density = np.exp(self._law32.logpdf(z) - math.log(self._tail))
        density *= precision
        bend = self._sign * np.vecdot(density, self._law32.logpdf_slope(z) * precision)
        return np.einsum("ij->i", excess), np.einsum("ij->i", density), bend


def quantiles(solvers: list[Quantile], law: ErrorLaw, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Several quantiles of each row's mixture: (row, solver)."""
    if isinstance(law, ShapedLaw):
        return _shaped_quantiles(np.array([solver.prob for solver in solvers]), law, location, scale)
    # Single precision is twice as fast, and harmless once each row's size and units are taken out.
    centre, unit = location.mean(1, keepdims=True), scale.mean(1, keepdims=True)
    offset = ((location - centre) * (1 / unit)).astype(np.float32)
    relative = (scale * (1 / unit)).astype(np.float32).clip(1e-12)
    squares = np.vecdot(offset, offset)
    extremes = np.sqrt(squares), relative.min(1), relative.max(1)
    laws = _Laws(offset, 1 / relative, relative * relative, squares / offset.shape[1], *extremes)
    return centre + unit * np.column_stack([solver.solve(laws) for solver in solvers])


def _shaped_quantiles(
    probs: np.ndarray, law: ShapedLaw, location: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Where each row has its own law, no polynomial serves them all. A few points stand for the draws."""
    if location.shape[1] > (count := _LATTICE[0]):
        nodes = ndtri((np.arange(count) + 0.5) / count)
        nodes, logs = nodes / nodes.std(), np.log(scale)
        location = location.mean(1, keepdims=True) + np.outer(location.std(1), nodes)
        other = nodes[(np.arange(count) - count // 2) * _LATTICE[1] % count - count // 2 - 1]
        scale = np.exp(logs.mean(1, keepdims=True) + np.outer(logs.std(1), other))
    target, own = ndtri(probs)[:, None], location + scale * law.quantile(probs[:, None, None])
    low, high, q = own.min(2), own.max(2), own.mean(2)
    for _ in range(_MAX_STEPS):  # Newton's method on normal scores, kept in a bracket
        z = (q[..., None] - location) / scale
        with np.errstate(all="ignore"):
            score = ndtri(law.cdf(z).mean(2))
            step = (
                (target - score) * np.exp(-(score**2 + LOG_2PI) / 2) / (np.exp(law.logpdf(z)) / scale).mean(2)
            )
        low, high = np.where(score < target, q, low), np.where(score < target, high, q)
        is_near = np.abs(target - score) < 1e-6
        if is_near.all():
            break
        q = np.where(is_near, q, np.where((low < q + step) & (q + step < high), q + step, (low + high) / 2))
    return q.T
