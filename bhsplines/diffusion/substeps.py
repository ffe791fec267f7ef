"""How many substeps make the bias of discretisation small. It takes no sampling and no compilation."""

from typing import NamedTuple

import numpy as np

from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.moments import WEIGHTS, Line, substep_length
from bhsplines.diffusion.problem import DriftProblem
from bhsplines.priors.laws import normal_nodes
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.results.curve import Curve
from bhsplines.runtime.arrays import spaced
from bhsplines.series.conjugate import ConjugateSeries

TOLERANCE = 0.35  # on the root mean square of the bias, in posterior standard deviations
NEGLIGIBLE = 0.015  # a bias under this share of the function passes, however narrow the posterior
FEWEST_SUBSTEPS = 4  # above one; they cost little, and with fewer the quadrature misses rough drifts
DRAWS = 200  # they give a posterior sd to 5%
_NODES, _WEIGHTS = normal_nodes(9)


class Guess(NamedTuple):
    """Draws (draw, cell) at the middles of the grid's cells; a known sigma has one."""

    drift: np.ndarray
    log_sigma: np.ndarray

    @classmethod
    def of_fit(cls, problem: DriftProblem, curve: Curve, sigma: KnownDiffusion | LearntDiffusion) -> "Guess":
        some, x = spaced(curve.level.size, DRAWS), problem.grid.middles
        return cls(curve.take(some)(x[:, None])[0], np.log(sigma.take(some)(x)[0]))

    @classmethod
    def of_known(cls, problem: DriftProblem, smooth: SmoothTerm, posterior: ConjugateSeries) -> "Guess":
        assert problem.known is not None
        x, draw = problem.grid.middles, posterior.draw(np.random.default_rng(0), (DRAWS,))
        drift = draw.coefficients @ posterior.term.basis.features(smooth.maps[0](x)[:, None])
        return cls(drift, np.log(problem.known(x)[0]))


def relative_bias(problem: DriftProblem, estimate: Guess, substeps: int) -> float:
    """The larger of the drift's and sigma's bias, in posterior sds, over typical states and steps."""
    grid, sample = problem.grid, problem.sample
    x = np.quantile(sample.start, (np.arange(40) + 0.5) / 40)[:, None]
    # Steps count by their length, since a few long ones can hold most of what is known of the drift.
    lengths = np.sort(sample.duration)
    typical = lengths[np.searchsorted(lengths.cumsum(), lengths.sum() * (np.arange(16) + 0.5) / 16)]
    h = typical[None] if substeps == 1 else np.minimum(typical[None], substep_length(lengths, substeps))
    drift, sigma = estimate.drift.mean(0), np.exp(estimate.log_sigma.mean(0))
    of_drift, of_sigma = (_euler_bias if substeps == 1 else _substep_bias)(problem, drift, sigma, x, h)

    def ratio(bias: np.ndarray, draws: np.ndarray, size: float) -> float:
        if len(draws) == 1 or _rms(bias) < NEGLIGIBLE * size / substeps**2:
            return 0.0
        return _rms(bias / grid.interpolate(draws.std(0), x[:, 0]))

    return max(
        ratio(of_drift.mean(1), estimate.drift, _rms(grid.interpolate(drift, x))),
        ratio((of_sigma * lengths.mean() / typical).mean(1), estimate.log_sigma, 1.0),  # each step alike
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _euler_bias(
    problem: DriftProblem, drift: np.ndarray, sigma: np.ndarray, x: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """To first order, an Euler fit finds b and sigma^2 halfway along a step, and b's slope adds to sigma."""
    at = problem.grid.interpolate
    spread = at(sigma, x) * np.sqrt(h)
    later = (x + at(drift, x) * h)[..., None] + spread[..., None] * _NODES
    slope = at(drift, later) @ (_WEIGHTS * _NODES) / spread
    growth = at(sigma, later) ** 2 @ _WEIGHTS / at(sigma, x) ** 2 - 1
    return (at(drift, later) @ _WEIGHTS - at(drift, x)) / 2, slope * h / 2 + growth / 4


def _substep_bias(
    problem: DriftProblem, drift: np.ndarray, sigma: np.ndarray, x: np.ndarray, h: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compare one substep with two of half the length, which have a quarter of its error (Richardson)."""
    line = Line.of(problem.grid)
    functions, x = line.extended(drift, sigma), x - problem.grid.middles[0] + 0 * h

    def moments(changes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.tensordot(weights, changes, weights.ndim)
        return mean, np.tensordot(weights, (changes - mean) ** 2, weights.ndim)

    mean, variance = moments(line.substep(*functions, x, h), WEIGHTS)
    first = line.substep(*functions, x, h / 2)
    fine, fine_variance = moments(
        first + line.substep(*functions, x + first, h / 2), np.outer(WEIGHTS, WEIGHTS)
    )
    return 4 / 3 * (fine - mean) / h, 4 / 3 * np.log(fine_variance / variance) / 2


def choose_substeps(problem: DriftProblem, estimate: Guess, most: int) -> int:
    """The first of 1, 4, 8, 16, ... whose bias is small, or else the last that is at most `most`."""
    substeps = 1
    while (more := max(2 * substeps, FEWEST_SUBSTEPS)) <= most and not relative_bias(
        problem, estimate, substeps
    ) <= TOLERANCE:
        substeps = more
    return substeps
