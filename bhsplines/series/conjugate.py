"""Independent draws for a series prior under a Gaussian likelihood.

The models are nested, so for one scale s a Cholesky factor at the largest J gives every level's
evidence as a cumulative sum. The scale is integrated by the trapezoid rule in log s, on a grid finer
than its spread given the coefficients, where the rule's relative error is about 1e-5 at worst. A draw
takes (J, s) from that table, the coefficients given them, and then s again from its inverse gamma law.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import lapack, solve_triangular

from bhsplines.likelihoods.girsanov import Information
from bhsplines.priors import InverseGamma, Term
from bhsplines.runtime.arrays import Array, namespace, normalised, row
from bhsplines.samplers.blocks.columns import by_value
from bhsplines.samplers.blocks.stacked import times_own_level
from bhsplines.samplers.linalg import inverse_cholesky

COARSE_STEP = 0.5  # of the first scan of log s
NEGLIGIBLE = 18.0  # a log-probability this far under the largest


class SeriesDraw(NamedTuple):
    level: Array  # rows of the term's tables
    log_scale: Array
    coefficients: Array  # (..., size), zero past the level


class ConjugateSeries:
    """The posterior of a `TruncatedSeries` term, given the log-likelihood of its coefficients.

    A lane of a stack, which may be traced, gives the `scale` of its own inverse gamma law, and the fixed
    `sizes` of the two grids of log s.
    """

    def __init__(
        self, term: Term, information: Information, scale: Array = None, sizes: tuple[int, int] | None = None
    ) -> None:
        assert isinstance(term.scale, InverseGamma)
        self.term, self._levels, self._xp = term, term.axis_levels[:, 0], namespace(information.score)
        self._shape, self._scale = term.scale.shape, term.scale.scale if scale is None else scale
        self._weights, gram, xp = term.weights[-1], information.gram, self._xp
        self._score = self._weights * information.score
        self._gram = gram * (self._weights**2 if gram.ndim == 1 else np.outer(self._weights, self._weights))

        def grid(start: Array, stop: Array, step: float, which: int) -> tuple[Array, Array, Array]:
            values = start + step * np.arange(sizes[which] if sizes else math.ceil((stop - start) / step))
            return values, values < stop, values[-1] + step >= stop

        scan, is_used, is_scanned = grid(*self._range(), COARSE_STEP, 0)
        coarse = self._log_table(scan, is_used).max(1)
        # The scan can step over a narrow peak, so keep a cell's neighbours too.
        is_kept = coarse > coarse.max() - NEGLIGIBLE
        first, last = xp.where(is_kept, scan, np.inf).min(), xp.where(is_kept, scan, -np.inf).max()
        self.log_scales, is_used, is_spanned = grid(
            first - COARSE_STEP, last + COARSE_STEP, fine_step(term.size, self._shape), 1
        )
        # The first value is a whole step from the scan, which rounding must not put out of reach.
        is_used &= xp.any(is_kept & (xp.abs(self.log_scales[:, None] - scan) <= COARSE_STEP + 1e-9), axis=1)
        self.table = normalised(self._log_table(self.log_scales, is_used))  # (scales, levels)
        self.is_covered = is_scanned & is_spanned

    @property
    def level_probabilities(self) -> Array:
        return self.table.sum(0)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> SeriesDraw:
        """Independent draws, in arrays that lead with `shape`."""
        count = math.prod(shape)
        flat = self.draw_from(rng.random(count), rng.standard_normal((count, self.term.size)), rng.gamma)
        return SeriesDraw(*(a.reshape(*shape, *a.shape[1:]) for a in flat))

    def draw_from(self, uniform: Array, z: Array, gamma: Callable[[Array], Array]) -> SeriesDraw:
        """A draw for each uniform number and row of normal ones. `gamma` draws with the given shapes."""
        xp, size, below = self._xp, self.term.size, self.table.ravel().cumsum()
        cell, level = xp.divmod(xp.searchsorted(below, uniform * below[-1]), len(self._levels))
        terms = row(self._levels, level)
        # Zeros past a draw's level stay so under back-substitution.
        is_used = np.arange(size) < terms[:, None]
        if xp is np and self._gram.ndim > 1:
            v = np.zeros(z.shape)
            for i, rows in by_value(cell):
                root, pull = self._factor(self.log_scales[i], top := terms[rows].max())
                v[rows, :top] = _solve(root, ((pull + z[rows, :top]) * is_used[rows, :top]).T, "T").T
        else:
            roots, pulls = self._factors(self.log_scales)
            v = (pulls[cell] + z) * is_used
            v = v * roots[cell] if roots.ndim == 2 else times_own_level(v, cell, roots)
        v = v * xp.exp(self.log_scales)[cell, None]
        variance = (self._scale + xp.vecdot(v, v) / 2) / gamma(self._shape + terms / 2)
        return SeriesDraw(level, xp.log(variance) / 2, v * self._weights)

    def _range(self) -> tuple[Array, Array]:
        """Of log s, from where the prior vanishes to past what any coefficient could ask for."""
        xp, shape = self._xp, self._shape
        diagonal = self._gram if self._gram.ndim == 1 else self._gram.diagonal()
        estimates = xp.abs(self._score) / xp.where(diagonal > 0, diagonal, np.inf)
        largest = xp.maximum(estimates.max(), xp.sqrt(self._scale / shape))
        lowest = xp.log(self._scale / (shape + self.term.size / 2)) / 2 - 2
        return lowest, xp.log(largest) + 2 + NEGLIGIBLE / (1 + 2 * shape)

    def _factor(self, log_scale: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """L with L L' = I + s^2 G, and L^-1 s m, as far as rounding leaves the matrix positive."""
        precision = math.exp(2 * log_scale) * self._gram[:size, :size]
        precision.flat[:: size + 1] += 1
        root, failed_at = lapack.dpotrf(precision.T, lower=True, clean=False, overwrite_a=True)
        if failed_at:
            return self._factor(log_scale, failed_at - 1)
        return root, _solve(root, math.exp(log_scale) * self._score[:size], "N")

    def _factors(self, log_scales: Array) -> tuple[Array, Array]:
        """L^-1 and L^-1 s m at every scale, for a diagonal G or a traced one."""
        xp, scales = self._xp, self._xp.exp(log_scales)[:, None]
        if self._gram.ndim == 1:
            roots = 1 / xp.sqrt(1 + scales**2 * self._gram)
            return roots, roots * scales * self._score
        roots = jax.vmap(inverse_cholesky)(np.eye(self.term.size) + scales[..., None] ** 2 * self._gram)
        return roots, scales * (roots @ self._score)

    def _log_table(self, log_scales: Array, is_used: Array) -> Array:
        """The unnormalised log p(log s, J | data): (scales, levels)."""
        xp = self._xp
        if xp is np and self._gram.ndim > 1:
            gains = np.full((len(log_scales), self.term.size), -np.inf)
            for i in np.flatnonzero(is_used):
                root, pull = self._factor(log_scales[i], self.term.size)
                gains[i, : len(pull)] = pull**2 / 2 - np.log(root.diagonal())
        else:
            roots, pulls = self._factors(log_scales)
            gains = pulls**2 / 2 + xp.log(roots if roots.ndim == 2 else roots.diagonal(0, 1, 2))
            gains = xp.where(is_used[:, None] & ~xp.isnan(gains), gains, -np.inf)
        of_scale = -2 * self._shape * log_scales - self._scale * xp.exp(-2 * log_scales)
        return gains.cumsum(1)[:, self._levels - 1] + self.term.log_level_prior + of_scale[:, None]


def fine_step(size: int, shape: float) -> float:
    """In log s: 1.3 of its sds given this many coefficients, under an inverse gamma law of this shape."""
    return 1.3 / math.sqrt(2 * size + 4 * shape)


def _solve(root: np.ndarray, right: np.ndarray, trans: str) -> np.ndarray:
    return solve_triangular(root, right, trans=trans, lower=True, check_finite=False)
