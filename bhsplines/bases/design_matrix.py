"""A design matrix that is partly sparse, with the few products that a regression needs of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import matvec, vecmat

CHUNK_CELLS = 250_000  # rows x columns at a time, which stay in a core's cache
DENSE_CELLS = 1_200_000  # up to this size, BLAS on the whole matrix is quicker than sparse products
# Costs in multiply-adds of a sparse product, as timed on a CPU: one of BLAS, and one looked-up pair.
BLAS_COST, PAIR_COST = 1 / 15, 12


def spans(sizes: Sequence[int], start: int = 0) -> list[slice]:
    """Slices of these sizes, end to end."""
    ends = (start + np.cumsum(sizes, dtype=int)).tolist()
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]


@dataclass(frozen=True, eq=False)
class BlockDiagonal:
    """A matrix of dense blocks. A whole number stands for the identity of that size."""

    blocks: tuple[np.ndarray | int, ...]

    @cached_property
    def is_identity(self) -> bool:
        return all(isinstance(block, int) for block in self.blocks)

    @cached_property
    def T(self) -> "BlockDiagonal":
        return BlockDiagonal(tuple(b if isinstance(b, int) else b.T for b in self.blocks))

    @cached_property
    def columns(self) -> list[slice]:
        return spans([b if isinstance(b, int) else b.shape[1] for b in self.blocks])

    @property
    def width(self) -> int:
        return self.columns[-1].stop

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        if self.is_identity:
            return values
        pairs = zip(self.blocks, self.columns, strict=True)
        return np.concatenate([values[own] if isinstance(b, int) else b @ values[own] for b, own in pairs])

    def after(self, values: Array) -> Array:
        """`values` (..., row) times the matrix."""
        if values.ndim == 2:  # a row for each lane
            return self.after(values[:, None])[:, 0]
        pairs = zip(self.blocks, self.T.columns, strict=True)
        return namespace(values).concatenate(
            [values[..., own] if isinstance(b, int) else values[..., own] @ b for b, own in pairs], axis=-1
        )

    def times(self, other: "BlockDiagonal") -> "BlockDiagonal":
        pairs = zip(self.blocks, other.blocks, strict=True)
        return BlockDiagonal(
            tuple(b if isinstance(a, int) else a if isinstance(b, int) else a @ b for a, b in pairs)
        )

    def around(self, gram: Array) -> Array:
        """M' gram' M."""
        return self.T @ (self.T @ gram).T if gram.ndim == 2 else self.after(self.after(gram).mT)


class Entries(NamedTuple):
    """A sparse matrix, as the same number of entries in each row. Zeros fill the shorter rows."""

    columns: np.ndarray  # (row, entry)
    values: np.ndarray
    width: int

    @classmethod
    def of_columns(cls, columns: np.ndarray, chosen: np.ndarray) -> "Entries":
        """From the `chosen` rows of a dense (column, row) array."""
        column, row = np.divmod(np.flatnonzero((columns != 0)[chosen]), n := columns.shape[1])
        order, counts = np.argsort(row, kind="stable"), np.bincount(row, minlength=n)
        column, row, shape = column[order], row[order], (n, counts.max(initial=0))
        index, values = np.zeros(shape, np.int32), np.zeros(shape)
        slot = np.arange(len(row)) - (np.cumsum(counts) - counts)[row]
        index[row, slot], values[row, slot] = column, columns[chosen[column], row]
        return cls(index, values, len(chosen))

    @classmethod
    def beside(cls, parts: Sequence["Entries"]) -> "Entries":
        """The parts' columns end to end. Where most entries are zero, as under `by=`, they are left out."""
        places = spans([part.width for part in parts])
        index = np.hstack(
            [p.columns + own.start for p, own in zip(parts, places, strict=True)], dtype=np.int32
        )
        values = np.hstack([part.values for part in parts])
        if len(parts) > 2 and (most := np.count_nonzero(values, axis=1).max()) < values.shape[1]:
            kept = np.argsort(values == 0, axis=1, kind="stable")[:, :most]
            index, values = (np.take_along_axis(a, kept, axis=1) for a in (index, values))
        return cls(index, values, places[-1].stop)

    @classmethod
    def none(cls, rows: int) -> "Entries":
        return cls(np.zeros((rows, 0), np.int32), np.zeros((rows, 0)), 0)

    def times(self, by: np.ndarray | None) -> "Entries":
        """With each row multiplied, unless `by` is None."""
        return self if by is None else self._replace(values=self.values * by[:, None])

    def csr(self, rows: slice = slice(None)) -> sparse.csr_array:
        index, values = self.columns[rows], self.values[rows]
        kind = np.min_scalar_type(-max(index.size + 1, 2**16))
        starts = np.arange(len(index) + 1, dtype=kind) * index.shape[1]
        return sparse.csr_array((values.ravel(), index.ravel(), starts), (len(index), self.width), copy=False)

    def pairs(self, rows: slice, before: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each row's pairs of entries, as positions in a flat square table and as products.

        The table has this many columns `before` these.
        A pair comes once, and an entry with itself at half its product. Arrays are (pair, row).
        """
        index, values = self.columns[rows].T.astype(np.intp, order="C") + before, self.values[rows].T.copy()
        for first in range(len(index)):
            products = values[first] * values[first:]
            products[0] /= 2
            yield index[first] * (before + self.width) + index[first:], products


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """The matrix [dense, entries] @ right."""

    dense: np.ndarray  # (row, column)
    entries: Entries
    right: BlockDiagonal

    @classmethod
    def of(cls, dense: np.ndarray, entries: Entries | None = None) -> "DesignMatrix":
        entries = entries or Entries.none(len(dense))
        return cls(dense, entries, BlockDiagonal((dense.shape[1] + entries.width,)))

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return self.right.width

    def beside(self, parts: Sequence[Entries], blocks: Sequence[np.ndarray | int]) -> "DesignMatrix":
        """With more columns: each part times its block."""
        right = BlockDiagonal((*self.right.blocks, *blocks))
        return DesignMatrix(self.dense, Entries.beside([self.entries, *parts]), right) if parts else self

    def times(self, right: BlockDiagonal) -> "DesignMatrix":
        """The product, made ready for many uses."""
        if right.is_identity:
            return self
        product = DesignMatrix(self.dense, self.entries, self.right.times(right))
        return DesignMatrix.of(product.to_dense()) if len(self) * right.width <= DENSE_CELLS else product

    def take(self, rows: np.ndarray) -> "DesignMatrix":
        columns, values, width = self.entries
        return DesignMatrix(self.dense[rows], Entries(columns[rows], values[rows], width), self.right)

    def to_dense(self) -> np.ndarray:
        if not self.entries.width:
            return (self.right.T @ self.dense.T).T
        if not self.right.is_identity and self.entries.width * BLAS_COST > 3 * self.entries.columns.shape[1]:
            return self @ np.eye(self.width)  # as for a tensor's many functions
        inner = np.zeros((self.dense.shape[1] + self.entries.width, len(self)))
        inner[: self.dense.shape[1]] = self.dense.T
        self.entries.csr().T.toarray(out=inner[self.dense.shape[1] :])
        return (self.right.T @ inner).T

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        return self._times(slice(None), self.right @ coefficients)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The transposed matrix times `values` (row, ...)."""
        sums = self.dense.T @ values
        if self.entries.width:
            sums = np.concatenate([sums, self.entries.csr().T @ values])
        return self.right.T @ sums

    def gram(self, weight: np.ndarray) -> np.ndarray:
        (_, p), entries = self.dense.shape, self.entries
        half = np.zeros((p + entries.width,) * 2)  # the matrix is this plus its transpose
        for rows in self._chunks(p + 2 * entries.columns.shape[1], least=4096):
            weighted = self.dense[rows] * weight[rows, None]
            half[:p, :p] += weighted.T @ self.dense[rows] / 2
            if entries.width:
                half[p:, :p] += entries.csr(rows).T @ weighted
                for positions, products in entries.pairs(rows, p):
                    np.add.at(half.ravel(), positions.ravel(), (products * weight[rows]).ravel())
        half = self.right.around(half)
        return half + half.T

    def cross(self, weight: np.ndarray, other: "DesignMatrix") -> np.ndarray:
        """The transposed matrix, times the weights, times another of the same rows."""
        parts = [self.sums(other.dense * weight[:, None])]
        if other.entries.width:
            weighted = other.entries.times(weight).csr()
            inner = np.vstack([(weighted.T @ self.dense).T, (self.entries.csr().T @ weighted).toarray()])
            parts.append(self.right.T @ inner)
        return (other.right.T @ np.hstack(parts).T).T

    def variances(self, root: np.ndarray) -> np.ndarray:
        """Each row's variance, when that of the coefficients is root root'."""
        (n, p), count = self.dense.shape, self.entries.columns.shape[1]
        per_column, inner = n * (p * BLAS_COST + count + 1.5), p + self.entries.width
        by_pairs = inner**2 * root.shape[1] * BLAS_COST / 2 + n * count * (count + 1) / 2 * PAIR_COST
        if per_column * root.shape[1] <= by_pairs + per_column * p:
            return np.concatenate([np.vecdot(part, part) for _, part in self.products(root)])
        root = self.right @ root
        covariance, variances = root @ root.T, np.empty(n)
        of_dense = np.vstack([covariance[:p, :p], 2 * covariance[p:, :p]])
        for rows in self._chunks(p + 2 * count):
            total = np.einsum("ij,ij->i", self._times(rows, of_dense), self.dense[rows])
            for positions, products in self.entries.pairs(rows, p):
                total += 2 * np.einsum("ij,ij->j", covariance.take(positions), products)
            variances[rows] = total
        return np.maximum(variances, 0.0)

    def products(self, matrix: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The product with `matrix`, as pairs of some rows and their (row, column) values."""
        matrix = np.ascontiguousarray(self.right @ matrix)
        return ((rows, self._times(rows, matrix)) for rows in self._chunks(matrix.shape[1]))

    def _chunks(self, width: int, least: int = 256) -> list[slice]:
        step = max(CHUNK_CELLS // max(width, 1), least)
        return [slice(start, start + step) for start in range(0, len(self), step)]

    def _times(self, rows: slice, inner: np.ndarray) -> np.ndarray:
        p = self.dense.shape[1]
        product = np.dot(self.dense[rows], inner[:p])
        if self.entries.width:
            product += self.entries.csr(rows) @ inner[p:]
        return product


@dataclass(frozen=True, eq=False)
class StackedMatrix:
    """The dense design matrices of a stack, with the products of `DesignMatrix` in each lane."""

    dense: Array  # (lane, row, column)

    def times(self, right: BlockDiagonal) -> "StackedMatrix":
        return self if right.is_identity else StackedMatrix(right.after(self.dense))

    def __matmul__(self, coefficients: Array) -> Array:
        return matvec(self.dense, coefficients) if coefficients.ndim == 2 else self.dense @ coefficients

    def sums(self, values: Array) -> Array:
        return vecmat(values, self.dense) if values.ndim == 2 else self.dense.mT @ values

    def gram(self, weight: Array) -> Array:
        return (self.dense * weight[..., None]).mT @ self.dense

    def variances(self, root: Array) -> Array:
        xp = namespace(root)
        if root.shape[2] > 2 * root.shape[1]:
            return xp.maximum(xp.vecdot(self.dense @ (root @ root.mT), self.dense), 0.0)
        return xp.vecdot(part := self.dense @ root, part)

    def products(self, matrix: Array) -> Iterator[tuple[slice, Array]]:
        yield slice(None), self.dense @ matrix


Matrix = DesignMatrix | StackedMatrix
