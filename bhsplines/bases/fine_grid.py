"""One fine grid that stands between the rows and the cubic splines of every level.

A function is known at the grid's nodes and interpolated from there to the rows. The interpolation does
not depend on the level, so it serves many levels at once, and its transpose turns a sum over the rows
into a sum over the nodes.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bhsplines.bases.protocol import Basis
from bhsplines.bases.splines import SplineBasis, bspline_basis, local_basis
from bhsplines.runtime.arrays import Array

ORDER = 4  # cubic, as the default terms are
CELLS_PER_INTERVAL = 3  # of the finest level; a spline whose level divides the cells is reproduced exactly
POINTS_PER_NODE = 4  # with fewer, the points themselves are about as cheap


class FineGrid(NamedTuple):
    """Cubic spline interpolation on `cells` equal intervals of each axis."""

    cells: tuple[int, ...]

    @classmethod
    def under(cls, basis: Basis, points: int, refinement: int = 1) -> "FineGrid | None":
        """The grid for a basis at this many points, or None where it has no use."""
        if not isinstance(basis, SplineBasis) or basis.order < ORDER:
            return None
        cells = tuple(
            refinement * CELLS_PER_INTERVAL * max(size + 1 - basis.order, 4) for size in basis.shape
        )
        return cls(cells) if points >= POINTS_PER_NODE * max(cells) else None

    @property
    def nodes(self) -> list[np.ndarray]:
        """Along each axis."""
        return [_axis(cells)[0] for cells in self.cells]

    def fit(self, values: Array) -> Array:
        """The coefficients that interpolate (nodes, functions) values on a grid of one axis."""
        return _axis(*self.cells)[1] @ values

    def interpolate(self, coefficients: Array, x: Array) -> Array:
        """The functions of `fit` at `x`: (points, functions)."""
        start, weights = local_basis(x, self.cells[0], ORDER, True)
        return sum(
            coefficients[i:].at[start].get(mode="promise_in_bounds", wrap_negative_indices=False) * w[:, None]
            for i, w in enumerate(weights)
        )

    def lump(self, x: Array, weights: Array) -> Array:
        """Move (quantities, points) weights at `x` (d, points) to the nodes: (quantities, *nodes)."""
        *first, last = (bspline_basis(u, cells, order=ORDER) for u, cells in zip(x, self.cells, strict=True))
        for basis in first:
            weights = weights[..., None, :] * jnp.expand_dims(basis.T, range(weights.ndim - 1))
        lumped = weights @ last
        for cells in self.cells:
            lumped = jnp.tensordot(lumped, _axis(cells)[1], (1, 0))
        return lumped

    def sums(self, basis: Any, weight: Array, others: Array, levels: Array) -> tuple[Array, Array]:
        """A `SplineBasis`'s Gram matrix under the lumped `weight`, and its sums with the lumped `others`."""
        d, size = len(self.cells), math.prod(basis.shape)
        for axis, (nodes, count) in enumerate(zip(self.nodes, basis.shape, strict=True)):
            factor = bspline_basis(nodes, levels[axis], order=basis.order, clamped=basis.clamped, size=count)
            weight = jnp.einsum("n...,ni,nj->...ij", weight, factor, factor)
            others = jnp.tensordot(others, factor, (1, 0))
        gram = weight.transpose(*range(0, 2 * d, 2), *range(1, 2 * d, 2))
        return gram.reshape(size, size), others.reshape(-1, size)


@functools.lru_cache(maxsize=16)
def _axis(cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Greville's points, and the map from values there to the interpolating spline's coefficients."""
    knots = np.arange(2 - ORDER, cells + ORDER - 1).clip(0, cells) / cells
    nodes = np.convolve(knots, np.ones(ORDER - 1) / (ORDER - 1), "valid")
    inverse = np.linalg.inv(bspline_basis(nodes, cells, order=ORDER))
    return nodes, inverse * (np.abs(inverse) > 1e-20)  # smaller entries would make slow subnormal products
