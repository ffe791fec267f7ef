"""The log-likelihoods of blocks, for a pool of coefficients.

They know nothing of formulas or levels, and their arrays are padded, so many models share one program.
Each density takes steps (size, proposal) from a centre near the mode.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix
from bhsplines.likelihoods.points import bucket
from bhsplines.runtime.arrays import Array, apart, pytree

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


def in_chunks(values: np.ndarray) -> np.ndarray:
    """From (point, ...) to (chunk, ..., CHUNK_POINTS), with zeros for padding."""
    padded = np.zeros((bucket(len(values)), *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    chunks = padded.reshape(len(padded) // CHUNK_POINTS, CHUNK_POINTS, *values.shape[1:])
    return np.ascontiguousarray(np.moveaxis(chunks, 1, -1))


def sum_over_chunks(fn: Callable[[Any], Array], chunks: Any, steps: Array) -> Array:
    return jax.lax.scan(lambda total, chunk: (total + fn(chunk), None), 0 * steps[0], chunks)[0]


class Predictor(NamedTuple):
    """A design matrix in chunks of points, or one such chunk."""

    dense: Array  # (chunk, column, point): it multiplies the first steps
    index: Array  # (chunk, entry, point)
    values: Array

    @classmethod
    def of(cls, matrix: DesignMatrix) -> "Predictor":
        dense, (index, values, _) = matrix.dense, matrix.entries
        index, p = index + dense.shape[1], dense.shape[1]
        if p <= FEW_COLUMNS:
            own = np.broadcast_to(np.arange(p, dtype=np.int32), dense.shape)
            dense, index, values = dense[:, :0], np.hstack([own, index]), np.hstack([dense, values])
        multiple = 4 if index.shape[1] <= UNROLLED else UNROLLED // 2
        return cls(
            *(
                in_chunks(np.pad(a, ((0, 0), (0, -a.shape[1] % m))))
                for a, m in ((dense, 16), (index, multiple), (values, multiple))
            )
        )

    @property
    def work(self) -> float:
        return self.dense.size / 4 + self.index.size

    def __call__(self, steps: Array) -> Array:
        """The (point, proposal) values of one chunk."""
        count = len(self.index)
        width = count if count <= UNROLLED else UNROLLED // 2

        def add(group: Array, total: Array) -> Array:
            for i in range(width):
                index, values = self.index[group * width + i], self.values[group * width + i]
                total += (
                    steps.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
                    * values[:, None]
                )
            return total

        total = jnp.zeros((CHUNK_POINTS, steps.shape[1]), steps.dtype)
        if len(self.dense):
            total = self.dense.T @ steps[: len(self.dense)]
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

    eta: Predictor
    count: Array  # (chunk, point)
    square: Array  # over sigma^2 at the centre

    @classmethod
    def of(
        cls, matrix: DesignMatrix, count: np.ndarray, square: np.ndarray, centre: np.ndarray
    ) -> BlockLikelihood:
        ratio, eta = square * np.exp(-2 * (matrix @ centre)), Predictor.of(matrix)
        size, work = padded_size(matrix.right.T.width), eta.work + EXP_WORK * len(count)
        return BlockLikelihood(cls(eta, in_chunks(count), in_chunks(ratio)), centre, matrix.right, size, work)

    def __call__(self, steps: Array) -> Array:
        def sums(chunk: "SquaresBlock") -> Array:
            eta = apart(lambda: chunk.eta(steps), chunk.count)
            # Far enough down to reject the proposal, and not so far that padding gives 0 x infinity.
            return -chunk.count @ eta - chunk.square @ (jnp.exp(-2 * jnp.maximum(eta, -40)) - 1) / 2

        return sum_over_chunks(sums, self, steps)
