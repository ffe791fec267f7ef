"""Replace many rows by a few points with the same normal likelihood.

Rows that share their covariates collapse exactly. Along one continuous covariate, the functions in
the likelihood are interpolated at Chebyshev nodes in each of many cells, so a sum over rows becomes
a sum over nodes. Either way a point needs only a count and the second moments of (y, X), which an
eigendecomposition turns back into a few rows with weights of either sign.
"""

from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import chebyshev

from bhsplines.likelihoods.points import NODES, Points, bucket

_STANDARD = chebyshev.chebpts1(NODES)
_TO_LAGRANGE = np.linalg.inv(chebyshev.chebvander(_STANDARD, NODES - 1))
_BLOCK_VALUES = 200_000  # rows x nodes x columns handled at once


class Compressed(NamedTuple):
    points: Points
    is_exact: bool


def compress(rows: Points, cells: int, smooth_mean: bool = False) -> Compressed | None:
    """A cheaper stand-in for `rows`, or None where the rows themselves are about as cheap.

    Parameters
    ----------
    rows
        One row per point, as NumPy arrays, with each term's features still the (d, rows) covariates
        on [0, 1].
    cells
        The number of equal cells should interpolation be needed.
    smooth_mean
        Whether the mean has smooth terms.
    """
    n, p = len(rows.count), len(rows.mean_linear)
    per_point = 10 + 10 * len(rows.features)  # rough costs of one evaluation, in multiply-adds
    per_square = (p + 2) ** 2 if smooth_mean else (p + 2) * (p + 1) // 2
    budget = int(0.8 * bucket(n) * (per_point + p + 2) / (per_point + per_square))
    if budget < bucket(1):
        return None
    covariates = [x for features in rows.features for x in features]
    others = [*rows.sigma_linear, *(by for by in rows.by if by is not None)]
    ties = _group(covariates + others, n, budget)
    best = None if ties is None else (ties, None)
    size = budget if ties is None else int(ties.max()) + 1
    if covariates and size > cells * NODES:
        x = (
            max(covariates, key=lambda column: len(np.unique(column[:65_536])))
            if len(covariates) > 1
            else covariates[0]
        )
        cell = np.minimum((x * cells).astype(np.int64), cells - 1)
        rest = [column for column in covariates if column is not x and not np.array_equal(column, x)]
        groups = _group([cell, *rest, *others], n, size // NODES)
        best = best if groups is None else (groups, x)
    if best is None:
        return None
    groups, x = best
    return Compressed(_summarise(rows, groups, x, smooth_mean), is_exact=x is None)


def _group(columns: list[np.ndarray], n: int, limit: int) -> np.ndarray | None:
    """Number the distinct rows of the columns, or give up if there are more than `limit`."""
    codes = np.zeros(n, np.int64)
    for column in columns:
        if len(np.unique(column[: 2 * limit + 2])) > limit:
            return None
        if column.min() < column.max():
            values = np.unique(column)
            codes = codes * len(values) + np.searchsorted(values, column)
            present = np.unique(codes)
            if len(present) > limit:
                return None
            if present[-1] >= len(present):
                codes = np.searchsorted(present, codes)
    return codes


class _Nodes:
    """Each group's nodes along x: Chebyshev's within the range of its rows, or the rows themselves if few.

    A node away from the rows could have a negative weight where nothing holds sigma up, and would
    then give a wild curve an enormous likelihood.
    """

    def __init__(self, x: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> None:
        """`x` is in the order of the groups."""
        low, high = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
        self._x, self._starts, self._is_few = x, starts, sizes <= NODES
        self._middle, self._radius = (low + high) / 2, (high - low) / 2
        own = x[starts[:, None] + np.minimum(np.arange(NODES), sizes[:, None] - 1)]
        self.x = np.where(
            self._is_few[:, None], own, self._middle[:, None] + np.outer(self._radius, _STANDARD)
        )

    def shares(self, first: int, group: np.ndarray) -> np.ndarray:
        """How the rows from `first` on, of these groups, are shared among their nodes: (node, row)."""
        local = (self._x[first : first + len(group)] - self._middle[group]) / (self._radius[group] + 1e-12)
        shares = _TO_LAGRANGE.T @ chebyshev.chebvander(local, NODES - 1).T
        few = np.flatnonzero(self._is_few[group])
        shares[:, few] = np.arange(NODES)[:, None] == first + few - self._starts[group[few]]
        return shares


def _summarise(rows: Points, groups: np.ndarray, x: np.ndarray | None, smooth_mean: bool) -> Points:
    """One point for each group, or `NODES` points if the group is a cell along `x`."""
    sizes = np.bincount(groups)
    order = np.argsort(groups.astype(np.min_scalar_type(len(sizes))), kind="stable")
    ends = np.cumsum(sizes)
    starts, width = ends - sizes, len(rows.mean_linear) + 1 + smooth_mean
    y, weight = rows.y[0], rows.weight[0]
    # A smooth mean is expanded about each group's average, which avoids cancellation.
    offset = np.bincount(groups, y * weight) / np.bincount(groups, weight) if smooth_mean else 0.0 * sizes
    nodes, along = (1, None) if x is None else (NODES, _Nodes(x[order], starts, sizes))

    count, moments = np.zeros((len(sizes), nodes)), np.zeros((len(sizes), nodes * width, width))
    for block in range(0, len(order), step := max(_BLOCK_VALUES // (nodes * width), 256)):
        index = order[block : block + step]
        group = groups[index]
        z = np.ones((width, len(index)))
        z[0] = y[index] - offset[group]
        z[1 : width - smooth_mean] = rows.mean_linear[:, 0].take(index, axis=1)
        share = np.ones((1, len(index))) if along is None else along.shares(block, group)
        present = slice(group[0], group[-1] + 1)
        begins = np.maximum(starts[present] - block, 0)
        count[present] += np.add.reduceat(share * rows.count[index], begins, axis=1).T
        weighted = ((share * weight[index])[:, None] * z).reshape(-1, len(index))
        for total, begin, end in zip(moments[present], begins, ends[present] - block, strict=True):
            total += weighted[:, begin:end] @ z[:, begin:end].T

    values, vectors = np.linalg.eigh(moments.reshape(-1, width, width))
    z = np.ascontiguousarray(vectors.transpose(1, 2, 0))  # (variable, row, point)
    reach = z[-1] if smooth_mean else None

    def at_points(array: np.ndarray) -> np.ndarray:
        return np.repeat(array[..., order[starts]], nodes, axis=-1)

    def at_nodes(column: np.ndarray) -> np.ndarray:
        return along.x.ravel() if along and x is not None and np.array_equal(column, x) else at_points(column)

    return Points(
        y=z[0] if reach is None else z[0] + reach * np.repeat(offset, nodes),
        weight=np.ascontiguousarray(values.T),
        mean_linear=z[1 : width - smooth_mean],
        reach=reach,
        count=count.ravel(),
        sigma_linear=at_points(rows.sigma_linear),
        features=tuple(np.array([at_nodes(column) for column in features]) for features in rows.features),
        by=jax.tree.map(at_points, rows.by),
        is_node=None if along is None else np.ones(count.size),
    )
