"""Proposals of the mean's linear coefficients under each proposal's own sigma.

Where few rows decide sigma, as in small groups, the mean's spread changes much from one proposal to the
next, and one normal law for them all is seldom accepted.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhsplines.bases.design_matrix import CHUNK_CELLS, DesignMatrix
from bhsplines.likelihoods.laws import JointLaw
from bhsplines.priors import LinearPrior
from bhsplines.samplers.blocks.coupling import solve_transposed

MOST_PRODUCTS = 4_000_000  # rows x pairs of columns; with more, a proposal costs more than it gains


@dataclass(frozen=True, eq=False)
class GivenSigma:
    """One weighted least-squares step, which under normal errors is the exact conditional law."""

    matrices: tuple[DesignMatrix, ...]  # the mean's and log sigma's
    places: tuple[np.ndarray, ...]  # theirs and the law's parameter's, in theta
    size: int  # of the mean's linear part, with which theta begins
    y: np.ndarray
    weight: np.ndarray
    law: type[JointLaw]
    prior: LinearPrior

    @property
    def work(self) -> float:
        return len(self.y) * (self.size**2 / 12 + 100) + self.size**3 / 2

    @property
    def is_affordable(self) -> bool:
        return 0 < len(self.y) * self.size**2 / 2 <= MOST_PRODUCTS and self.prior.box is None

    def redraw(self, theta: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Replace the coefficients in `theta` (proposal, size). Returns the log-Jacobian from `z`."""
        step = max(CHUNK_CELLS // len(self.y), 32)
        return np.concatenate(
            [self._redraw(theta[i : i + step], z[i : i + step]) for i in range(0, len(z), step)]
        )

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The linear columns, their products in pairs, and where each stands in a lower triangle.

        A proposal needs only single precision.
        """
        columns, pairs = self.matrices[0].to_dense()[:, : self.size], np.tril_indices(self.size)
        places, short = np.zeros((self.size + 1,) * 2, int), columns.astype(np.float32)
        places[pairs] = np.arange(len(pairs[0]))
        return columns, short[:, pairs[0]] * short[:, pairs[1]], places

    def _redraw(self, theta: np.ndarray, z: np.ndarray) -> np.ndarray:
        (columns, products, pairs), k = self._columns, self.size
        mean, eta = (
            matrix @ theta[:, own].T for matrix, own in zip(self.matrices, self.places, strict=False)
        )
        per_scale = np.exp(-eta.clip(-30, 30)) * np.sqrt(self.weight)[:, None]
        law = self.law.at(theta[:, self.places[2]].sum(1).clip(-5, 10))
        standardised = (self.y[:, None] - mean) * per_scale
        of_residual, of_weight = law.working(standardised)
        root, weights = self.prior.root[:k, :k], of_weight * per_scale**2
        matrix = (weights.T.astype(np.float32) @ products).take(pairs, axis=1).astype(float)
        matrix[:, :k, :k] += root.T @ root
        matrix[:, k, :k] = (of_residual * standardised * per_scale * of_weight).T @ columns
        matrix[:, k, :k] += (self.prior.target[:k] - theta[:, :k] @ root.T) @ root
        diagonal = np.einsum("ijj->ij", matrix)
        diagonal[:, :k] += 1e-6 * diagonal[:, :k].sum(1, keepdims=True)  # covers single precision's rounding
        diagonal[:, k] = 1e300  # the pull stands as a last row, as in `coupling.Conditional`
        factor = np.linalg.cholesky(matrix)
        theta[:, :k] += solve_transposed(factor, factor[:, k, :k] + z)
        return -np.log(np.einsum("ijj->ij", factor)[:, :k]).sum(1)
