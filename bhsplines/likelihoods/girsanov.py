"""The log-likelihood f'm - f'Gf/2 of a series' coefficients f, from the steps of a path.

m_j = sum psi_j(X) dX / sigma(X)^2 and G_jk = sum psi_j(X) psi_k(X) dt / sigma(X)^2, each at the left
end of a step. Products of basis functions are interpolated at Chebyshev nodes in many cells, which is
exact for piecewise linear bases and good to about ten digits for the rest. So the steps are passed
over once, at a cost that does not grow with the number of functions.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from bhsplines.bases.series import SeriesBasis
from bhsplines.runtime.arrays import Array

CHUNK = 16_384  # steps handled at once
SMOOTH_NODES = 12  # in a cell, which holds about a wave of any product of two functions
PIECEWISE_NODES = {"haar": 1, "schauder": 3}


class Information(NamedTuple):
    """A log-likelihood score @ f - f @ gram @ f / 2."""

    score: Array  # (size,)
    gram: Array  # (size, size), or (size,) where it is diagonal


def girsanov(basis: SeriesBasis, x: np.ndarray, increment: np.ndarray, duration: np.ndarray) -> Information:
    """m and G, for steps that start at `x` in [0, 1]. Divide `increment` and `duration` by sigma^2 first.

    Examples
    --------
    >>> girsanov(SeriesBasis(2, "haar"), np.array([0.1, 0.9]), np.array([3.0, 1.0]), np.ones(2)).score
    array([4., 2.])
    """
    # A power of two, so that the joints of the wavelets lie between cells.
    cells, nodes = 2 ** (basis.size - 1).bit_length() * 2, PIECEWISE_NODES.get(basis.kind, SMOOTH_NODES)
    if len(x) > cells * nodes:
        # Polynomials wiggle evenly in the angle, and ever faster in x towards the ends.
        by_angle = basis.kind == "legendre"
        x, (increment, duration) = _to_nodes(x, (increment, duration), cells, nodes, by_angle)
    design = basis.features(x[:, None])
    return Information(design @ increment, (design * duration) @ design.T)


def _to_nodes(
    x: np.ndarray, values: tuple[np.ndarray, ...], cells: int, nodes: int, by_angle: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and weights on them whose sums against smooth functions are those of `values` at `x`."""
    moments = np.zeros((len(values), cells, nodes))
    for start in range(0, len(x), CHUNK):
        part = slice(start, start + CHUNK)
        position = cells * (np.arccos(1 - 2 * x[part]) / np.pi if by_angle else x[part])
        cell = np.minimum(position.astype(np.intp), cells - 1)
        for degree, polynomial in enumerate(chebyshev.chebvander(2 * (position - cell) - 1, nodes - 1).T):
            for total, value in zip(moments, values, strict=True):
                total[:, degree] += np.bincount(cell, polynomial * value[part], cells)
    local = chebyshev.chebpts1(nodes)
    weights = moments @ np.linalg.inv(chebyshev.chebvander(local, nodes - 1))
    position = ((np.arange(cells)[:, None] + (local + 1) / 2) / cells).ravel()
    return (1 - np.cos(np.pi * position)) / 2 if by_angle else position, weights.reshape(len(values), -1)
