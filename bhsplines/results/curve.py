"""Draws of a fitted function."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhsplines.bases import Basis, UnitMap
from bhsplines.inputs import SideData


@dataclass(frozen=True)
class Curve:
    """Draws of one term, with all that is needed to evaluate them. Arrays lead with (chain, draw)."""

    label: str
    basis: Basis
    maps: tuple[UnitMap, ...]  # one per covariate
    axis_levels: np.ndarray  # (chain, draw, d)
    coefficients: np.ndarray  # (chain, draw, size), zero or ignored past the level
    scale: np.ndarray | None  # (chain, draw)
    caps: tuple[int, ...]  # the largest level allowed on each axis

    @property
    def level(self) -> np.ndarray:
        """The largest of the axes' levels."""
        return self.axis_levels.max(2)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Draws (chain, draw, point) at `x` (points, d) in the data's units; flat beyond the fitted range."""
        return self.on_unit_cube(
            np.column_stack([to_unit(x[:, axis]) for axis, to_unit in enumerate(self.maps)])
        )

    def on_unit_cube(self, x: np.ndarray) -> np.ndarray:
        """Draws (chain, draw, point) at `x` (points, d) in [0, 1]^d."""
        features = self.basis.features(x)
        values = np.empty((self.level.size, len(x)))
        for levels, draws, coefficients in self._by_level:
            values[draws] = coefficients @ self.basis.design(features, levels)
        return values.reshape(*self.level.shape, len(x))

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Which of the points lie beyond the fitted range."""
        return np.any([to_unit.outside(x[:, axis]) for axis, to_unit in enumerate(self.maps)], axis=0)

    @cached_property
    def _by_level(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        levels = self.axis_levels.reshape(-1, len(self.maps))
        coefficients = self.coefficients.reshape(len(levels), -1)
        codes = np.ravel_multi_index(tuple(levels.T), tuple(cap + 1 for cap in self.caps))
        groups = (np.flatnonzero(codes == code) for code in np.unique(codes))
        return [(levels[draws[0]], draws, coefficients[draws]) for draws in groups]


@dataclass(frozen=True)
class Predictor:
    """Draws of one side of a regression: linear coefficients in the data's units, plus curves."""

    linear: np.ndarray  # (chain, draw, column)
    curves: tuple[Curve, ...]

    def __call__(self, data: SideData) -> np.ndarray:
        """Draws (chain, draw, row)."""
        total = self.linear @ data.linear.T
        for curve, (x, by) in zip(self.curves, data.smooths, strict=True):
            total += curve(x) if by is None else curve(x) * by
        return total
