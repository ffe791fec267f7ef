"""The two blocks' designs: the mean's at the rows, and sigma's at points that stand for groups of rows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.errors import InputError
from bhsplines.likelihoods.points import bucket
from bhsplines.priors import LinearPrior, Term
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.dependent.groups import Groups
from bhsplines.regression.dependent.sigma import probe_columns, tempered
from bhsplines.regression.problem import Problem
from bhsplines.regression.ties import Ties
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import take, totals
from bhsplines.samplers.blocks.columns import Columns, Space

CELLS_PER_INTERVAL = 8  # of the finest level; rows within one such cell share a point
WORTH_GROUPING = 0.7  # points per row
POINTS_PER_CELL = 40  # with more, a term is evaluated once for each of its cells, and looked up there
MAX_COLUMNS = 12_000  # of a block, whose Gram matrix then takes 1.2 GB


@dataclass(frozen=True, eq=False)
class SigmaDesign:
    columns: Columns
    point: Array | None  # of each row; None where the rows are the points
    sizes: Array = 1.0  # how many rows each point has

    @classmethod
    def of(cls, problem: Problem) -> "SigmaDesign":
        """For a problem that has sigma's terms alone."""
        rows = problem.rows
        arrays, n = [rows.sigma_linear, *rows.features], len(rows.count)
        cells = [cell_count(smooth.caps, n) for smooth in problem.smooths]
        keys = [np.floor(u * count) for x, count in zip(rows.features, cells, strict=True) for u in x]
        point = _groups([*keys, *rows.sigma_linear, *(by for by in rows.by if by is not None)], n)
        if point is None:
            return cls(_sigma_columns(problem, arrays[0], arrays[1:], rows.by, cells), None)
        sizes = np.bincount(point)

        def average(values: np.ndarray) -> np.ndarray:
            return np.reshape([np.bincount(point, row) / sizes for row in values], (-1, len(sizes)))

        linear, *x = map(average, arrays)
        by = [None if by is None else average(by[None])[0] for by in rows.by]
        return cls(_sigma_columns(problem, linear, [u.clip(0, 1) for u in x], by, cells), point, sizes)

    def total(self, values: Array) -> Array:
        """Sums over the rows of each point."""
        return values if self.point is None else totals(self.point, values, self.sizes.shape[-1])

    def average(self, values: Array) -> Array:
        return self.total(values) / self.sizes

    def total_of_parts(self, parts: Iterable[tuple[slice, Array]]) -> Array:
        """`total` for (row, column) values that come some rows at a time."""
        if self.point is None:
            values = [part for _, part in parts]
            return namespace(*values).concatenate(values, axis=-2)
        return sum(totals(self.point[..., rows], part, self.sizes.shape[-1]) for rows, part in parts)

    def by_row(self, values: Array, rows: slice = slice(None)) -> Array:
        """From (point, ...) to (row, ...). Only one data set's rows can be sliced."""
        return values[rows] if self.point is None else take(values, self.point[rows], self.point.ndim > 1)


class TwoBlocks(Protocol):
    """What the robust stages read of one data set, or of a stack of them, on the unit-free scale."""

    @property
    def y(self) -> Array: ...
    @property
    def weight(self) -> Array: ...
    @property
    def ties(self) -> Ties: ...
    @property
    def blur(self) -> Array: ...
    @property
    def mean(self) -> Columns: ...
    @property
    def sigma(self) -> SigmaDesign: ...
    @property
    def mean_prior(self) -> LinearPrior: ...
    @property
    def sigma_prior(self) -> LinearPrior: ...
    @property
    def groups(self) -> Groups | None: ...
    @property
    def dependence(self) -> Dependence | None: ...
    @property
    def tempering(self) -> Callable[..., tuple[Any, float]] | None: ...


@dataclass(frozen=True, eq=False)
class Blocks:
    """A problem as its two blocks."""

    problem: Problem

    def with_sigma(self, of_sigma: Problem) -> "Blocks":
        """With the terms of this block of sigma, whose caps may have grown."""
        return Blocks(dataclasses.replace(self.problem, smooths=self.of_mean.smooths + of_sigma.smooths))

    @property
    def y(self) -> np.ndarray:
        return self.problem.rows.y[0]

    @property
    def weight(self) -> np.ndarray:
        return self.problem.rows.weight[0]

    @property
    def ties(self) -> Ties:
        return self.problem.ties

    @property
    def blur(self) -> float:
        return self.problem.noise.floor

    @property
    def mean_prior(self) -> LinearPrior:
        return self.of_mean.linear_prior

    @property
    def sigma_prior(self) -> LinearPrior:
        return self.of_pilot.linear_prior

    @property
    def groups(self) -> Groups | None:
        return self.problem.groups

    @property
    def dependence(self) -> Dependence | None:
        return self.problem.dependence

    @cached_property
    def tempering(self) -> Callable[..., tuple[Any, float]] | None:
        """For dependent rows or group effects: `tempered`, with this problem's own arguments."""
        if self.groups is None and self.problem.dependence is None:
            return None
        dependence = Dependence.of_residuals(self.dependence, self.groups)
        return functools.partial(tempered, probe_columns(self.of_pilot.rows), dependence)

    @cached_property
    def of_mean(self) -> Problem:
        return self.problem.mean_alone()

    @cached_property
    def of_sigma(self) -> Problem:
        return self.problem.sigma_alone()

    @cached_property
    def of_pilot(self) -> Problem:
        """Sigma's block as the pilot sees it, which is under a log link whatever the prior."""
        return self.of_sigma if self.of_sigma.is_log_linear else self.of_sigma.with_default_prior()

    @cached_property
    def mean(self) -> Columns:
        rows = self.of_mean.rows
        return columns_of(self.of_mean.model.terms, self.problem.mean_matrix, rows.features, rows.by)

    @cached_property
    def sigma(self) -> SigmaDesign:
        return SigmaDesign.of(self.of_pilot)


def cell_count(caps: tuple[int, ...], rows: int) -> int:
    """The cells also shrink as n^(-1/3), so that their error, a square, falls faster than the sd."""
    return max(CELLS_PER_INTERVAL * max(caps), math.ceil(4 * rows ** (1 / 3)))


def columns_of(
    terms: Sequence[Term], linear: DesignMatrix, x: Sequence, by: Sequence, cells: Sequence = ()
) -> Columns:
    """`Columns.of`, within the limit on a block's size."""
    spaces = [Space(term) for term in terms]
    if (size := linear.width + sum(space.common.size for space in spaces)) > MAX_COLUMNS:
        raise InputError(
            f"The terms need {size:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Use fewer, or lower `max_level`."
        )
    return Columns.of(linear, spaces, x, by, cells)


def _sigma_columns(problem: Problem, linear: np.ndarray, x: list, by: Sequence, counts: list[int]) -> Columns:
    """At points, with this many cells along each term's axes."""
    cells = [
        (u[0] * count).astype(np.intp)
        if len(u) == 1 and not s.columns and u.size > POINTS_PER_CELL * count
        else None
        for s, u, count in zip(problem.smooths, x, counts, strict=True)
    ]
    return columns_of(problem.model.terms, DesignMatrix.of(linear.T), x, by, cells)


def _groups(keys: list[np.ndarray], n: int) -> np.ndarray | None:
    """Number the distinct rows of `keys` in their sorted order, or give up if they are too many."""
    codes = np.zeros(n, np.int64)
    if n <= bucket(1):  # so few are padded anyway
        return None
    for key in keys:
        if key.min() < key.max():
            own, values = pd.factorize(key, sort=True)
            codes, present = (
                pd.factorize(codes * len(values) + own, sort=True) if codes.any() else (own, values)
            )
            if len(present) > WORTH_GROUPING * n:
                return None
    return codes
