"""One term's Gaussian approximations at every level, and the table that its levels and scales come from."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bhsplines.bases import Basis
from bhsplines.priors import Term
from bhsplines.runtime.arrays import Array, namespace, normalised
from bhsplines.runtime.threads import cores, in_threads
from bhsplines.samplers.blocks.columns import Layout, Quadratic, Space
from bhsplines.samplers.blocks.ridge import SCAN, Ridge, evidence_parts
from bhsplines.samplers.reversible_jump import JumpProposal, term_proposal
from bhsplines.samplers.term_frames import SCALE_CELLS
from bhsplines.samplers.whitened import probe_points

LEFT_TO_TAILS = 2e-3  # of a log-scale's mass on each side, which the end cells cover
THREAD_SIZE = 50  # parameters, from which a level takes long enough to share the levels among threads
PRIOR_COUNT = 10.0  # proposals of average weight that a correction adds to each level and to each cell
# Where a table is approximate, its evidence is flattened, so that its tails cover the target's: a little
# in most proposals, more once it has needed correcting, and much in a defensive share of the proposals.
POWER, CORRECTED_POWER, DEFENSIVE_POWER = 0.95, 0.85, 0.4
_NEARBY = np.exp(-(np.subtract.outer(*[np.arange(SCALE_CELLS)] * 2) ** 2) / 18)  # cells within about three


@dataclass(frozen=True, eq=False)
class Spectrum:
    """At each level, the directions in which a term's likelihood and prior are both diagonal."""

    space: Space
    curvature: np.ndarray  # (levels, size): the largest first, and zero for padding
    pull: np.ndarray
    directions: list[np.ndarray]  # per level, (direction, coefficient)
    _lifted: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, space: Space, quadratic: Quadratic) -> "Spectrum":
        """For a log-likelihood on the term's common basis."""
        matrices, lowered = space.term.matrices, space.common.lowered(*quadratic)
        curvature, pull = np.zeros((2, len(matrices), space.term.size))

        def at(row: int) -> np.ndarray:
            (gram, score), matrix = (
                lowered(space.levels[row]),
                space.common.unpadded(space.levels[row], matrices[row]),
            )
            values, vectors = np.linalg.eigh(matrix.T @ gram @ matrix)
            vectors = signed(vectors).T[::-1].copy()
            curvature[row, : len(values)], pull[row, : len(values)] = values[::-1], vectors @ (score @ matrix)
            return vectors @ matrices[row].T

        directions = in_threads(at, range(len(matrices)), cores() if space.term.size > THREAD_SIZE else 1)
        is_seen = curvature > 1e-14 * curvature.max()  # the rest is rounding
        return cls(space, curvature * is_seen, pull * is_seen, directions)

    def coefficients_and_probes(self, row: int, v: np.ndarray) -> np.ndarray:
        """From (count, direction) at one level to the term's coefficients, and its values at the probes."""
        own = np.dot(v[:, : len(self.directions[row])], self.directions[row])
        return np.concatenate([own, own @ _probes(self.space.term.basis, self.space.levels[row])], axis=1)

    def lift(self, row: int, v: np.ndarray) -> np.ndarray:
        """From (count, direction) at one level to (count, common basis)."""
        directions, levels, common = self.directions[row], self.space.levels[row], self.space.common
        if len(levels) > 1:  # a tensor's lifted directions would take too much memory
            return common.lift(levels, (v[:, : len(directions)] @ directions).T).T
        if (lifted := self._lifted.get(row)) is None:
            lifted = self._lifted[row] = common.lift(levels, directions.T).T
        return np.dot(v[:, : len(directions)], lifted)

    def slopes(self, functions: np.ndarray, count: int) -> np.ndarray:
        """Of linear `functions` of the common basis, in the first directions: (level, function, count)."""
        slopes, common = np.zeros((len(self.directions), len(functions), count)), self.space.common
        for row, levels in enumerate(self.space.levels if slopes.size else ()):
            directions = common.unpadded(levels, self.directions[row][:count].T)
            slopes[row, :, : directions.shape[1]] = common.lower(levels, functions.T).T @ directions
        return slopes

    def data_shares(self, table: "Table") -> np.ndarray:
        """The posterior average of the data's share in each direction's precision."""
        law, variance = (
            table.probabilities.reshape(len(self.curvature), -1, 4).sum(2),
            np.exp(2 * table.log_scales[2::4]),
        )
        ratio = self.curvature[:, None] * variance[:, None]
        return np.tensordot(law, ratio / (1 + ratio))


class Table(NamedTuple):
    """An approximation to the log posterior of a term's level and of the cell of its log-scale."""

    log_evidence: Array  # (levels, cells)
    log_prior: Array
    lowest: Array
    width: Array
    power: float = POWER

    @classmethod
    def of(cls, term: Term, curvature: Array, pull: Array) -> "Table":
        """From the likelihood along each level's directions, as in a `Spectrum`."""
        xp, levels = namespace(curvature), np.arange(curvature.shape[-2])[:, None]

        def at(log_scales: Array) -> tuple[Array, Array]:
            explained, occam = evidence_parts(curvature, pull, log_scales[..., None, :])
            return (explained - occam) / 2, term.log_hyperprior(levels, log_scales[..., None, :])

        scan = term.scale.typical_log_scale() + SCAN[::3]  # type: ignore[union-attr]
        below, step = xp.cumsum(normalised(xp.add(*at(scan)), (-2, -1)).sum(-2), -1), scan[1] - scan[0]
        first = scan[0] + step * (xp.sum(below < LEFT_TO_TAILS, axis=-1) - 1)
        width = (scan[0] + step * (xp.sum(below < 1 - LEFT_TO_TAILS, axis=-1) + 1) - first) / SCALE_CELLS
        return cls(*at(first[..., None] + width[..., None] * (np.arange(SCALE_CELLS) + 0.5)), first, width)

    @property
    def log_scales(self) -> np.ndarray:
        """The middle of each cell."""
        return self.lowest + self.width * (np.arange(SCALE_CELLS) + 0.5)

    @property
    def log_weights(self) -> Array:
        return self.log_evidence + self.log_prior

    @property
    def probabilities(self) -> Array:
        return normalised(self.log_weights, (-2, -1))

    def proposal(self, defensive: float) -> JumpProposal:
        """For one data set, with this defensive share, which is zero where the table is exact."""
        if defensive:
            usual, flat = (
                normalised(k * self.log_evidence + self.log_prior) for k in (self.power, DEFENSIVE_POWER)
            )
            law = (1 - defensive) * usual + defensive * flat
        else:
            law = self.probabilities
        return term_proposal(namespace(law).log(law + 1e-300), self.lowest, self.width)

    def corrected(self, level: np.ndarray, log_scale: np.ndarray, weights: np.ndarray) -> "Table":
        """Move the margins towards those of weighted draws, as far as there are enough draws to show them."""
        cell = ((log_scale - self.lowest) / self.width).clip(0, SCALE_CELLS - 1).astype(int)
        count, table = 1 / (weights @ weights), self._replace(power=CORRECTED_POWER)
        for axis, codes in enumerate((level, cell)):
            expected = count * table.probabilities.sum(1 - axis)
            seen = count * np.bincount(codes, weights, len(expected))
            if axis:
                seen, expected = _NEARBY @ seen, _NEARBY @ expected
            change = np.log((seen + PRIOR_COUNT) / (expected + PRIOR_COUNT))
            table = table._replace(log_evidence=table.log_evidence + np.expand_dims(change, 1 - axis))
        return table


def signed(vectors: Array) -> Array:
    """Eigenvectors with their signs fixed. Rounding decides those, and must not decide the draws."""
    generic = np.cos(np.arange(vectors.shape[-2]) ** 2)  # a direction that no symmetry singles out
    return vectors * namespace(vectors).copysign(1.0, generic @ vectors)[..., None, :]


@functools.lru_cache(maxsize=2048)
def _probes(basis: Basis, levels: tuple[int, ...]) -> np.ndarray:
    return basis.design(basis.features(probe_points(len(levels))), np.array(levels))


def others_integrated_out(layout: Layout, quadratic: Quadratic, ridge: Ridge, index: int) -> Quadratic:
    """One term's log-likelihood, with the linear part and the other terms of the ridge fit integrated out."""
    own = layout.spans[index]
    cross, score = (layout.top.T @ quadratic.gram[:, own]).T @ ridge.root, ridge.likelihood.score @ ridge.root
    # Without these directions, the ridge's root is that of the others given the term.
    taken = np.linalg.qr(ridge.root[layout.parameter_spans[index]].T).Q
    cross -= cross @ taken @ taken.T
    return Quadratic(quadratic.gram[own, own] - cross @ cross.T, quadratic.score[own] - cross @ score)
