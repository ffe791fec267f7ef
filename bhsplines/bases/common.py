"""One basis that holds a term's functions at every level, so that the rows are read only once.

Where the levels have few knots between them, it is the spline space on all of those, and exact. Otherwise
it is a fine grid, from which a cubic spline differs by less than it can resolve itself.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bhsplines.bases.design_matrix import Entries
from bhsplines.bases.fine_grid import CELLS_PER_INTERVAL, ORDER
from bhsplines.bases.protocol import Basis
from bhsplines.bases.splines import SplineBasis, bspline_basis, de_boor
from bhsplines.runtime.arrays import Array, namespace, row

LOW_ORDER_CELLS = 1500  # a spline below the cubic has kinks or steps, which only its own knots reproduce
POINTS_AT_ONCE = 65_536  # bounds the memory of a design
Levels = tuple[int, ...]


@dataclass(frozen=True)
class CommonBasis:
    """Coefficients on it lie along the first axis of every array."""

    basis: Basis
    levels: tuple[Levels, ...]  # that each axis can take

    @classmethod
    def of(cls, basis: Basis, axis_levels: np.ndarray) -> "CommonBasis":
        return cls(basis, tuple(tuple(np.unique(column).tolist()) for column in axis_levels.T))

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(_lift(self.basis, axis, own, own[0])) for axis, own in enumerate(self.levels))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> np.ndarray:
        """The coefficients of the function that is one everywhere."""
        return np.ones(self.size) if isinstance(self.basis, SplineBasis) else np.eye(self.size)[0]

    def design(self, x: np.ndarray) -> Entries:
        """The functions that are not zero at `x` (d, points)."""
        if not isinstance(self.basis, SplineBasis):
            values = self.basis.features(x.T).T
            return Entries(
                np.broadcast_to(np.arange(self.size, dtype=np.int32), values.shape), values, self.size
            )
        order, count = self.basis.order, x.shape[1]
        (index, values, _), *others = (
            _design(u, _knots(own, order), order) for u, own in zip(x, self.levels, strict=True)
        )
        for factor in others:
            shape = count, index.shape[1] * order
            index = (index[:, :, None] * factor.width + factor.columns[:, None]).reshape(shape)
            values = (values[:, :, None] * factor.values[:, None]).reshape(shape)
        return Entries(index, values, self.size)

    def dense(self, x: Array) -> Array:
        """Every function of one covariate at `x`, in NumPy or JAX: (..., point, function)."""
        if not isinstance(self.basis, SplineBasis):
            return self.basis.features(x.reshape(-1, 1)).T.reshape(*x.shape, self.size)
        xp, order = namespace(x), self.basis.order
        first, values = _not_zero(x, _knots(self.levels[0], order), order)
        if xp is not np:
            offset = np.arange(self.size) - first[..., None]
            return sum(xp.where(offset == i, value[..., None], 0.0) for i, value in enumerate(values))
        dense = np.zeros((*x.shape, self.size))
        np.put_along_axis(dense, first[..., None] + np.arange(order), np.stack(values, -1), -1)
        return dense

    def averages(self, x: np.ndarray, axis_levels: np.ndarray) -> np.ndarray:
        """Of each level's own padded splines over `x` (d, points), in one pass: (level, *shape)."""
        parts = (
            self.design(x[:, start : start + POINTS_AT_ONCE])
            for start in range(0, x.shape[1], POINTS_AT_ONCE)
        )
        sums = sum(np.bincount(part.columns.ravel(), part.values.ravel(), self.size) for part in parts)
        averages = np.zeros((len(axis_levels), *self.basis.shape))
        for own, levels in zip(averages, map(tuple, axis_levels.tolist()), strict=True):
            shape = [matrix.shape[1] for matrix in self._lifts(levels)]
            own[*map(slice, shape)] = self.lower(levels, np.reshape(sums, (-1, 1)) / x.shape[1]).reshape(
                shape
            )
        return averages

    def design_by_cells(self, x: np.ndarray, cell: np.ndarray) -> tuple[Entries, np.ndarray]:
        """`design` with each point at the average of its `cell`: indicators of the cells, and their rows."""
        counts = np.bincount(cell)
        averages = np.array([np.bincount(cell, u) / np.maximum(counts, 1) for u in x]).clip(0, 1)
        indicators = Entries(cell[:, None].astype(np.int32), np.ones((len(cell), 1)), len(counts))
        return indicators, self.design(averages).csr().toarray()

    def lift(self, levels: Levels, coefficients: np.ndarray) -> np.ndarray:
        """From the term's own padded coefficients at these levels, (own size, count), to (size, count)."""
        return _along_axes(self._lifts(levels), self.unpadded(levels, coefficients))

    def unpadded(self, levels: Levels, coefficients: np.ndarray) -> np.ndarray:
        """The rows of (own size, count) that these levels use."""
        sizes, count = [matrix.shape[1] for matrix in self._lifts(levels)], coefficients.shape[1]
        return coefficients.reshape(*self.basis.shape, count)[*map(slice, sizes)].reshape(
            math.prod(sizes), count
        )

    def lower(self, levels: Levels, values: np.ndarray) -> np.ndarray:
        """The transpose of `lift`, without the padding."""
        return _along_axes([matrix.T for matrix in self._lifts(levels)], values)

    def lowered(
        self, gram: np.ndarray, score: np.ndarray
    ) -> Callable[[Levels], tuple[np.ndarray, np.ndarray]]:
        """From levels to `gram` and `score` lowered. Levels with the same first axes share work."""
        d = len(self.shape)

        @functools.lru_cache(maxsize=4 * d + 64 * (d == 1))
        def partly(levels: Levels) -> tuple[np.ndarray, np.ndarray]:
            if not levels:
                return gram.reshape(self.shape * 2), score.reshape(self.shape)
            axis, (square, line) = len(levels) - 1, partly(levels[:-1])
            matrix = _lift(self.basis, axis, self.levels[axis], levels[-1])
            if d == 1:
                return matrix.T @ square @ matrix, line @ matrix
            for side in (axis, d + axis):
                square = np.moveaxis(np.tensordot(matrix, square, (0, side)), 0, side)
            return square, np.moveaxis(np.tensordot(matrix, line, (0, axis)), 0, axis)

        def flat(levels: Levels) -> tuple[np.ndarray, np.ndarray]:
            square, line = partly(levels)
            return square.reshape(line.size, line.size), line.ravel()

        return flat

    def _lifts(self, levels: Levels) -> list[np.ndarray]:
        if (found := self._known_lifts.get(levels)) is None:
            found = [_lift(self.basis, axis, self.levels[axis], level) for axis, level in enumerate(levels)]
            self._known_lifts[levels] = found
        return found

    @functools.cached_property
    def _known_lifts(self) -> dict[Levels, list[np.ndarray]]:
        return {}


def _along_axes(matrices: list[np.ndarray], columns: np.ndarray) -> np.ndarray:
    """The Kronecker product of `matrices`, times `columns`."""
    if len(matrices) == 1:
        return matrices[0] @ columns
    done, count = 1, columns.shape[1]
    for matrix in matrices:
        columns, done = matrix @ columns.reshape(done, matrix.shape[1], -1), done * len(matrix)
    return columns.reshape(done, count)


@functools.lru_cache(maxsize=64)
def _knots(levels: Levels, order: int) -> np.ndarray:
    cells = CELLS_PER_INTERVAL * max(levels) if order >= ORDER else LOW_ORDER_CELLS
    breaks = np.unique(np.concatenate([np.arange(level + 1) / level for level in levels]))
    return np.pad(breaks if len(breaks) <= cells + 1 else np.arange(cells + 1) / cells, order - 1, "edge")


def _not_zero(x: Array, knots: np.ndarray, order: int) -> tuple[Array, list[Array]]:
    """The first B-spline that is not zero at each `x`, and the values of those that are not."""
    xp = namespace(x)
    last = (xp.searchsorted(knots, x, "right") - 1).clip(order - 1, len(knots) - order - 1)
    near = {offset: row(knots, last + offset) for offset in range(2 - order, order)}
    return last - (order - 1), de_boor(x, near.__getitem__, order)


def _design(x: np.ndarray, knots: np.ndarray, order: int) -> Entries:
    first, values = _not_zero(x, knots, order)
    index = first.astype(np.int32)[:, None] + np.arange(order, dtype=np.int32)
    return Entries(index, np.column_stack(values), len(knots) - order)


@functools.lru_cache(maxsize=16)
def _interpolation(levels: Levels, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Greville's points, and the map from values there to coefficients."""
    knots = _knots(levels, order)
    windows = np.lib.stride_tricks.sliding_window_view(knots, order + 1)
    nodes = (windows[:, 1:-1] if order > 1 else windows).mean(1).clip(0, 1)
    return nodes, np.linalg.inv(_design(nodes, knots, order).csr().toarray())


@functools.lru_cache(maxsize=1024)
def _lift(basis: Basis, axis: int, levels: Levels, level: int) -> np.ndarray:
    if not isinstance(basis, SplineBasis):
        return np.eye(basis.shape[axis], level)
    nodes, inverse = _interpolation(levels, basis.order)
    matrix = inverse @ bspline_basis(nodes, level, order=basis.order, clamped=basis.clamped)
    return matrix * (np.abs(matrix) > 1e-14)  # smaller entries would make slow subnormal products
