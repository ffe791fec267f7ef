"""A block's coefficients, theta, and its design: linear columns, then each term's common basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bhsplines.bases.common import CommonBasis, Levels
from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix, spans
from bhsplines.priors import LinearPrior, Term
from bhsplines.runtime.arrays import Array, added
from bhsplines.runtime.stacks import vecmat


class Quadratic(NamedTuple):
    """The log-likelihood score @ theta - theta @ gram @ theta / 2."""

    gram: Array
    score: Array

    def with_prior(self, prior: LinearPrior) -> "Quadratic":
        """With the normal prior of the leading entries added."""
        own = slice(prior.target.shape[-1])
        return Quadratic(
            added(self.gram, (..., own, own), prior.root.mT @ prior.root),
            added(self.score, (..., own), vecmat(prior.target, prior.root)),
        )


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

    @cached_property
    def lifted(self) -> tuple[np.ndarray, np.ndarray]:
        """That map at every level, padded to (level, common basis, parameter); and how many each uses."""
        used = np.array([matrix.shape[1] for matrix in self.term.matrices])
        lifted = np.zeros((len(used), self.common.size, max(used.max(), 1)))
        for own, levels, matrix in zip(lifted, self.levels, self.term.matrices, strict=True):
            own[:, : matrix.shape[1]] = self.common.lift(levels, matrix)
        return lifted, used

    def lift(self, level: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Draws (draw, coefficient), each of its own row `level`, on the common basis: (size, draw)."""
        lifted = np.empty((len(level), self.common.size))
        for row, draws in by_value(level):
            lifted[draws] = self.common.lift(self.levels[row], coefficients[draws].T).T
        return lifted.T


@dataclass(frozen=True, eq=False)
class Layout:
    """Theta holds the linear coefficients, and then each term's on its common basis.

    The parameters are the linear coefficients, and then each term's v ~ N(0, s^2 I) at its finest level.
    """

    linear_size: int
    spaces: tuple[Space, ...]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each term stands in theta."""
        return spans([space.common.size for space in self.spaces], self.linear_size)

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.spaces else self.linear_size

    @cached_property
    def top(self) -> BlockDiagonal:
        """The map from the parameters to theta."""
        return BlockDiagonal((self.linear_size, *(space.top for space in self.spaces)))

    @property
    def parameter_spans(self) -> list[slice]:
        return self.top.columns[1:]

    @cached_property
    def owners(self) -> np.ndarray:
        """(term, parameter): one where the parameter is the term's."""
        owners = np.zeros((len(self.spaces), self.top.width))
        for row, own in zip(owners, self.parameter_spans, strict=True):
            row[own] = 1.0
        return owners

    @cached_property
    def typical_scales(self) -> np.ndarray:
        """Each term's log-scale under its prior."""
        return np.array([space.term.scale.typical_log_scale() for space in self.spaces])  # type: ignore[union-attr]

    def in_parameters(self, quadratic: Quadratic) -> Quadratic:
        return Quadratic(self.top.around(quadratic.gram), self.top.after(quadratic.score))


@dataclass(frozen=True, eq=False)
class Columns(Layout):
    """A layout, with the design that theta multiplies."""

    matrix: Any  # a `DesignMatrix`, or a `StackedMatrix`

    @classmethod
    def of(
        cls, linear: DesignMatrix, spaces: Sequence[Space], x: Sequence, by: Sequence, cells: Sequence = ()
    ) -> "Columns":
        """`x` (d, points) on the unit cube, and the multipliers `by` or None, are given for each term.

        Where `cells` numbers the points for a term, those of one number share their average `x`.
        """
        parts, blocks = [], []
        block: np.ndarray | int
        for space, covariates, multiplier, cell in zip(spaces, x, by, cells or [None] * len(x), strict=True):
            if cell is None:
                part, block = space.common.design(covariates), space.common.size
            else:
                part, block = space.common.design_by_cells(covariates, cell)
            parts.append(part.times(multiplier))
            blocks.append(block)
        return cls(linear.width, tuple(spaces), linear.beside(parts, blocks))

    @cached_property
    def of_parameters(self) -> Any:
        return self.matrix.times(self.top)

    @cached_property
    def dense(self) -> np.ndarray:
        """`of_parameters`, as an array."""
        return self.of_parameters.to_dense()


def by_value(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each whole number that occurs in `codes`, with its positions."""
    order, counts = np.argsort(codes, kind="stable"), np.bincount(codes).tolist()
    return [(code, order[span]) for code, span in enumerate(spans(counts)) if span.stop > span.start]
