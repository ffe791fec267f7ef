"""Independent draws for a series prior under a Gaussian likelihood.

The models are nested, so for one scale s a Cholesky factor at the largest J gives every level's
evidence as a cumulative sum. The scale is integrated by the trapezoid rule in log s, on a grid finer
than its spread given the coefficients, where the rule's relative error is about 1e-5 at worst. A draw
takes (J, s) from that table, the coefficients given them, and then s again from its inverse gamma law.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import softmax

from bhsplines.likelihoods.girsanov import Information
from bhsplines.priors import InverseGamma, Term

COARSE_STEP = 0.5  # of the first scan of log s
NEGLIGIBLE = 18.0  # a log-probability this far under the largest


class SeriesDraw(NamedTuple):
    level: np.ndarray  # rows of the term's tables
    log_scale: np.ndarray
    coefficients: np.ndarray  # (..., size), zero past the level


class ConjugateSeries:
    """The posterior of a `TruncatedSeries` term, given the log-likelihood of its coefficients."""

    def __init__(self, term: Term, information: Information) -> None:
        assert isinstance(term.scale, InverseGamma)
        self.term, self._law, self._levels = term, term.scale, term.axis_levels[:, 0]
        self._weights, gram = term.weights[-1], information.gram
        self._score = self._weights * information.score
        self._gram = gram * (self._weights**2 if gram.ndim == 1 else np.outer(self._weights, self._weights))

        scan = self._scan()
        coarse = self._log_table(scan)
        # The scan can step over a narrow peak, so keep a cell's neighbours too.
        kept = scan[coarse.max(1) > coarse.max() - NEGLIGIBLE]
        step = 1.3 / math.sqrt(2 * term.size + 4 * self._law.shape)
        grid = np.arange(kept[0] - COARSE_STEP, kept[-1] + COARSE_STEP, step)
        self.log_scales = grid[np.abs(grid[:, None] - kept).min(1) <= COARSE_STEP]
        self.table = softmax(self._log_table(self.log_scales))  # (scales, levels)

    @property
    def level_probabilities(self) -> np.ndarray:
        return self.table.sum(0)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> SeriesDraw:
        """Independent draws, in arrays that lead with `shape`."""
        count, size = math.prod(shape), self.term.size
        cell, level = np.divmod(rng.choice(self.table.size, count, p=self.table.ravel()), len(self._levels))
        terms, v = self._levels[level], np.zeros((count, size))
        for i in np.unique(cell):
            rows = np.flatnonzero(cell == i)
            scale, top = math.exp(self.log_scales[i]), terms[rows].max()
            root, pull = self._factor(scale, top)
            # Zeros past a draw's level stay zeros under back-substitution.
            z = (pull + rng.standard_normal((len(rows), top))) * (np.arange(top) < terms[rows, None])
            v[rows, :top] = scale * (z / root if root.ndim == 1 else _solve(root, z.T, "T").T)
        variance = (self._law.scale + (v * v).sum(1) / 2) / rng.gamma(self._law.shape + terms / 2)
        return SeriesDraw(
            level.reshape(shape), np.log(variance).reshape(shape) / 2, (v * self._weights).reshape(*shape, -1)
        )

    def _scan(self) -> np.ndarray:
        """Values of log s from where the prior vanishes to past what any coefficient could ask for."""
        shape, diagonal = self._law.shape, self._gram if self._gram.ndim == 1 else np.diag(self._gram)
        lowest = math.log(self._law.scale / (shape + self.term.size / 2)) / 2 - 2
        estimates = np.abs(self._score[diagonal > 0]) / diagonal[diagonal > 0]
        largest = max(np.max(estimates, initial=0.0), math.sqrt(self._law.scale / shape))
        return np.arange(lowest, math.log(largest) + 2 + NEGLIGIBLE / (1 + 2 * shape), COARSE_STEP)

    def _factor(self, scale: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """L with L L' = I + s^2 G, and L^-1 s m, as far as rounding leaves the matrix positive."""
        if self._gram.ndim == 1:
            root = np.sqrt(1 + scale**2 * self._gram[:size])
            return root, scale * self._score[:size] / root
        precision = scale**2 * self._gram[:size, :size]
        precision.flat[:: size + 1] += 1
        root, failed_at = lapack.dpotrf(precision.T, lower=True, clean=False, overwrite_a=True)
        if failed_at:
            return self._factor(scale, failed_at - 1)
        return root, _solve(root, scale * self._score[:size], "N")

    def _log_table(self, log_scales: np.ndarray) -> np.ndarray:
        """The unnormalised log p(log s, J | data): (scales, levels)."""
        evidence = np.full((len(log_scales), self.term.size), -np.inf)
        for row, log_scale in zip(evidence, log_scales, strict=True):
            root, pull = self._factor(math.exp(log_scale), self.term.size)
            row[: len(pull)] = np.cumsum(pull**2 / 2 - np.log(root if root.ndim == 1 else root.diagonal()))
        of_scale = -2 * self._law.shape * log_scales - self._law.scale * np.exp(-2 * log_scales)
        return evidence[:, self._levels - 1] + self.term.log_level_prior + of_scale[:, None]


def _solve(root: np.ndarray, right: np.ndarray, trans: str) -> np.ndarray:
    return solve_triangular(root, right, trans=trans, lower=True, check_finite=False)
