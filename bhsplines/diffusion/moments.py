"""The mean and the variance of a step of any length, from every state at once.

Both follow from Kolmogorov's backward equation, here as a recursion over substeps: a step is a first
substep and then the rest, so the laws of total expectation and variance give its moments. The states
between two observations are thus integrated out by quadrature, at a cost that does not grow with the steps.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from bhsplines.diffusion.grid import StateGrid, look_up
from bhsplines.diffusion.inputs import Steps
from bhsplines.priors.laws import normal_nodes
from bhsplines.runtime.arrays import Array, namespace, pytree, static

POINTS = 192  # of the recursion
MARGIN, MARGIN_CELLS = 0.3, 80  # of the range visited, on each side, where a path can be between observations
PLACES = 4097  # evenly spaced states, between which a position on the line is interpolated
MOST_SUBSTEPS = 1024  # in the longest step
# The moments are kept after these numbers of substeps. In between, a straight line is off by under 0.3%
# until the process has mostly forgotten its start.
LADDER = np.unique(np.round(1.25 ** np.arange(-10, 32))).astype(int)
NODES, WEIGHTS = normal_nodes(5)


def straight_line_factors(growth: Array) -> tuple[Array, Array]:
    """By which a drift whose slope times h is `growth` changes a step's mean from b h, and its variance."""
    xp = namespace(growth)
    growth = xp.minimum(growth, 30.0)
    is_small = xp.abs(growth) < 1e-4
    safe = xp.where(is_small, 1.0, growth)
    factor = xp.where(is_small, 1 + growth / 2 + growth**2 / 6, (xp.exp(safe) - 1) / safe)
    return factor, factor * (1 + growth * factor / 2)


@pytree
class Line:
    """The grid's cells, and a margin of them on each side. A position runs evenly over them from 0 to 1."""

    x: Array  # from the first of the grid's own
    positions: Array  # of `PLACES` states from the first cell to the last
    mirrored: Array  # for each cell, the state within the grid that it is a copy of
    period: Array
    periodic: bool = static()

    @classmethod
    def of(cls, grid: StateGrid) -> "Line":
        (first, last), period = grid.middles[[0, -1]], np.ptp(grid.edges)
        out = period * MARGIN * np.arange(1, MARGIN_CELLS + 1) / MARGIN_CELLS
        x = np.concatenate([first - out[::-1], grid.middles, last + out])
        mirrored = first + (x - first) % period if grid.periodic else 2 * x.clip(first, last) - x
        positions = np.interp(np.linspace(x[0], x[-1], PLACES), x, np.linspace(0, 1, len(x)))
        return cls(x - first, positions, mirrored - first, period, grid.periodic)

    def position(self, x: Array) -> Array:
        x = x % self.period if self.periodic else x
        return look_up(self.positions, ((x - self.x[0]) / (self.x[-1] - self.x[0])).clip(0, 1))

    def extended(self, drift: Array, sigma: Array) -> tuple[Array, Array]:
        """From the grid's cells to the line's. Sigma keeps its edge values.

        The drift is mirrored about its straight trend. Were its edge value held, one ill-determined number
        would govern a whole half-line.
        """
        xp, inner = namespace(drift, sigma), self.x[MARGIN_CELLS:-MARGIN_CELLS]
        drift, sigma = (
            xp.pad(one, MARGIN_CELLS, "wrap" if self.periodic else "edge") for one in (drift, sigma)
        )
        copies = self.position(self.mirrored)
        if self.periodic:
            return look_up(drift, copies), look_up(sigma, copies)
        centred = inner - inner.mean()
        trend = drift[MARGIN_CELLS:-MARGIN_CELLS] @ centred / (centred @ centred)
        return look_up(drift, copies) + trend * (self.x - self.mirrored), sigma

    def substep(self, drift: Array, sigma: Array, x: Array, h: Array) -> Array:
        """The changes (node, *x.shape) over a time `h` from `x`, at the nodes of a quadrature.

        They have the mean and variance under the straight line through the drift at x +- sigma sqrt(h / 2),
        and the skew of Milstein's term. That is exact for an Ornstein-Uhlenbeck process, of second order in h
        for others, stable however steep the pull, and needs no derivatives.
        """
        xp, here = namespace(drift, sigma, x), self.position(x)
        reach = look_up(sigma, here) * xp.sqrt(h / 2)
        below, above = (look_up(drift, self.position(x + side * reach)) for side in (-1, 1))
        of_mean, of_variance = straight_line_factors((above - below) * h / (2 * reach))
        mean = (above + below) / 2 * h * of_mean
        narrower, wider = (look_up(sigma, self.position(x + mean / 2 + side * reach)) for side in (-1, 1))
        skew = (wider - narrower) / (2 * reach) * xp.sqrt(h) / 2
        nodes = NODES.reshape(-1, *[1] * x.ndim)
        noise = (nodes + skew[None] * (nodes**2 - 1)) / xp.sqrt(1 + 2 * skew**2)[None]
        return mean[None] + xp.sqrt((narrower**2 + wider**2) / 2 * h * of_variance)[None] * noise


@pytree
class Transitions:
    """From b and sigma in the grid's cells to the moments of steps that start there, at a few lengths."""

    line: Line
    substep: Array
    counts: Array  # of substeps, at each length
    is_euler: bool = static()  # then the moments are the functions themselves, and it is never called

    def __call__(self, drift: Array, log_sigma: Array) -> Array:
        """The mean per unit of time, and the log of the sd per root of it: (2, length, cell)."""
        xp, line = namespace(drift, log_sigma), self.line
        x, cells = (
            look_up(line.x, np.linspace(0, 1, POINTS)),
            np.linspace(0, 1, len(line.x))[MARGIN_CELLS:-MARGIN_CELLS],
        )
        change = line.substep(*line.extended(drift, xp.exp(log_sigma)), x, self.substep)
        arrival, at_once = line.position(x[None] + change), xp.stack([drift, log_sigma])

        def one_more(_: Array, rest: tuple) -> tuple:
            whole = change + look_up(rest[0], arrival)
            mean = WEIGHTS @ whole
            return mean, WEIGHTS @ (look_up(rest[1], arrival) + (whole - mean[None]) ** 2)

        def at_next_length(moments: tuple, counts: Array) -> tuple[tuple, Array]:
            moments = jax.lax.fori_loop(counts[0], counts[1], one_more, moments)
            mean, variance = (look_up(one, cells) / (counts[1].clip(1) * self.substep) for one in moments)
            return moments, xp.where(counts[1] > 0, xp.stack([mean, xp.log(variance) / 2]), at_once)

        ends = xp.stack([xp.pad(self.counts[:-1], (1, 0)), self.counts], axis=1)
        return jax.lax.scan(at_next_length, (0 * change[0], 0 * change[0]), ends)[1].swapaxes(0, 1)


class Placed(NamedTuple):
    """Observed steps among the lengths and cells of some `Transitions`."""

    transitions: Transitions
    matrix: sparse.csr_array  # (step, length x cell): interpolates a table at each step

    @classmethod
    def of(cls, steps: Steps, grid: StateGrid, substeps: int) -> "Placed":
        cells, count = len(grid.middles), len(steps.start)
        position = grid.locate(steps.start) * cells - 0.5
        position = position if grid.periodic else position.clip(0, cells - 1)
        below = np.floor(position)
        columns = np.column_stack([below, below + 1]).astype(np.int32) % cells
        weights = np.column_stack([1 - (position - below), position - below])
        substep, counts = 0.0, np.zeros(1, int)
        if substeps > 1:
            substep, counts, rung, share = _lengths(steps.duration, substeps)
            columns = (cells * rung[:, :, None] + columns[:, None]).reshape(count, 4)
            weights = (share[:, :, None] * weights[:, None]).reshape(count, 4)
        starts = np.arange(count + 1) * columns.shape[1]
        matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts), (count, len(counts) * cells))
        return cls(Transitions(Line.of(grid), substep, counts, substeps == 1), matrix)


def substep_length(duration: np.ndarray, substeps: int) -> float:
    """That which cuts a typical step into `substeps`, and the longest into a whole number."""
    ordered = np.sort(duration)
    # Steps count by their length, since a few long ones can hold most of what is known of the drift.
    typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    return float(ordered[-1]) / min(round(substeps * ordered[-1] / typical), MOST_SUBSTEPS)


def _lengths(duration: np.ndarray, substeps: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The substep and the counts of it that are needed; each step's two nearest, and their shares."""
    substep = substep_length(duration, substeps)
    position = (duration / substep).round(3)  # so that steps which differ by rounding share one length
    ladder = np.append(LADDER[position.max() > LADDER], round(position.max()))
    above = np.searchsorted(ladder, position).clip(1, len(ladder) - 1)
    share = (position - ladder[above - 1]) / (ladder[above] - ladder[above - 1])
    used, rung = np.unique(ladder[np.column_stack([above - (share < 1), above])], return_inverse=True)
    padded = np.pad(used, (0, 2 ** math.ceil(math.log2(len(used))) - len(used)), "edge")  # few shapes compile
    return substep, padded, rung.reshape(-1, 2), np.column_stack([1 - share, share])
