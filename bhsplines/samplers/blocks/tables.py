"""One term's Gaussian approximations at every level, and the table that its levels and scales come from."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from bhsplines.samplers.blocks.columns import Columns, Quadratic, Space
from bhsplines.samplers.blocks.ridge import (
    SCAN,
    Ridge,
    evidence_parts,
    from_theta,
    inverse_root,
    parameter_spans,
)
from bhsplines.samplers.reversible_jump import JumpProposal, term_proposal
from bhsplines.samplers.term_frames import SCALE_CELLS

LEFT_TO_TAILS = 2e-3  # of a log-scale's mass on each side, which the end cells cover
PRIOR_COUNT = 10.0  # proposals of average weight that a correction adds to each level and to each cell


class Spectrum(NamedTuple):
    """At each level, the directions in which a term's likelihood and prior are both diagonal."""

    curvature: np.ndarray  # (levels, size): the largest first, and zero for padding
    pull: np.ndarray
    directions: list[np.ndarray]  # per level, (coefficient, direction)

    @classmethod
    def of(cls, space: Space, quadratic: Quadratic) -> "Spectrum":
        """For a log-likelihood on the term's common basis."""
        matrices, grams, directions = space.term.matrices, space.common.grams(quadratic.gram), []
        curvature, pull = np.zeros((2, len(matrices), space.term.size))
        generic = np.cos(np.arange(space.term.size) ** 2)  # a direction that no symmetry singles out
        for row, (levels, matrix) in enumerate(zip(space.levels, matrices, strict=True)):
            values, vectors = np.linalg.eigh(matrix.T @ grams(levels) @ matrix)
            # Rounding decides an eigenvector's sign, and must not decide the draws.
            vectors *= np.copysign(1.0, generic[: len(vectors)] @ vectors)
            directions.append(matrix @ vectors[:, ::-1])
            curvature[row, : len(values)] = values[::-1]
            pull[row, : len(values)] = space.common.lower(levels, quadratic.score[:, None]).T @ directions[-1]
        is_seen = curvature > 1e-14 * curvature.max()  # the rest is rounding
        return cls(curvature * is_seen, pull * is_seen, directions)


class Table(NamedTuple):
    """An approximation to the log posterior of a term's level and of the cell of its log-scale."""

    log_weights: np.ndarray  # (levels, cells)
    lowest: float
    width: float

    @classmethod
    def of(cls, space: Space, spectrum: Spectrum) -> "Table":
        term = space.term

        def at(log_scales: np.ndarray) -> np.ndarray:
            explained, occam = evidence_parts(spectrum.curvature, spectrum.pull, log_scales)
            return (explained - occam) / 2 + term.log_hyperprior(np.arange(len(occam))[:, None], log_scales)

        scan = term.scale.typical_log_scale() + SCAN[::3]  # type: ignore[union-attr]
        below = np.cumsum(softmax(at(scan)).sum(0))
        first, last = scan[np.searchsorted(below, [LEFT_TO_TAILS, 1 - LEFT_TO_TAILS])] + (
            scan[1] - scan[0]
        ) * np.array([-1, 1])
        width = (last - first) / SCALE_CELLS
        return cls(at(first + width * (np.arange(SCALE_CELLS) + 0.5)), first, width)

    @property
    def log_scales(self) -> np.ndarray:
        """The middle of each cell."""
        return self.lowest + self.width * (np.arange(SCALE_CELLS) + 0.5)

    @property
    def probabilities(self) -> np.ndarray:
        return softmax(self.log_weights)

    def proposal(self, power: float) -> JumpProposal:
        return term_proposal(self.log_weights, self.lowest, self.width, power)

    def corrected(self, level: np.ndarray, log_scale: np.ndarray, weights: np.ndarray) -> "Table":
        """Move the margins towards those of weighted draws, as far as there are enough draws to show them."""
        cell = ((log_scale - self.lowest) / self.width).clip(0, SCALE_CELLS - 1).astype(int)
        count, table = 1 / (weights @ weights), self
        for axis, codes in enumerate((level, cell)):
            expected = count * table.probabilities.sum(1 - axis)
            seen = count * np.bincount(codes, weights, len(expected))
            if axis:
                seen, expected = (8 * gaussian_filter1d(values, 3.0) for values in (seen, expected))
            change = np.log((seen + PRIOR_COUNT) / (expected + PRIOR_COUNT))
            table = table._replace(log_weights=table.log_weights + np.expand_dims(change, 1 - axis))
        return table


def others_integrated_out(columns: Columns, quadratic: Quadratic, ridge: Ridge, index: int) -> Quadratic:
    """One term's log-likelihood, with the linear part and the other terms of the ridge fit integrated out."""
    own, others = (
        columns.spans[index],
        np.delete(np.arange(len(ridge.parameters)), parameter_spans(columns)[index]),
    )
    root = inverse_root((ridge.likelihood.gram + np.diag(ridge.prior_precision))[np.ix_(others, others)])
    cross = root.T @ from_theta(columns, quadratic.gram[:, own])[others]
    score = quadratic.score[own] - (ridge.likelihood.score[others] @ root) @ cross
    return Quadratic(quadratic.gram[own, own] - cross.T @ cross, score)
