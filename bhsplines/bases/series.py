"""Nested families of functions on [0, 1], whose level is the number of terms J."""

import math
from dataclasses import dataclass

import numpy as np

from bhsplines import checks
from bhsplines.runtime.arrays import Array, namespace

KINDS = ("fourier", "cosine", "legendre", "haar", "schauder")


def series_basis(x: Array, size: int, kind: str = "legendre", *, periodic: bool = False) -> Array:
    """Evaluate the first `size` functions of a series basis at points `x` of [0, 1], on NumPy or JAX.

    Every basis starts with the constant 1, and all but Faber-Schauder's are orthonormal.

    Parameters
    ----------
    x
        Points, of any shape.
    size
        The number of functions.
    kind
        "fourier": the cosine and then the sine of each frequency. "cosine": half-waves. "legendre":
        polynomials. "haar": step wavelets. "schauder": 2x - 1, then dyadic hats of height 1.
    periodic
        Leave out Faber-Schauder's 2x - 1, so that the two ends match.

    Returns
    -------
    An array of shape `x.shape + (size,)`.

    Examples
    --------
    >>> series_basis([0.25, 1.0], 4, "schauder")
    array([[ 1. , -0.5,  0.5,  1. ],
           [ 1. ,  1. ,  0. ,  0. ]])
    """
    checks.one_of("basis", kind, KINDS)
    xp = namespace(x)
    x = xp.asarray(x) * 1.0
    return SeriesBasis(size, kind, periodic).features(x.reshape(-1, 1)).T.reshape(*x.shape, size)


@dataclass(frozen=True)
class SeriesBasis:
    """The first `size` functions of `series_basis`, as a `Basis`."""

    size: int
    kind: str
    periodic: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def features(self, x: Array) -> Array:
        xp, x, index = namespace(x), x.T, np.arange(1, self.size)[:, None]
        if self.kind == "fourier":
            rest = math.sqrt(2) * xp.cos(np.pi * (2 * ((index + 1) // 2) * x - (index % 2 == 0) / 2))
        elif self.kind == "cosine":
            rest = math.sqrt(2) * xp.cos(np.pi * index * x)
        elif self.kind == "legendre":
            rest = np.sqrt(2 * index + 1) * _legendre(2 * x - 1, self.size)[1:]
        elif self.kind == "haar":
            count, position = _dyadic(index, xp.minimum(x, 1 - 2.0**-24))  # 1 belongs to the last step
            rest = np.sqrt(count) * xp.where(position < 0.5, 1, -1) * ((position >= 0) & (position < 1))
        else:
            rest = xp.maximum(1 - xp.abs(2 * _dyadic(index, x)[1] - 1), 0)
            rest = rest if self.periodic else xp.concatenate([2 * x - 1, rest])[: self.size - 1]
        return xp.concatenate([xp.ones_like(x), rest])

    def design(self, features: Array, levels: Array) -> Array:
        return features * self._is_used(levels)[:, None]

    def evaluate(self, coefficients: Array, features: Array, levels: Array) -> Array:
        return (coefficients * self._is_used(levels)) @ features

    def _is_used(self, levels: Array) -> Array:
        return np.arange(self.size) < levels[0]


def _legendre(x: Array, size: int) -> Array:
    """Bonnet's recursion, for x of shape (1, points)."""
    xp = namespace(x)
    rows = [xp.ones_like(x), x]
    for k in range(1, size - 1):
        rows.append((2 * k + 1) / (k + 1) * x * rows[k] - k / (k + 1) * rows[k - 1])
    return xp.concatenate(rows[:size])


def _dyadic(index: np.ndarray, x: Array) -> tuple[np.ndarray, Array]:
    """Wavelet 2^l + k lives on the k-th of 2^l intervals. Returns 2^l, and x in that interval's units."""
    count = 2.0 ** np.floor(np.log2(index))
    return count, count * x - (index - count)
