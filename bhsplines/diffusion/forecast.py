"""Paths under a fit's own draws, and forecasts from them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bhsplines.diffusion.dynamics import Dynamics
from bhsplines.inputs.limits import check_limit

TABLE_CELLS = 1024  # of each draw's functions
MOST_DRAWS = 1000  # the default ESS; each takes a table of 33 kB
PATHS = 8000  # of a forecast, whose 2.5% point then has a Monte Carlo error of 0.03 sd
RESOLUTION = 0.02  # the longest substep, in units of the time in which the process forgets its state
LEAST_SUBSTEPS = 8  # so that even a short step gets the skew of a changing sigma
OVERSHOOT = 0.5826  # sds of a substep by which a path passes its values (Broadie, Glasserman and Kou, 1997)
MOST_WORK = 2_000_000_000  # paths x the substeps that the fit chooses: about a minute


class Simulated(NamedTuple):
    values: np.ndarray  # (path, time)
    outside: np.ndarray  # (time,): the share of the paths that have left the fitted range by then


def simulate(
    dynamics: Dynamics,
    states: np.ndarray,
    duration: np.ndarray,
    x: np.ndarray,
    substeps: int | None,
    seed: int,
) -> Simulated:
    """A path from each of `x`, under a draw of its own. `states` are typical ones, which set the substep."""
    chosen, rng = np.random.default_rng([seed, 1]), np.random.default_rng(seed)
    dynamics = dynamics.take(chosen.permutation(dynamics.curve.level.size)[: min(len(x), MOST_DRAWS)])
    tables = _Tables.of(dynamics, len(x))
    counts = np.full(len(duration), substeps or 0)
    if substeps is None:
        counts = np.maximum(np.ceil(duration * tables.rate(states) / RESOLUTION), LEAST_SUBSTEPS)
        advice = "Look less far ahead, or use stationary() for the long run."
        check_limit(
            int((counts - LEAST_SUBSTEPS).sum()) * max(len(x), 1000),
            MOST_WORK,
            "simulated steps",
            advice,
        )
    values, outside = np.empty((len(x), len(duration) + 1)), np.empty(len(duration) + 1)
    lowest = highest = x
    for i, (length, count) in enumerate(zip([0.0, *duration], [0, *counts.astype(int)], strict=True)):
        for _ in range(count):
            drift, slope, sigma = tables.at(x)
            # The drift is taken halfway (Crank and Nicolson), which is stable however steep the pull.
            h = length / count
            x = x + (drift * h + sigma * np.sqrt(h) * rng.standard_normal(len(x))) / np.maximum(
                1 - slope * (h / 2), 0.5
            )
            x = np.abs(x) if dynamics.is_positive else x
            unseen = OVERSHOOT * np.sqrt(h) * sigma
            lowest, highest = np.minimum(lowest, x - unseen), np.maximum(highest, x + unseen)
        values[:, i], outside[i] = x, np.mean((lowest < dynamics.ends[0]) | (highest > dynamics.ends[1]))
    return Simulated(values, outside * (not dynamics.periodic))


def forecast(
    dynamics: Dynamics, states: np.ndarray, ahead: np.ndarray, start: float, probs: list[float], seed: int
) -> pd.DataFrame:
    """The `mean`, a column for each of `probs`, and `outside`, at each of the times `ahead`."""
    times, where = np.unique(np.append(0.0, ahead), return_inverse=True)
    values, outside = simulate(dynamics, states, np.diff(times), np.full(PATHS, start), None, seed)
    table = pd.DataFrame(np.quantile(values, probs, axis=0).T, columns=probs)
    return table.assign(mean=values.mean(0), outside=outside).iloc[where[1:]]


class _Tables(NamedTuple):
    """In each cell of each draw, the drift at its lower edge and its slope, and the same of sigma."""

    dynamics: Dynamics
    lines: np.ndarray  # (draw, cell, 4); the first and the last cell are the tails
    first: np.ndarray  # the flat position of each path's first cell

    @classmethod
    def of(cls, dynamics: Dynamics, paths: int) -> "_Tables":
        x = np.linspace(dynamics.ends[0], dynamics.ends[1], TABLE_CELLS + 1)
        drift, sigma = np.broadcast_arrays(dynamics.curve(x[:, None])[0], dynamics.sigma(x)[0])
        lines, width = np.zeros((len(drift), TABLE_CELLS + 2, 4)), x[1] - x[0]
        lines[:, 1:-1] = np.dstack(
            [drift[:, :-1], np.diff(drift) / width, sigma[:, :-1], np.diff(sigma) / width]
        )
        value, slope = (a[0] for a in dynamics.tails())
        lines[:, [0, -1], :3] = np.dstack([value - slope * [width, 0], slope, sigma[:, [0, -1]]])
        return cls(dynamics, lines, np.arange(paths) % len(drift) * (TABLE_CELLS + 2))

    def _cells(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell of each state, and how far above its lower edge that lies."""
        width, offset = self.dynamics.width / TABLE_CELLS, x - self.dynamics.ends[0]
        offset = offset % self.dynamics.width if self.dynamics.periodic else offset
        cell = np.floor(offset / width).clip(-1, TABLE_CELLS - self.dynamics.periodic)
        return cell.astype(np.intp) + 1, offset - cell * width

    def at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each path's drift, its slope, and sigma."""
        cell, offset = self._cells(x)
        drift, slope, sigma, of_sigma = self.lines.reshape(-1, 4).take(self.first + cell, axis=0).T
        return drift + slope * offset, slope, sigma + of_sigma * offset

    def rate(self, states: np.ndarray) -> float:
        """How fast a path's drift and sigma change, at these typical states."""
        _, slope, sigma, of_sigma = np.moveaxis(self.lines[:, self._cells(states)[0]], 2, 0)
        return float(np.mean(np.abs(slope) + of_sigma**2 + (sigma / self.dynamics.width) ** 2))
