"""What a term needs from its family of functions."""

from typing import Protocol

from bhsplines.runtime.arrays import Array


class Basis(Protocol):
    """Functions on the unit cube, indexed by one level per axis. Hashable; works on NumPy and JAX.

    Points run along the last axis of features and designs.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """The padded number of functions along each axis; coefficients are this grid, flattened."""

    def __hash__(self) -> int: ...

    def features(self, x: Array) -> Array:
        """All that can be worked out from `x` (points, d) before the level is known: (..., points)."""

    def design(self, features: Array, levels: Array) -> Array:
        """The functions at `levels` (d,), with zeros for padding: (functions, points)."""

    def evaluate(self, coefficients: Array, features: Array, levels: Array) -> Array:
        """`coefficients @ design(features, levels)`, by the quickest route: (points,)."""
