"""The joint Gaussian of several terms given their levels, in the directions that the data inform.

Where a direction is left to its prior, it hardly depends on the other terms. So only each term's leading
directions are drawn together, which keeps the matrix that each proposal factorises small.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from bhsplines.samplers.blocks.columns import Space, spans
from bhsplines.samplers.blocks.tables import Spectrum, Table

INFORMED = 0.05  # the posterior average of the data's share in a direction's precision
MOST_COUPLED = 96  # directions of all terms; a proposal's cost grows as the cube
UNLIKELY = 1e-4  # a level that is less probable is not coupled
CHUNK_CELLS = 400_000  # proposals x directions^2 at a time


@dataclass(frozen=True, eq=False)
class Coupling:
    """Each term's departure from the pilot is its leading directions, and an offset that its level fixes."""

    counts: list[int]  # of leading directions, per term
    slots: list[np.ndarray]  # per term, where each level stands in `cross`; the last slot is uncoupled
    cross: dict[tuple[int, int], np.ndarray]  # per pair of terms, (slot, slot, direction + 1, direction + 1)

    @classmethod
    def of(
        cls,
        spaces: tuple[Space, ...],
        spectra: list[Spectrum],
        tables: list[Table],
        pilot: list[np.ndarray],
        gram: np.ndarray,
    ) -> "Coupling":
        """`pilot` and `gram` are on the common bases, with the linear part integrated out."""
        shares = list(map(_data_shares, spectra, tables))
        least = max([INFORMED, *np.sort(np.concatenate(shares))[::-1][MOST_COUPLED:][:1]])
        counts = [int(np.sum(share > least)) for share in shares]
        slots, functions = zip(*map(_leading, spaces, spectra, tables, pilot, counts), strict=True)
        places, cross = spans([len(mean) for mean in pilot]), {}
        for j, k in itertools.combinations(range(len(spaces)), 2):
            left, right = (f.reshape(-1, f.shape[2]) for f in (functions[j], functions[k]))
            # A little short of the whole, so that terms which span each other leave a positive matrix.
            product = left @ ((1 - 1e-9) * gram[places[j], places[k]]) @ right.T
            product = product.reshape(*functions[j].shape[:2], *functions[k].shape[:2])
            cross[j, k] = np.ascontiguousarray(product.transpose(2, 0, 3, 1))
        return cls(counts, list(slots), cross)

    def draw(
        self, level: np.ndarray, precision: np.ndarray, pull: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The leading directions (proposal, direction), and the log-Jacobian of the map from `z`.

        `level` is (proposal, term). `precision` and `pull` are each direction's own.
        """
        size, places = sum(self.counts), spans(self.counts)
        drawn, log_jacobian = np.empty_like(z), np.empty(len(z))
        step = max(CHUNK_CELLS // (size + 1) ** 2, 64)
        for part in (slice(start, start + step) for start in range(0, len(z), step)):
            slot = [slots[column] for slots, column in zip(self.slots, level[part].T, strict=True)]
            # The pull stands as a last row, so that the factorisation also solves with it.
            matrix = np.zeros((len(slot[0]), size + 1, size + 1))
            matrix[:, size, :size], matrix[:, size, size] = pull[part], 1e300
            np.einsum("ijj->ij", matrix)[:, :size] = precision[part] * (1 + 1e-9)
            for (j, k), table in self.cross.items():
                block = table[slot[k], slot[j]]
                matrix[:, places[k], places[j]] = block[:, :-1, :-1]
                matrix[:, size, places[k]] -= block[:, :-1, -1]
                matrix[:, size, places[j]] -= block[:, -1, :-1]
            factor = np.linalg.cholesky(matrix)
            diagonal, x = np.einsum("ijj->ij", factor)[:, :size], factor[:, size, :size] + z[part]
            for i in reversed(range(size)):
                x[:, i] /= diagonal[:, i]
                x[:, :i] -= x[:, i, None] * factor[:, i, :i]
            drawn[part], log_jacobian[part] = x, -np.log(diagonal).sum(1)
        return drawn, log_jacobian


def _data_shares(spectrum: Spectrum, table: Table) -> np.ndarray:
    ratio = spectrum.curvature[:, None] * np.exp(2 * table.log_scales)[:, None]
    return np.tensordot(table.probabilities, ratio / (1 + ratio))


def _leading(
    space: Space, spectrum: Spectrum, table: Table, pilot: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's slot, and the functions (slot, direction + 1, common basis) of the likely levels."""
    likely = np.flatnonzero(table.probabilities.sum(1) > UNLIKELY)
    slots, functions = (
        np.full(len(space.levels), len(likely)),
        np.zeros((len(likely) + 1, count + 1, len(pilot))),
    )
    slots[likely] = np.arange(len(likely))
    prior = np.exp(-2 * table.log_scales[table.log_weights.argmax(1)])
    means = spectrum.pull / (spectrum.curvature + prior[:, None])
    for row, own in zip(likely, functions, strict=False):
        directions = spectrum.directions[row]
        rest = directions[:, count:] @ means[row, count : directions.shape[1]]
        lifted = space.common.lift(space.levels[row], np.column_stack([directions[:, :count], rest])).T
        own[: len(lifted) - 1], own[-1] = lifted[:-1], lifted[-1] - pilot
    return slots, functions
