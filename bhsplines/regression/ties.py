"""What tied responses say about the noise."""

import math
from dataclasses import dataclass

import numpy as np

HEAP_ROWS = 10  # a value that so many rows share is a point of the response's scale, and no accident


@dataclass(frozen=True, eq=False)
class Ties:
    """The responses, their distinct values in order, and how many rows have each."""

    y: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, unit: float = 1.0, set_aside: np.ndarray | None = None) -> "Ties":
        """With the responses in this unit, which should be about the residuals' size."""
        values, counts = np.unique(y if set_aside is None else y[~set_aside], return_counts=True)
        return cls((y - values[0]) / unit, (values - values[0]) / unit, counts)

    @property
    def has_heap(self) -> bool:
        return bool(self.counts.max() >= HEAP_ROWS)

    @property
    def floor(self) -> float:
        """The smallest sigma that the responses can resolve.

        Where the mean can fit tied responses exactly, the likelihood grows without bound as sigma
        shrinks. Rounded values stand for an interval as wide as the rounding. So does a heap at one
        value, such as zero, for the room that its rows would take if spread like their neighbours.
        The answer is half the sd of a uniform law of that width.
        """
        width, most = 0.0, self.counts.max()
        if most > 1:
            width = np.diff(self.values).min()
        if most > 2:
            distances = np.abs(self.y - self.values[self.counts.argmax()])
            rank = min(2 * most, len(self.y)) - 1
            width = max(width, min(np.partition(distances, rank)[rank], 2 * most / len(self.y)))
        return float(np.clip(width / math.sqrt(48), 1e-7, 0.1))

    def squares(self, residual: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The squared residuals, less the part of their noise that a gap beside a heap explains.

        For any a and b, (y - a)(y - b) + (mean - a)(b - mean) has the expectation of the square. Where a
        and b are the responses on each side of the mean, it is never negative and varies less. For a
        binary response it is p (1 - p), so a stretch without events does not pass for one without noise.
        The mean is taken to be as far from a and b as its own `variance` allows.
        """
        mean = self.y - residual
        above = np.searchsorted(self.values, mean).clip(1, len(self.values) - 1)
        low, high = self.values[above - 1], self.values[above]
        nearest = np.sqrt(np.minimum(np.abs(mean - low), np.abs(mean - high)) ** 2 + variance)
        nearest = np.minimum(nearest, (high - low) / 2)
        explained = (self.y - low) * (self.y - high) + nearest * (high - low - nearest)
        # Beyond the responses' range the mean is plainly off, and the square itself shows by how much.
        explained = np.where((mean < low) | (mean > high), np.maximum(explained, residual**2), explained)
        return np.where(
            np.maximum(self.counts[above - 1], self.counts[above]) >= HEAP_ROWS, explained, residual**2
        )
