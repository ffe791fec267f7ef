"""The log-likelihoods of the robust model's two blocks, for a pool of coefficients (size, proposal).

They know nothing of formulas or levels, and their arrays are padded, so many models share one program.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from bhsplines.likelihoods.points import bucket, sum_chunks
from bhsplines.runtime.arrays import Array, apart, pytree

CHUNK_POINTS = 128  # times a part of the pool, they stay in a core's cache


def padded_size(size: int) -> int:
    return max(2 ** (size - 1).bit_length(), 128)


@pytree
class GaussianBlock:
    """slope @ d - d @ gram @ d / 2, where d is theta less a `centre` near the mode."""

    centre: Array
    slope: Array
    gram: Array

    @classmethod
    def of(cls, gram: np.ndarray, score: np.ndarray, centre: np.ndarray) -> "GaussianBlock":
        extra = 0, bucket(len(score)) - len(score)
        return cls(np.pad(centre, extra), np.pad(score - gram @ centre, extra), np.pad(gram, extra))

    @property
    def size(self) -> int:
        return len(self.centre)

    def __call__(self, pool: Array) -> Array:
        step = pool - self.centre[:, None]
        return self.slope @ step - jnp.sum(step * (self.gram @ step), axis=0) / 2


@pytree
class SquaresBlock:
    """The sum over points of -count eta - square exp(-2 eta) / 2, less its value at a `centre`.

    eta is `linear` times theta's first entries, plus `values` times the entries at `index`.
    """

    centre: Array
    linear: Array  # (column, point)
    index: Array  # (entry, point)
    values: Array
    count: Array  # (point,)
    square: Array  # over sigma^2 at the centre

    @classmethod
    def of(
        cls,
        linear: np.ndarray,
        index: np.ndarray,
        values: np.ndarray,
        count: np.ndarray,
        square: np.ndarray,
        centre: np.ndarray,
    ) -> "SquaresBlock":
        """From arrays with the points first, and an `index` counted from the end of the linear part."""
        p, extra = linear.shape[1], (0, bucket(len(count)) - len(count))
        return cls(
            np.pad(centre, (0, padded_size(len(centre) + 4) - len(centre))),
            np.pad(linear.T, ((0, -p % 4), extra)),
            *(np.pad(a.T, ((0, 0), extra)) for a in (index + p, values)),
            *(np.pad(a, extra) for a in (count, square)),
        )

    @property
    def size(self) -> int:
        return len(self.centre)

    def __call__(self, pool: Array) -> Array:
        step = pool - self.centre[:, None]

        def predictor(linear: Array, index: Array, values: Array) -> Array:
            def add(start: Array, eta: Array) -> Array:
                for i in range(width):
                    rows = step.at[index[start * width + i]].get(
                        mode="promise_in_bounds", wrap_negative_indices=False
                    )
                    eta += rows * values[start * width + i][:, None]
                return eta

            width, eta = math.gcd(len(index), 4), linear.T @ step[: len(linear)]
            return jax.lax.fori_loop(0, len(index) // width, add, eta) if len(index) else eta

        def sums(chunk: tuple[Array, ...]) -> Array:
            *design, count, square = chunk
            eta = apart(lambda: predictor(*design), count)
            # Far enough down to reject the proposal, and not so far that padding gives 0 x infinity.
            return -count @ eta - square @ (jnp.exp(-2 * jnp.maximum(eta, -40)) - 1) / 2

        return sum_chunks(sums, (self.linear, self.index, self.values, self.count, self.square), CHUNK_POINTS)
