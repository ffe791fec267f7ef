"""Group effects, integrated out by sums within groups. Fixed effects are random ones of infinite sd."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bhsplines.bases.design_matrix import Entries, spans
from bhsplines.errors import InputError
from bhsplines.inputs import Side, SideData
from bhsplines.samplers.blocks.ridge import generalised_root

MOST_FACTORISED = 1500  # groups beside the largest factor's; more are solved by conjugate gradients
MOST_EXACT = 2e9  # multiply-adds for the exact variances of the largest factor's effects
TOLERANCE, MAX_STEPS = 1e-9, 5000  # of conjugate gradients
NESTED = 1e-9  # what the largest factor leaves of a group's weight, below which it holds that group


@dataclass(frozen=True, eq=False)
class Groups:
    """The factors of a model. Their effects stand end to end in one vector."""

    codes: tuple[np.ndarray, ...]  # each row's group, for each factor
    is_random: tuple[bool, ...]

    @classmethod
    def of(cls, side: Side, data: SideData) -> "Groups | None":
        for grouping, codes in zip(side.parsed.groupings, data.groups, strict=True):
            if grouping.is_random and codes.max() + 1 in (1, len(codes)):
                raise InputError(
                    f"The sd of (1 | {grouping.label}) cannot be learnt from {codes.max() + 1:,} group(s) in "
                    f"{len(codes):,} rows: it needs several groups, and some with several rows."
                )
        return (
            cls(data.groups, tuple(one.is_random for one in side.parsed.groupings)) if data.groups else None
        )

    @cached_property
    def is_lone(self) -> np.ndarray:
        """Which rows have a fixed effect to themselves."""
        pairs = zip(self.codes, self.is_random, strict=True)
        return np.any(
            [(np.bincount(codes) == 1)[codes] & (not is_random) for codes, is_random in pairs], axis=0
        )

    @cached_property
    def places(self) -> list[slice]:
        return spans([int(codes.max()) + 1 for codes in self.codes])

    @cached_property
    def indicators(self) -> Entries:
        columns = np.column_stack(
            [codes + own.start for codes, own in zip(self.codes, self.places, strict=True)]
        )
        return Entries(columns.astype(np.int32), np.ones(columns.shape), self.places[-1].stop)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.indicators.csr()

    @cached_property
    def largest(self) -> int:
        """The factor with the most groups, which is eliminated exactly."""
        return int(np.argmax([own.stop - own.start for own in self.places]))

    @cached_property
    def pairs(self) -> "_Pairs":
        return _Pairs.of(self)

    @property
    def random(self) -> list[int]:
        return np.flatnonzero(self.is_random).tolist()

    def fixed(self) -> "Groups | None":
        codes = tuple(
            codes for codes, is_random in zip(self.codes, self.is_random, strict=True) if not is_random
        )
        return self if not self.random else Groups(codes, (False,) * len(codes)) if codes else None


class _Pairs(NamedTuple):
    """The pairs of a group of the largest factor and one of another that share rows, in sorted order."""

    of_rows: np.ndarray  # (other factor, row)
    others: np.ndarray  # each pair's second group, counted without the largest factor
    starts: np.ndarray  # of each first group's pairs
    rest: sparse.csr_array  # the other factors' indicators

    @classmethod
    def of(cls, groups: Groups) -> "_Pairs":
        first, own = groups.codes[groups.largest], groups.places[groups.largest]
        count, columns = own.stop - own.start, np.delete(groups.indicators.columns, groups.largest, axis=1)
        columns, width = columns - count * (columns >= own.stop), groups.places[-1].stop - count
        keys, of_rows = np.unique(first * width + columns.T, return_inverse=True)
        starts = np.searchsorted(keys, width * np.arange(count + 1))
        rest = Entries(columns.astype(np.int32), np.ones(columns.shape), width).csr()
        return cls(of_rows.reshape(columns.T.shape), keys % max(width, 1), starts, rest)


class Absorber:
    """Solves for the effects under given weights, and given sds of the random ones in the weights' units."""

    def __init__(self, groups: Groups, weight: np.ndarray, log_sd: Sequence[float] | np.ndarray = ()) -> None:
        self.groups, self.weight, self._first = groups, weight, groups.places[groups.largest]
        self.prior = np.zeros(groups.places[-1].stop)  # each effect's precision
        for i, value in zip(groups.random, log_sd, strict=True):
            self.prior[groups.places[i]] = np.exp(-2 * value)
        self._rest, pairs = np.delete(np.arange(len(self.prior)), self._first), groups.pairs
        diagonal = groups.matrix.T @ weight + self.prior
        self._diagonal, shape = diagonal[self._first], (len(pairs.starts) - 1, len(self._rest))
        shared = np.bincount(pairs.of_rows.ravel(), np.tile(weight, len(pairs.of_rows)), len(pairs.others))
        self._shares = shared / np.repeat(self._diagonal, np.diff(pairs.starts))
        self._cross, self._averages = (
            sparse.csr_array((values, pairs.others, pairs.starts), shape) for values in (shared, self._shares)
        )
        # The other factors' precision once the largest is eliminated is `_own` less `_cross`' `_averages`.
        self._own = sparse.diags_array(diagonal[self._rest])
        if len(pairs.of_rows) > 1:
            self._own = pairs.rest.T @ (pairs.rest * weight[:, None]) + sparse.diags_array(
                self.prior[self._rest]
            )
        left = diagonal[self._rest] - np.bincount(pairs.others, shared * self._shares, shape[1])
        self._inverse_diagonal = 1 / np.where(left > NESTED * diagonal[self._rest], left, np.inf)
        self._root = None
        if shape[1] <= MOST_FACTORISED:
            is_free = self._inverse_diagonal > 0
            schur = (self._own - self._cross.T @ self._averages).toarray()
            self._root = generalised_root(schur * np.outer(is_free, is_free))

    def effects(self, values: np.ndarray) -> np.ndarray:
        """Those that best explain each column of `values` (row, column): (effect, column)."""
        weighted = values * self.weight[:, None]
        return self.solve(self.groups.matrix.T @ weighted, np.einsum("ij,ij->j", weighted, values))

    def solve(self, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """From the columns' weighted sums within groups, and their weighted sums of squares."""
        right, effects = sums[self._rest] - self._averages.T @ sums[self._first], np.empty(sums.shape)
        if self._root is None:
            rest = self._conjugate_gradients(right, squares)
        else:
            rest = self._root @ (self._root.T @ right)
        effects[self._rest] = rest
        effects[self._first] = sums[self._first] / self._diagonal[:, None] - self._averages @ rest
        return effects

    @cached_property
    def leverages(self) -> np.ndarray:
        """Each factor's at each row. They are exact for one factor, and for two in a balanced panel."""
        groups, pairs = self.groups, self.groups.pairs
        first = self.weight / self._diagonal[groups.codes[groups.largest]]
        rest = self.weight * ((1 - self._shares) ** 2 * self._inverse_diagonal[pairs.others])[pairs.of_rows]
        rest *= np.minimum((1 - first) / np.maximum(rest.sum(0), 1e-300), 1)
        return np.insert(rest, groups.largest, first, axis=0)

    @cached_property
    def variances(self) -> np.ndarray:
        """Of each effect, given the coefficients. A later fixed factor's are about their own level."""
        variances = np.empty(len(self.prior))
        if self.prior.any() and self._root is not None and self._cross.nnz * self._root.shape[1] < MOST_EXACT:
            starts = range(0, len(self._diagonal), 4096)
            of_rest = np.concatenate(
                [np.sum((self._averages[i : i + 4096] @ self._root) ** 2, 1) for i in starts]
            )
            variances[self._rest] = np.vecdot(self._root, self._root)
        else:
            of_rest, variances[self._rest] = (
                self._averages**2 @ self._inverse_diagonal,
                self._inverse_diagonal,
            )
        variances[self._first] = 1 / self._diagonal + of_rest
        return variances

    def _conjugate_gradients(self, right: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """Every column at once, preconditioned by the diagonal. Any solution of a singular system serves."""
        inverse, solution = self._inverse_diagonal[:, None], np.zeros(right.shape)
        direction, left = inverse * right, right.copy()
        size = np.sum(left * direction, 0)
        # Short of the sums' rounding, which the columns' own `squares` set, and which no solution explains.
        goal = TOLERANCE**2 * np.maximum(size, 1e-8 * squares)
        for _ in range(MAX_STEPS):
            if not (is_active := size > goal).any():
                return solution
            product = self._own @ direction - self._averages.T @ (self._cross @ direction)
            step = np.divide(size, np.sum(direction * product, 0), np.zeros(len(size)), where=is_active)
            solution += step * direction
            left -= step * product
            last, size = size, np.sum(inverse * left**2, 0)
            direction = (
                inverse * left + np.divide(size, last, np.zeros(len(size)), where=is_active) * direction
            )
        raise InputError(
            f"The effects' groups share too few rows to be told apart in {MAX_STEPS:,} steps. Drop a "
            "factor, or keep the groups that are well connected."
        )


class Within(NamedTuple):
    """A design and a response, less what the effects explain of them."""

    absorber: Absorber
    columns: np.ndarray  # (row, column)
    y: np.ndarray
    slopes: np.ndarray  # (effect, column): what was taken from the columns
    of_y: np.ndarray

    @classmethod
    def of(cls, absorber: Absorber, columns: np.ndarray, y: np.ndarray) -> "Within":
        both = np.column_stack([columns, y])
        effects = absorber.effects(both)
        both -= absorber.groups.matrix @ effects
        return cls(absorber, both[:, :-1], both[:, -1], effects[:, :-1], effects[:, -1])

    def of_the_prior(self) -> tuple[np.ndarray, np.ndarray, float]:
        """What random effects add to the weighted Gram matrix, score and sum of squares of the rest."""
        weighted = self.slopes.T * self.absorber.prior
        return weighted @ self.slopes, weighted @ self.of_y, self.absorber.prior @ self.of_y**2

    def effects(self, coefficients: np.ndarray) -> np.ndarray:
        return self.of_y - self.slopes @ coefficients
