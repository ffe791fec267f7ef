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

from bhsplines.diffusion.inputs import Steps
from bhsplines.diffusion.lamperti import Lamperti, StateGrid, look_up
from bhsplines.runtime.arrays import Array, namespace, pytree, static

POINTS = 192  # of the recursion, even in Lamperti's coordinate
MARGIN = 0.25  # of the range visited, on each side, where a path can be between two observations
MOST_SUBSTEPS = 1024  # in the longest step
# The moments are kept after these numbers of substeps. In between, a straight line is off by under 0.3%
# until the process has mostly forgotten its start.
LADDER = np.unique(np.round(1.25 ** np.arange(-10, 32))).astype(int)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_WEIGHTS /= _WEIGHTS.sum()


@pytree
class Transitions:
    """From b and sigma in the grid's cells to the moments of steps that start there, at a few lengths."""

    widths: Array  # of the cells
    substep: Array
    counts: Array  # of substeps, at each length
    periodic: bool = static()
    is_euler: bool = static()  # then the moments are the functions themselves, and it is never called

    def __call__(self, drift: Array, log_sigma: Array) -> Array:
        """The mean per unit of time, and the log of the sd per root of it: (2, length, cell)."""
        xp = namespace(drift, log_sigma)
        at_once, sigma = xp.stack([drift, log_sigma]), xp.exp(log_sigma)
        tables = Lamperti.of(self.widths, drift, sigma, self.periodic)
        length, middles = tables.at_edges[-1], (tables.at_edges[1:] + tables.at_edges[:-1]) / 2
        margin = 0.0 if self.periodic else MARGIN
        y = length * np.linspace(-margin, 1 + margin, POINTS)[None]

        def share(y: Array, margin: float = margin) -> Array:
            share = (y / length + margin) / (1 + 2 * margin)
            return share - xp.floor(share) if self.periodic else share.clip(0, 1)

        mean, variance = tables.transition(y, self.substep)
        move, of_y = (
            mean + xp.sqrt(variance) * _NODES[:, None],
            xp.interp(length * np.linspace(0, 1, len(sigma) + 1), middles, sigma),
        )
        # dx = sigma dY, by Simpson's rule.
        first, half, last = (look_up(of_y, share(y + part * move, 0.0)) for part in (0, 0.5, 1))
        change, arrival, of_cells = move * (first + 4 * half + last) / 6, share(y + move), share(middles)

        def one_more(_: Array, rest: tuple) -> tuple:
            whole = change + look_up(rest[0], arrival)
            mean = _WEIGHTS @ whole
            return mean, _WEIGHTS @ (look_up(rest[1], arrival) + (whole - mean[None]) ** 2)

        def at_next_length(moments: tuple, counts: Array) -> tuple[tuple, Array]:
            moments = jax.lax.fori_loop(counts[0], counts[1], one_more, moments)
            mean, variance = (look_up(one, of_cells) / (counts[1].clip(1) * self.substep) for one in moments)
            return moments, xp.where(counts[1] > 0, xp.stack([mean, xp.log(variance) / 2]), at_once)

        ends = xp.stack([xp.pad(self.counts[:-1], (1, 0)), self.counts], axis=1)
        return jax.lax.scan(at_next_length, (0 * y[0], 0 * y[0]), ends)[1].swapaxes(0, 1)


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
        return cls(Transitions(np.diff(grid.edges), substep, counts, grid.periodic, substeps == 1), matrix)


def substep_length(duration: np.ndarray, substeps: int) -> float:
    """That which cuts a typical step into `substeps`, and the longest into a whole number."""
    ordered = np.sort(duration)
    # Steps count by their length, since a few long ones can hold most of what is known of the drift.
    typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
    return float(ordered[-1]) / min(round(substeps * ordered[-1] / typical), MOST_SUBSTEPS)


def _lengths(duration: np.ndarray, substeps: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The substep and the counts of it that are needed; each step's two nearest of those, and their shares."""
    substep = substep_length(duration, substeps)
    position = (duration / substep).round(3)  # so that steps which differ by rounding share one length
    ladder = np.append(LADDER[position.max() > LADDER], round(position.max()))
    above = np.searchsorted(ladder, position).clip(1, len(ladder) - 1)
    share = (position - ladder[above - 1]) / (ladder[above] - ladder[above - 1])
    used, rung = np.unique(ladder[np.column_stack([above - (share < 1), above])], return_inverse=True)
    padded = np.pad(used, (0, 2 ** math.ceil(math.log2(len(used))) - len(used)), "edge")  # few shapes compile
    return substep, padded, rung.reshape(-1, 2), np.column_stack([1 - share, share])
