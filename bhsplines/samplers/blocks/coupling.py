"""The joint Gaussian of several terms given their levels, in the directions that depend on each other.

Where a direction is left to its prior, or its term shares no rows with the others, it hardly depends on
them. So only each term's leading directions are drawn together, which keeps small the matrix that each
proposal factorises.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from bhsplines.bases.design_matrix import BlockDiagonal, spans
from bhsplines.samplers.blocks.tables import Spectrum, Table

# A direction's squared correlations with the other terms are what leaving it out adds to the variance of
# the log-weights. A few dozen under this limit cost less than they would in time.
DEPENDENT = 0.008
MOST_COUPLED = 96  # directions beside the largest term's; a proposal's cost grows as the cube
UNLIKELY = 1e-4  # a level that is less probable is not coupled
CHUNK_CELLS = 600_000  # proposals x directions^2 at a time


@dataclass(frozen=True, eq=False)
class Coupling:
    """Each term's departure from the pilot is its leading directions, and an offset that its level fixes."""

    counts: dict[int, int]  # the coupled terms' numbers of leading directions, the largest first
    slots: dict[int, np.ndarray]  # per term, where each level stands in `cross`; the last slot is uncoupled
    cross: dict[tuple[int, int], np.ndarray]  # per pair of terms, (slot, slot, direction + 1, direction + 1)

    @classmethod
    def of(
        cls, spectra: list[Spectrum], tables: list[Table], pilot: list[np.ndarray], gram: np.ndarray
    ) -> "Coupling | None":
        """`pilot` and `gram` are on the common bases, with the linear part integrated out."""
        if len(counts := _counts(spectra, tables, gram)) < 2:
            return None
        slots, functions, places, cross = {}, {}, spans([len(mean) for mean in pilot]), {}
        for i, count in counts.items():
            slots[i], functions[i] = _leading(spectra[i], tables[i], pilot[i], count)
        for j, k in itertools.combinations(counts, 2):
            left, right = (f.reshape(-1, f.shape[2]) for f in (functions[j], functions[k]))
            # A little short of the whole, so that terms which span each other leave a positive matrix.
            product = np.linalg.multi_dot([left, (1 - 1e-9) * gram[places[j], places[k]], right.T])
            product = product.reshape(*functions[j].shape[:2], *functions[k].shape[:2])
            cross[j, k] = np.ascontiguousarray(product.transpose(2, 0, 3, 1))
        return cls(counts, slots, cross)

    @property
    def work(self) -> float:
        first, *rest = self.counts.values()
        return sum(rest) ** 2 * (sum(rest) + first)

    @property
    def chunk(self) -> int:
        """How many proposals to factorise at a time."""
        first, *rest = self.counts.values()
        return max(CHUNK_CELLS // ((sum(rest) + 1) * (sum(rest) + first + 1)), 64)


class Conditional:
    """Each proposal's Gaussian, given its levels and scales, as a linear map of z ~ N(`centre`, I).

    `precision` and `pull` (proposal, direction) are each direction's own, and begin with the coupled ones.
    `slopes` (proposal, function, direction) are those of some linear functions, and become theirs in z.
    """

    def __init__(
        self,
        precision: np.ndarray,
        pull: np.ndarray,
        slopes: np.ndarray,
        level: np.ndarray,
        coupling: Coupling | None,
    ) -> None:
        self._sd, self._coupled = 1 / np.sqrt(precision), None
        self.centre, self.slopes = pull * self._sd, slopes * self._sd[:, None, : slopes.shape[2]]
        self.log_jacobian = np.log(self._sd) @ np.ones(pull.shape[1])
        if coupling is None:
            return
        (leader, *terms), (count, *counts) = coupling.counts, coupling.counts.values()
        size, at = sum(counts), dict(zip(terms, spans(counts), strict=True))
        first, rest = slice(count), slice(count, count + size)
        slot = {i: slots[level[:, i]] for i, slots in coupling.slots.items()}
        # The first term's own block is diagonal, so it is eliminated without a factorisation. The pull and
        # the slopes stand as last rows, so that the elimination and the factorisation also solve with them.
        edge = np.empty((len(pull), size + 1 + slopes.shape[1], count))
        edge[:, size], edge[:, size + 1 :], pull = pull[:, first], slopes[..., first], pull[:, rest].copy()
        for k, own in at.items():
            block = coupling.cross[leader, k][slot[k], slot[leader]]
            edge[:, own] = block[:, :-1, :-1]
            edge[:, size] -= block[:, -1, :-1]
            pull[:, own] -= block[:, :-1, -1]
        edge *= self._sd[:, None, first]
        matrix = edge @ np.negative(edge.mT, order="C")
        for j, k in itertools.combinations(at, 2):
            block = coupling.cross[j, k][slot[k], slot[j]]
            matrix[:, at[k], at[j]] += block[:, :-1, :-1]
            pull[:, at[k]] -= block[:, :-1, -1]
            pull[:, at[j]] -= block[:, -1, :-1]
        matrix[:, size, :size] += pull
        matrix[:, size + 1 :, :size] += slopes[..., rest]
        diagonal = np.einsum("ijj->ij", matrix)
        diagonal[:, :size] += precision[:, rest] * (1 + 1e-9)
        diagonal[:, size:] = 1e300  # keeps it positive; this corner of the factor is never read
        factor = np.linalg.cholesky(matrix)
        self.slopes[..., rest], self._coupled = (
            factor[:, size + 1 :, :size],
            (first, rest, edge[:, :size], factor),
        )
        self.centre[:, first], self.centre[:, rest] = edge[:, size], factor[:, size, :size]
        self.log_jacobian -= np.log(np.einsum("ijj->ij", factor)[:, :size] * self._sd[:, rest]).sum(1)

    def place(self, z: np.ndarray) -> np.ndarray:
        values = z * self._sd
        if self._coupled is not None:
            first, rest, edge, factor = self._coupled
            values[:, rest] = x = solve_transposed(factor, z[:, rest].copy())
            values[:, first] -= (x[:, None] @ edge)[:, 0] * self._sd[:, first]
        return values


def solve_transposed(factor: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Solve L' result = x (proposal, size) in place, for the leading blocks L of lower triangular factors."""
    for i in reversed(range(size := x.shape[1])):
        x[:, i] -= np.vecdot(factor[:, i + 1 : size, i], x[:, i + 1 :])
        x[:, i] /= factor[:, i, i]
    return x


def _counts(spectra: list[Spectrum], tables: list[Table], gram: np.ndarray) -> dict[int, int]:
    """How many of each term's leading directions depend on the other terms, as judged at the finest level."""
    blocks = []
    for spectrum, table in zip(spectra, tables, strict=True):
        of_data, curvature = spectrum.data_shares(table), spectrum.curvature[-1]
        sd = np.sqrt(of_data / np.where(curvature > 0, curvature, np.inf))
        blocks.append(spectrum.lift(len(spectrum.directions) - 1, np.diag(sd)).T)
    directions = BlockDiagonal(tuple(blocks))
    squares = directions.around(gram) ** 2
    for own in directions.columns:
        squares[own, own] = 0.0
    losses = [np.maximum.accumulate(squares[own].sum(1)[::-1]) for own in directions.columns]
    largest = np.argmax([np.sum(loss > DEPENDENT) for loss in losses])
    others = np.concatenate([loss for i, loss in enumerate(losses) if i != largest])
    least = max([DEPENDENT, *np.sort(others)[::-1][MOST_COUPLED:][:1]])
    counts = [int(np.sum(loss > least)) for loss in losses]
    return {i: counts[i] for i in sorted(range(len(counts)), key=lambda i: -counts[i]) if counts[i]}


def _leading(
    spectrum: Spectrum, table: Table, pilot: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's slot, and the functions (slot, direction + 1, common basis) of the likely levels."""
    likely = np.flatnonzero(table.probabilities.sum(1) > UNLIKELY).tolist()
    slots = np.full(len(spectrum.directions), len(likely))
    slots[likely], functions = np.arange(len(likely)), np.zeros((len(likely) + 1, count + 1, len(pilot)))
    prior = np.exp(-2 * table.log_scales[table.log_weights.argmax(1)])
    means = spectrum.pull / (spectrum.curvature + prior[:, None])
    v = np.eye(count + 1, means.shape[1])  # the leading directions, and then the mean of the others
    for row, own in zip(likely, functions, strict=False):
        v[-1, count:] = means[row, count:]
        own[:] = spectrum.lift(row, v)
        own[-1] -= pilot
    return slots, functions
