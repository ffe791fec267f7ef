"""Draws of a fitted function."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from bhsplines.bases import Basis, SplineBasis, UnitMap, bspline_basis
from bhsplines.bases.common import CommonBasis
from bhsplines.bases.design_matrix import Entries
from bhsplines.bases.splines import local_basis
from bhsplines.inputs import SideData
from bhsplines.results.group_effects import GroupEffects

_GRID_POINTS = (8193, 129, 33)  # per axis, by dimension, between which an average is interpolated
_GRID_CHUNK = 4096  # points at a time, which bounds the memory of their designs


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
        return self.on_unit_cube(self.to_unit_cube(x))

    def to_unit_cube(self, x: np.ndarray) -> np.ndarray:
        """Map `x` (points, d) from the data's units into [0, 1]^d."""
        return np.column_stack([to_unit(x[:, axis]) for axis, to_unit in enumerate(self.maps)])

    def on_unit_cube(self, x: np.ndarray) -> np.ndarray:
        """Draws (chain, draw, point) at `x` (points, d) in [0, 1]^d."""
        values = np.empty((self.level.size, len(x)))
        for draws, coefficients, design in self._designs(x):
            values[draws] = coefficients @ design
        return values.reshape(*self.level.shape, len(x))

    def by_point(self, x: np.ndarray) -> Callable[[slice], np.ndarray]:
        """A function from a slice of the points `x` to a new array of their draws, (point, chain x draw)."""
        grouped, start = np.empty((len(x), self.level.size)), 0
        for draws, coefficients, design in self._designs(self.to_unit_cube(x)):
            np.matmul(design.T, coefficients.T, out=grouped[:, start : start + len(draws)])
            start += len(draws)
        order = np.argsort(np.concatenate([draws for _, draws, _ in self._by_level]))
        return lambda points: grouped[points].take(order, axis=1, mode="wrap")  # "wrap" skips the checks

    def average(self, x: np.ndarray) -> np.ndarray:
        """The posterior mean (point,) at `x`. For very many points it is interpolated on a fine grid."""
        x, d = self.to_unit_cube(x), len(self.maps)
        side = _GRID_POINTS[d - 1]
        if len(x) <= side**d:
            points, inverse = np.unique(x, return_inverse=True) if d == 1 else (x, slice(None))
            return self._average(points.reshape(-1, d))[inverse].ravel()
        from scipy.ndimage import map_coordinates

        grid = np.indices((side,) * d).reshape(d, -1).T / (side - 1)
        return map_coordinates(
            self._average(grid).reshape((side,) * d), x.T * (side - 1), order=1, mode="nearest"
        )

    def typical_design(self, x: np.ndarray, centred_on: np.ndarray | None) -> tuple[Entries, np.ndarray]:
        """The basis at `x`, for the level of the median size, less its average over some rows.

        It is the product of the two results.
        """
        levels = self.axis_levels.reshape(-1, len(self.maps))
        own = levels[np.argsort(levels.prod(1), kind="stable")[len(levels) // 2]]
        common = CommonBasis.of(self.basis, own[None])
        lift = common.lift(tuple(own.tolist()), np.eye(self.coefficients.shape[2]))
        entries, lift = common.design(self.to_unit_cube(x).T), lift[:, lift.any(0)]
        if centred_on is not None:
            lift = lift - np.outer(
                common.constant, 1.0 * centred_on @ entries.csr() @ lift / centred_on.sum()
            )
        return entries, lift

    def on_one_basis(self) -> tuple[CommonBasis, np.ndarray]:
        """A basis for all the levels visited, and the draws (chain x draw, function) on it."""
        common = CommonBasis.of(self.basis, np.array([levels for levels, _, _ in self._by_level]))
        lifted = np.empty((self.level.size, common.size))
        for levels, draws, coefficients in self._by_level:
            lifted[draws] = common.lift(tuple(levels.tolist()), coefficients.T).T
        return common, lifted

    def take(self, draws: np.ndarray) -> "Curve":
        """Some of the draws, counted with the chains end to end, as one chain."""
        scale = None if self.scale is None else take_draws(self.scale, draws)
        levels, coefficients = take_draws(self.axis_levels, draws), take_draws(self.coefficients, draws)
        return dataclasses.replace(self, axis_levels=levels, coefficients=coefficients, scale=scale)

    def _average(self, x: np.ndarray) -> np.ndarray:
        basis, total = self.basis, np.zeros(len(x))
        if not isinstance(basis, SplineBasis) or len(self.maps) > 1:
            for start in range(0, len(x), _GRID_CHUNK):
                for _, coefficients, design in self._designs(x[start : start + _GRID_CHUNK]):
                    total[start : start + _GRID_CHUNK] += coefficients.sum(0) @ design
            return total / self.level.size
        # All the levels at once, since most have few draws.
        levels = np.array([levels for levels, _, _ in self._by_level])
        sums = np.array([coefficients.sum(0) for _, _, coefficients in self._by_level])
        offsets, step = sums.shape[1] * np.arange(len(sums))[:, None], 4 * _GRID_CHUNK // len(sums)
        for start in range(0, len(x), step):
            first, values = local_basis(x[start : start + step].T, levels, basis.order, basis.clamped)
            for i, value in enumerate(values):
                total[start : start + step] += np.einsum("ij,ij->j", sums.take(first + (offsets + i)), value)
        return total / self.level.size

    def _designs(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each level visited: its draws, their coefficients, and the design (function, point)."""
        basis = self.basis
        if not isinstance(basis, SplineBasis):
            features = basis.features(x)
            for levels, draws, coefficients in self._by_level:
                yield draws, coefficients, basis.design(features, levels)
            return

        # Splines leave out their padding, and a tensor's many levels share the factors of each axis.
        @lru_cache(maxsize=None if len(self.maps) > 1 else 0)
        def factor(axis: int, level: int) -> np.ndarray:
            return bspline_basis(x[:, axis], level, order=basis.order, clamped=basis.clamped).T.copy()

        for levels, draws, coefficients in self._by_level:
            factors = [factor(axis, level) for axis, level in enumerate(levels.tolist())]
            used = coefficients.reshape(-1, *basis.shape)[:, *(slice(len(f)) for f in factors)]
            design = reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), len(x)), factors)
            yield draws, used.reshape(len(draws), -1), design

    @cached_property
    def _by_level(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        levels = self.axis_levels.reshape(-1, len(self.maps))
        coefficients = self.coefficients.reshape(len(levels), -1)
        codes = np.ravel_multi_index(tuple(levels.T), tuple(cap + 1 for cap in self.caps))
        groups = (np.flatnonzero(codes == code) for code in np.unique(codes))
        return [(levels[draws[0]], draws, coefficients[draws]) for draws in groups]


@dataclass(frozen=True)
class Predictor:
    """Draws of one side of a regression: linear coefficients in the data's units, plus curves and effects."""

    linear: np.ndarray  # (chain, draw, column)
    curves: tuple[Curve, ...]
    groups: tuple[GroupEffects, ...] = ()

    def __call__(self, data: SideData) -> np.ndarray:
        """Draws (chain, draw, row)."""
        total = self.linear @ data.linear.T + data.known
        for curve, (x, by) in zip(self.curves, data.smooths, strict=True):
            total += curve(x) if by is None else curve(x) * by
        for effects, codes in zip(self.groups, data.groups, strict=True):
            total += effects(codes, self.linear).T.reshape(total.shape)
        return total

    def by_row(self, data: SideData) -> Callable[[slice], np.ndarray]:
        """A function from a slice of the rows to a new array of their draws, (row, chain x draw)."""
        chains, draws, columns = self.linear.shape
        linear = self.linear.reshape(chains * draws, columns).T.copy()
        terms = []
        for curve, (x, by) in zip(self.curves, data.smooths, strict=True):
            own = np.arange(len(x)) if by is None else np.flatnonzero(by)  # a category's curve has few rows
            terms.append((curve.by_point(x[own]), own, by))

        of_groups = [
            effects(codes, self.linear) for effects, codes in zip(self.groups, data.groups, strict=True)
        ]

        def evaluate(rows: slice) -> np.ndarray:
            total, (start, stop, _) = np.dot(data.linear[rows], linear), rows.indices(len(data.linear))
            if data.offset is not None:
                total += data.offset[rows, None]
            for draws in of_groups:
                total += draws[rows]
            for term, own, by in terms:
                if by is None:
                    total += term(rows)
                elif (at := own[part := slice(*np.searchsorted(own, [start, stop]))]).size:
                    total[at - start] += term(part) * by[at, None]
            return total

        return evaluate

    def on_one_basis(self) -> tuple[list[CommonBasis], np.ndarray]:
        """A basis for each curve, and draws (chain x draw, size): linear coefficients, then theirs."""
        chains, draws, columns = self.linear.shape
        lifted = [curve.on_one_basis() for curve in self.curves]
        parts = [self.linear.reshape(chains * draws, columns), *(part for _, part in lifted)]
        return [basis for basis, _ in lifted], np.hstack(parts)

    def averages(self, data: SideData) -> list[np.ndarray]:
        """The posterior mean (row,) of the linear part and offset, then of each curve and each factor."""
        parts = [data.linear @ self.linear.mean((0, 1)) + data.known]
        for curve, (x, by) in zip(self.curves, data.smooths, strict=True):
            rows = slice(None) if by is None else np.flatnonzero(by)
            parts.append(np.zeros(len(x)))
            parts[-1][rows] = curve.average(x[rows]) * (1.0 if by is None else by[rows])
        return parts + [
            effects.average(codes) for effects, codes in zip(self.groups, data.groups, strict=True)
        ]

    def take(self, draws: np.ndarray) -> "Predictor":
        """Some of the draws, counted with the chains end to end, as one chain."""
        curves, groups = (tuple(part.take(draws) for part in parts) for parts in (self.curves, self.groups))
        return Predictor(take_draws(self.linear, draws), curves, groups)  # type: ignore[arg-type]


def take_draws(values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Pick from (chain, draw, ...) by position with the chains end to end: (1, len(draws), ...)."""
    return values[np.divmod(draws, values.shape[1])][None]
