"""The map from a covariate's own units onto [0, 1]."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class UnitMap:
    """An increasing map of [lower, upper] onto [0, 1]; values beyond go to the nearer end.

    It is linear between the `fences`. Past them it bends smoothly over the distance `bend`, so that
    a long tail or one far outlier does not take all the knots. A periodic map wraps instead.
    """

    lower: float
    upper: float
    fences: tuple[float, float] | None = None
    bend: float = 1.0
    periodic: bool = False

    @classmethod
    def learn(cls, x: np.ndarray) -> "UnitMap":
        """The map for the range of `x`, linear within Tukey's fences."""
        ordered = np.sort(x)
        first, third = _quartiles(ordered)
        if first == third:  # most rows share one value
            first, third = _quartiles(np.unique(ordered))
        spread = third - first
        fences = (first - 1.5 * spread, third + 1.5 * spread)
        lower, upper = float(ordered[0]), float(ordered[-1])
        return (
            cls(lower, upper)
            if fences[0] <= lower and upper <= fences[1]
            else cls(lower, upper, fences, spread)
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.periodic:
            return (x - self.lower) / (self.upper - self.lower) % 1.0
        start, end = self._bent(np.array([self.lower, self.upper]))
        return np.clip((self._bent(x) - start) / (end - start), 0.0, 1.0)

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Which values lie beyond the mapped range."""
        return ((x < self.lower) | (x > self.upper)) & (not self.periodic)

    def _bent(self, x: np.ndarray) -> np.ndarray:
        if self.fences is None:
            return x
        inner = np.clip(x, *self.fences)
        return inner + self.bend * np.arcsinh(np.arcsinh((x - inner) / self.bend))


def _quartiles(ordered: np.ndarray) -> tuple[float, float]:
    skip = len(ordered) // 4
    return float(ordered[skip]), float(ordered[-1 - skip])
