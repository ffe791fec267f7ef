"""The log-likelihoods of blocks, for a pool of coefficients.

They know nothing of formulas or levels, and their arrays are padded, so many models share one program.
Each density takes steps (size, proposal) from a centre near the mode.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix
from bhsplines.likelihoods.laws import JOINT_LAWS
from bhsplines.likelihoods.points import bucket
from bhsplines.runtime.arrays import Array, apart, pytree, static

PART, CHUNK_POINTS = 64, 128  # proposals and points that are weighed side by side, within a core's cache
FEW_COLUMNS = 8  # so few dense ones are treated as entries, which saves a matrix product
UNROLLED = 48  # entries in one fused loop, which runs several times as fast as a loop over entries
EXP_WORK = 12  # in multiply-adds


class BlockLikelihood(NamedTuple):
    """A compiled density, and how theta reaches it."""

    density: Any
    centre: np.ndarray
    right: BlockDiagonal  # from theta to what the density reads
    size: int  # of that, padded
    work: float  # multiply-adds for one proposal

    def steps(self, theta: np.ndarray, count: int) -> np.ndarray:
        """From (proposal, theta) to the density's steps, padded to (count, size)."""
        steps = np.zeros((count, self.size))
        if self.right.is_identity:
            np.subtract(theta, self.centre, out=steps[: len(theta), : len(self.centre)])
        else:
            steps[: len(theta), : self.right.T.width] = (self.right @ (theta - self.centre).T).T
        return steps


def padded_size(size: int) -> int:
    return max(2 ** (size - 1).bit_length(), 128)


def in_chunks(values: np.ndarray, more_columns: int = 0) -> np.ndarray:
    """From (point,) or (point, column) to (chunk, ..., CHUNK_POINTS), with zeros for padding."""
    padded = np.zeros((bucket(len(values)), *(n + more_columns for n in values.shape[1:])), values.dtype)
    padded[*map(slice, values.shape)] = values
    chunks = padded.reshape(len(padded) // CHUNK_POINTS, CHUNK_POINTS, *padded.shape[1:])
    return np.ascontiguousarray(np.moveaxis(chunks, 1, -1))


def sum_over_chunks(fn: Callable[[Any], Array], chunks: Any, steps: Array) -> Array:
    return jax.lax.scan(lambda total, chunk: (total + fn(chunk), None), 0 * steps[0], chunks)[0]


class ChunkedDesign(NamedTuple):
    """A design matrix in chunks of points, or one such chunk."""

    dense: Array  # (chunk, column, point)
    dense_at: Array  # (chunk, column): the step that each multiplies
    entries: Array  # (chunk, entry, point)
    entries_at: Array

    @classmethod
    def of(cls, matrix: DesignMatrix, places: np.ndarray | None = None) -> "ChunkedDesign":
        """`places` are those of the matrix's columns, before its right factor, among the steps."""
        dense, (columns, entries, width) = matrix.dense, matrix.entries
        places = (np.arange(dense.shape[1] + width) if places is None else places).astype(np.int32)
        dense_at, entries_at = places[: dense.shape[1]], places[dense.shape[1] :][columns]
        if len(dense_at) <= FEW_COLUMNS:
            entries_at = np.hstack([np.broadcast_to(dense_at, dense.shape), entries_at])
            dense, dense_at, entries = dense[:, :0], dense_at[:0], np.hstack([dense, entries])
        multiple = 4 if entries.shape[1] <= UNROLLED else UNROLLED // 2
        dense, entries, entries_at = (
            in_chunks(a, -a.shape[1] % m)
            for a, m in ((dense, 16), (entries, multiple), (entries_at, multiple))
        )
        return cls(
            dense, np.tile(np.pad(dense_at, (0, -len(dense_at) % 16)), (len(dense), 1)), entries, entries_at
        )

    @property
    def work(self) -> float:
        return self.dense.size / 4 + self.entries.size

    def __call__(self, steps: Array) -> Array:
        """The (point, proposal) values of one chunk."""
        count = len(self.entries)
        width = count if count <= UNROLLED else UNROLLED // 2

        def look_up(places: Array) -> Array:
            return steps.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

        def add(group: Array, total: Array) -> Array:
            for i in range(width):
                total += (
                    look_up(self.entries_at[group * width + i]) * self.entries[group * width + i][:, None]
                )
            return total

        total = jnp.zeros((CHUNK_POINTS, steps.shape[1]), steps.dtype)
        if len(self.dense):
            total = self.dense.T @ look_up(self.dense_at)
        return add(0, total) if width == count else jax.lax.fori_loop(0, count // width, add, total)


@pytree
class GaussianBlock:
    """slope @ d - d @ gram @ d / 2, for a step d."""

    slope: Array
    gram: Array

    @classmethod
    def of(cls, gram: np.ndarray, score: np.ndarray, centre: np.ndarray) -> BlockLikelihood:
        size = bucket(len(score)) if len(score) > 128 else 128
        density = cls(*(np.pad(a, (0, size - len(score))) for a in (score - gram @ centre, gram)))
        return BlockLikelihood(density, centre, BlockDiagonal((len(score),)), size, size**2 / 4)

    def __call__(self, steps: Array) -> Array:
        return self.slope @ steps - jnp.sum(steps * (self.gram @ steps), axis=0) / 2


@pytree
class SquaresBlock:
    """The sum over points of -count eta - square exp(-2 eta) / 2, less its value at the centre."""

    eta: ChunkedDesign
    count: Array  # (chunk, point)
    square: Array  # over sigma^2 at the centre

    @classmethod
    def of(
        cls, matrix: DesignMatrix, count: np.ndarray, square: np.ndarray, centre: np.ndarray
    ) -> BlockLikelihood:
        ratio, eta = square * np.exp(-2 * (matrix @ centre)), ChunkedDesign.of(matrix)
        size, work = padded_size(matrix.right.T.width), eta.work + EXP_WORK * len(count)
        return BlockLikelihood(cls(eta, in_chunks(count), in_chunks(ratio)), centre, matrix.right, size, work)

    def __call__(self, steps: Array) -> Array:
        def sums(chunk: "SquaresBlock") -> Array:
            eta = apart(lambda: chunk.eta(steps), chunk.count)
            # Far enough down to reject the proposal, and not so far that padding gives 0 x infinity.
            return -chunk.count @ eta - chunk.square @ (jnp.exp(-2 * jnp.maximum(eta, -40)) - 1) / 2

        return sum_over_chunks(sums, self, steps)


@pytree
class JointBlock:
    """The log-likelihood of a regression under a law of the errors. Arrays are (chunk, point)."""

    sides: list[ChunkedDesign]  # of the mean and of log sigma
    rows: tuple[Array, ...]  # ones; and at the centre the residual, one and the blur^2, all standardised
    of_law: Array  # the parameter at the centre
    law_at: Array
    errors: str = static()

    @classmethod
    def of(
        cls,
        matrices: Sequence[DesignMatrix],
        places: Sequence[np.ndarray],
        y: np.ndarray,
        weight: np.ndarray,
        blur: float,
        errors: str,
        centre: np.ndarray,
    ) -> BlockLikelihood:
        """`matrices` are the mean's and log sigma's. `places` are theirs and the law's, in theta."""
        mean, eta = (matrix @ centre[own] for matrix, own in zip(matrices, places, strict=False))
        per_scale, sides = np.sqrt(weight) * np.exp(-eta), list(map(ChunkedDesign.of, matrices, places))
        by_row = np.ones(len(y)), (y - mean) * per_scale, per_scale, blur**2 * np.exp(-2 * eta)
        density = cls(sides, tuple(map(in_chunks, by_row)), centre[places[2]].sum(), places[2].sum(), errors)
        work = sum(side.work for side in sides) + 2 * EXP_WORK * len(y)
        return BlockLikelihood(density, centre, BlockDiagonal((len(centre),)), padded_size(len(centre)), work)

    def __call__(self, steps: Array) -> Array:
        """Up to a constant."""
        law = JOINT_LAWS[self.errors].at(self.of_law + steps[self.law_at][None])

        def sums(chunk: tuple) -> Array:
            mean, eta, count, residual, per_scale, blur = chunk
            mean, eta = apart(lambda: (mean(steps), eta(steps)), count)
            square = (residual[:, None] - per_scale[:, None] * mean) ** 2 + blur[:, None]
            return count @ (law.log_kernel(square * jnp.exp(-2 * jnp.maximum(eta, -40))) - eta)

        chunks = *self.sides, *self.rows
        return sum_over_chunks(sums, chunks, steps) + self.rows[0].sum() * jnp.ravel(law.log_normaliser())
