"""A block's design: dense linear columns, then each term's common basis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bhsplines.bases.common import CommonBasis, Levels
from bhsplines.priors import LinearPrior, Term

CHUNK_CELLS = 250_000  # rows x columns at a time, which stay in a core's cache


class Quadratic(NamedTuple):
    """The log-likelihood score @ theta - theta @ gram @ theta / 2."""

    gram: np.ndarray
    score: np.ndarray

    def with_prior(self, prior: LinearPrior) -> "Quadratic":
        """With the normal prior of the leading entries added."""
        gram, score, size = self.gram.copy(), self.score.copy(), len(prior.target)
        gram[:size, :size] += prior.root.T @ prior.root
        score[:size] += prior.target @ prior.root
        return Quadratic(gram, score)


@dataclass(frozen=True, eq=False)
class Space:
    """A term whose coefficients are linear in its parameters, with its common basis."""

    term: Term

    @cached_property
    def common(self) -> CommonBasis:
        return CommonBasis.of(self.term.basis, self.term.axis_levels)

    @cached_property
    def levels(self) -> list[Levels]:
        return list(map(tuple, self.term.axis_levels.tolist()))

    @cached_property
    def top(self) -> np.ndarray:
        """The map from the parameters of the finest level to the common basis."""
        return self.common.lift(self.levels[-1], self.term.matrices[-1])

    def lift(self, level: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Draws (draw, coefficient), each of its own row `level`, on the common basis: (size, draw)."""
        lifted = np.empty((len(level), self.common.size))
        for row, draws in by_value(level):
            lifted[draws] = self.common.lift(self.levels[row], coefficients[draws].T).T
        return lifted.T


@dataclass(frozen=True, eq=False)
class Columns:
    """Theta holds the linear coefficients, and then each term's on its common basis."""

    linear: np.ndarray  # (point, column)
    spaces: tuple[Space, ...]
    index: np.ndarray  # (point, entry): where the terms' functions are not zero, counted from the first's
    values: np.ndarray

    @classmethod
    def of(cls, linear: np.ndarray, spaces: Sequence[Space], x: Sequence, by: Sequence) -> "Columns":
        """`x` (d, points) on the unit cube, and the multipliers `by` or None, are given for each term."""
        index, values, start = [np.zeros((len(linear), 0), np.int32)], [linear[:, :0]], 0
        for space, covariates, multiplier in zip(spaces, x, by, strict=True):
            where, value = space.common.design(covariates)
            index.append(where + start)
            values.append(value if multiplier is None else value * multiplier[:, None])
            start += space.common.size
        return cls(linear, tuple(spaces), np.hstack(index, dtype=np.int32), np.hstack(values))

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term stands in theta."""
        return spans([space.common.size for space in self.spaces], self.linear.shape[1])

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.spaces else self.linear.shape[1]

    def __matmul__(self, theta: np.ndarray) -> np.ndarray:
        return self._times(slice(None), theta)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The transposed design times `values` (point, ...)."""
        return np.concatenate([self.linear.T @ values, self._rows(slice(None)).T @ values])

    def gram(self, weight: np.ndarray) -> np.ndarray:
        p, gram = self.linear.shape[1], np.zeros((self.size, self.size))
        for rows in self.chunks(p + self.index.shape[1], least=4096):
            weighted = self.linear[rows] * weight[rows, None]
            gram[:p, :p] += weighted.T @ self.linear[rows]
            if self.spaces:
                smooth = self._rows(rows).T.tocsr()
                gram[p:, :p] += smooth @ weighted
                gram[p:, p:] += (smooth @ self._rows(rows, weight[rows, None])).toarray()
        gram[:p, p:] = gram[p:, :p].T
        return gram

    def variances(self, root: np.ndarray) -> np.ndarray:
        """The variance at each point, when theta's is root root'."""
        return np.concatenate([np.einsum("ij,ij->i", part, part) for _, part in self.products(root)])

    def products(self, matrix: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The design times `matrix`, as pairs of some points and their (point, column) values."""
        matrix = np.ascontiguousarray(matrix)
        return ((rows, self._times(rows, matrix)) for rows in self.chunks(matrix.shape[1]))

    def chunks(self, width: int, least: int = 256) -> list[slice]:
        step = max(CHUNK_CELLS // max(width, 1), least)
        return [slice(start, start + step) for start in range(0, len(self.linear), step)]

    def _times(self, rows: slice, theta: np.ndarray) -> np.ndarray:
        p = self.linear.shape[1]
        product = self.linear[rows] @ theta[:p]
        if self.spaces:
            product += self._rows(rows) @ theta[p:]
        return product

    def _rows(self, rows: slice, weight: np.ndarray | None = None) -> sparse.csr_array:
        index, values = self.index[rows], self.values[rows] if weight is None else self.values[rows] * weight
        starts = (
            np.arange(len(index) + 1, dtype=np.min_scalar_type(-max(index.size + 1, 2**16))) * index.shape[1]
        )
        shape = len(index), self.size - self.linear.shape[1]
        return sparse.csr_array((values.ravel(), index.ravel(), starts), shape, copy=False)


def spans(sizes: Sequence[int], start: int = 0) -> list[slice]:
    """Slices of these sizes, end to end."""
    ends = (start + np.cumsum(sizes, dtype=int)).tolist()
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]


def by_value(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each whole number that occurs in `codes`, with its positions."""
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes).tolist()
    return [(code, order[span]) for code, span in enumerate(spans(counts)) if span.stop > span.start]
