"""What tied responses say about the noise."""

import math
from dataclasses import dataclass

import numpy as np

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import possibly, ranked, rows_beyond, search, take

HEAP_ROWS = 10  # a value that so many rows share is a point of the response's scale, and no accident


@dataclass(frozen=True, eq=False)
class Ties:
    """The responses less the lowest, their values in order, and how many rows have each."""

    y: Array
    values: Array
    counts: Array
    is_present: Array  # by row; a stack has padding

    @classmethod
    def of(cls, y: np.ndarray, unit: float = 1.0, set_aside: np.ndarray | None = None) -> "Ties":
        """With the responses in this unit, which should be about the residuals' size."""
        values, counts = np.unique(y if set_aside is None else y[~set_aside], return_counts=True)
        return cls((y - values[0]) / unit, (values - values[0]) / unit, counts, np.ones(len(y), bool))

    @classmethod
    def of_stack(cls, y: Array, unit: Array, is_present: Array) -> "Ties":
        """Here `values` has an entry for each row, and is infinite for padding."""
        xp = namespace(y)
        ordered = xp.sort(xp.where(is_present, y, np.inf), axis=1)
        counts, lowest = (y.shape[1] - sum(rows_beyond(ordered))) * xp.isfinite(ordered), ordered[:, :1]
        return cls(
            (y - lowest) / unit[:, None] * is_present, (ordered - lowest) / unit[:, None], counts, is_present
        )

    @property
    def rows(self) -> Array:
        return self.is_present.sum(-1)

    @property
    def has_heap(self) -> bool:
        """A stack is taken to have one, so that a lane's rounding does not depend on the others."""
        return self.counts.ndim > 1 or bool(self.counts.max() >= HEAP_ROWS)

    @property
    def floor(self) -> Array:
        """The smallest sigma that the responses can resolve.

        Where the mean can fit tied responses exactly, the likelihood grows without bound as sigma
        shrinks. Rounded values stand for an interval as wide as the rounding. So does a heap at one
        value, such as zero, for the room that its rows would take if spread like their neighbours.
        The answer is half the sd of a uniform law of that width.
        """
        xp, most, rows = namespace(self.y), self.counts.max(-1), self.rows
        width = 0.0 * most
        if possibly(most > 1):
            gaps = xp.diff(self.values)
            width = xp.where(most > 1, xp.where(gaps > 0, gaps, np.inf).min(-1), 0.0)
        if possibly(most > 2):
            distances = xp.abs(self.y - take(self.values, self.counts.argmax(-1))[..., None])
            room = ranked(xp.where(self.is_present, distances, np.inf), xp.minimum(2 * most, rows) - 1)
            width = xp.maximum(width, (most > 2) * xp.minimum(room, 2 * most / rows))
        return xp.clip(width / math.sqrt(48), 1e-7, 0.1)

    def squares(self, residual: Array, variance: Array) -> Array:
        """The squared residuals, less the part of their noise that a gap beside a heap explains.

        For any a and b, (y - a)(y - b) + (mean - a)(b - mean) has the expectation of the square. Where a
        and b are the responses on each side of the mean, it is never negative and varies less. For a
        binary response it is p (1 - p), so a stretch without events does not pass for one without noise.
        The mean is taken to be as far from a and b as its own `variance` allows.
        """
        xp, mean = namespace(residual), self.y - residual
        largest = xp.where(self.counts > 0, self.values, 0.0).max(-1, keepdims=True)
        second = xp.sum(self.values == 0, axis=-1, keepdims=True)
        above = xp.maximum(search(self.values, xp.minimum(mean, largest)), second)
        low, high = take(self.values, above - 1), take(self.values, above)
        nearest = xp.sqrt(xp.minimum(xp.abs(mean - low), xp.abs(mean - high)) ** 2 + variance)
        nearest = xp.minimum(nearest, (high - low) / 2)
        explained = (self.y - low) * (self.y - high) + nearest * (high - low - nearest)
        # Beyond the responses' range the mean is plainly off, and the square itself shows by how much.
        explained = xp.where((mean < low) | (mean > high), xp.maximum(explained, residual**2), explained)
        beside = xp.maximum(take(self.counts, above - 1), take(self.counts, above))
        return xp.where(beside >= HEAP_ROWS, explained, residual**2)
