"""The stationary law and the times of first passage, from each draw's scale and speed densities.

With Phi' = 2 b / sigma^2, those are exp(-Phi) and exp(Phi) / sigma^2 (Karlin and Taylor, 1981). Every
integral is by the trapezoid rule, in logarithms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bhsplines.diffusion.dynamics import REACH, Dynamics
from bhsplines.runtime.threads import cores, in_threads, one_blas_thread

CELLS = 512  # over the fitted range, and half as many over each tail
TAIL = 7 * REACH  # widths of the range: past seven sds of an excursion nothing is left
DRAWS_AT_ONCE = 256  # their arrays then stay within a few MB


class _Densities(NamedTuple):
    """Logarithms (draw, point) along increasing `x`."""

    x: np.ndarray
    scale: np.ndarray
    speed: np.ndarray

    @classmethod
    def of(cls, dynamics: Dynamics, x: np.ndarray) -> "_Densities":
        middles = (x[1:] + x[:-1]) / 2  # the drift can jump at an end of the range, which is among the points
        steps = 2 * dynamics.drift(middles)[0] / dynamics.diffusion(middles)[0] ** 2 * np.diff(x)
        phi = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
        return cls(x, -phi, phi - 2 * np.log(dynamics.diffusion(x)[0]))

    def below(self, logs: np.ndarray) -> np.ndarray:
        """The log of the integral of exp(logs) up to each point."""
        return np.pad(
            np.logaddexp.accumulate(self._cells(logs), 1), ((0, 0), (1, 0)), constant_values=-np.inf
        )

    def above(self, logs: np.ndarray) -> np.ndarray:
        totals = np.logaddexp.accumulate(self._cells(logs)[:, ::-1], 1)[:, ::-1]
        return np.pad(totals, ((0, 0), (0, 1)), constant_values=-np.inf)

    def _cells(self, logs: np.ndarray) -> np.ndarray:
        return np.logaddexp(logs[:, 1:], logs[:, :-1]) + np.log(np.diff(self.x) / 2)


def stationary(dynamics: Dynamics, x: np.ndarray) -> np.ndarray:
    """Draws (chain, draw, point) of the density at `x`; for a periodic drift, of x within its period."""
    if dynamics.periodic:
        x = x % dynamics.width
    is_possible = (x >= 0) | (not dynamics.is_positive)
    points = np.union1d(_line(dynamics), x[is_possible])
    at = np.searchsorted(points, x)

    def density(some: Dynamics) -> np.ndarray:
        own = _Densities.of(some, points)
        logs = own.speed
        if dynamics.periodic:  # a steady flow round the circle adds the scale's integral over the next turn
            logs = logs + np.logaddexp(own.above(own.scale), own.below(own.scale) + own.scale[:, -1:])
        return np.exp(logs[:, at] - own.below(logs)[:, -1:]) * is_possible

    return _by_parts(dynamics, density)


def first_passage(dynamics: Dynamics, start: float, level: float) -> np.ndarray:
    """Draws (chain, draw) of the mean time; for a periodic drift, to the level in either direction."""
    if dynamics.periodic:
        start = level + (start - level) % dynamics.width
        points = np.union1d(np.linspace(level, level + dynamics.width, CELLS + 1), [start])
    else:
        # The process cannot pass the level, and on the other side it is followed beyond its start too.
        behind = start + np.sign(start - level) * dynamics.width * TAIL * np.linspace(0, 1, CELLS // 2) ** 3
        points = np.unique(np.concatenate([_line(dynamics), behind, np.linspace(start, level, CELLS)]))
        points = points[
            ((points - level) * (start - level) >= 0) & ((points >= 0) | (not dynamics.is_positive))
        ]
    at = int(np.searchsorted(points, start))

    def time(some: Dynamics) -> np.ndarray:
        own = _Densities.of(some, points)
        if dynamics.periodic:
            left, right = own.below(own.scale), own.above(own.scale)
            down, up = own.below(left + own.speed)[:, at], own.above(right + own.speed)[:, at]
            logs = np.logaddexp(right[:, at] + down, left[:, at] + up) - left[:, -1]
        elif level > start:
            logs = own.above(own.scale + own.below(own.speed))[:, at]
        else:
            logs = own.below(own.scale + own.above(own.speed))[:, at]
        with np.errstate(over="ignore"):
            return 2 * np.exp(logs)

    return np.zeros(dynamics.curve.level.shape) if start == level else _by_parts(dynamics, time)


def _line(dynamics: Dynamics) -> np.ndarray:
    """Points over all that a path can reach, finest near the ends, to which a strong pull confines it."""
    (lower, upper), out = dynamics.ends, dynamics.width * TAIL * np.linspace(0, 1, CELLS // 4) ** 3
    inside = np.linspace(lower, upper, CELLS + 1)
    if dynamics.periodic:
        return inside
    points = np.concatenate([lower - out, inside, upper + out])
    return np.unique(points.clip(0) if dynamics.is_positive else points)


def _by_parts(dynamics: Dynamics, function: Callable[[Dynamics], np.ndarray]) -> np.ndarray:
    chains, draws = dynamics.curve.level.shape
    parts = np.array_split(np.arange(chains * draws), 1 + chains * draws // DRAWS_AT_ONCE)
    with one_blas_thread():
        values = np.concatenate(in_threads(lambda part: function(dynamics.take(part)), parts, cores()))
    return values.reshape(chains, draws, *values.shape[1:])
