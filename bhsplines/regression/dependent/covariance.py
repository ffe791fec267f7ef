"""The covariance of a sum of scores over rows that are clustered, or in time order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.fft
from scipy.special import ndtri, stdtrit

from bhsplines.errors import InputError
from bhsplines.inputs.groupings import groups_of
from bhsplines.inputs.structure import FEWEST, Structure, projections
from bhsplines.regression.dependent.groups import Groups, Within
from bhsplines.runtime.stacks import totals
from bhsplines.samplers.blocks.columns import by_value
from bhsplines.samplers.linalg import positive_part

SLIGHT = 0.05  # a cluster's leverage, up to which leaving it out is taken to first order: within 0.25%
MANY = 5000  # clusters, with which unequal shares no longer change a t law
SMALL_GROUP = 20  # rows, from which two residuals of a group have a correlation under 0.05


class Scores(NamedTuple):
    """Independent parts of an estimate's error, as the rows of a matrix for each way of summing them."""

    ways: list[np.ndarray]  # one; or two ways of clustering, and their intersection
    assumed: Any = 0.0  # the covariance that the model supplies, where the residuals show none
    stretch: Any = 1.0  # a factor on each direction's sd, where a few clusters dominate it
    inner: Any = 0.0  # each row's leverage in the directions that no other cluster informs

    def stretched(self) -> np.ndarray:
        """The covariance that intervals should have."""
        return self.covariance() * np.outer(self.stretch, self.stretch)

    def covariance(self) -> np.ndarray:
        first, *others = (parts.T @ parts for parts in self.ways)
        if not others:
            return first + self.assumed
        # The ways' sum less their overlap (Cameron, Gelbach and Miller, 2011), and no less than either.
        total = first + positive_part(others[0] - others[1])
        return total + positive_part(others[0] - total) + self.assumed

    def variances(self) -> np.ndarray:
        first, *others = (np.einsum("ij,ij->j", parts, parts) for parts in self.ways)
        return np.max([first, others[0], first + others[0] - others[1]], axis=0) if others else first

    def times(self, matrix: np.ndarray) -> "Scores":
        """Of the estimate times a matrix, without what is `assumed`."""
        return Scores([parts @ matrix for parts in self.ways])

    def less(self, other: "Scores") -> "Scores":
        return Scores([one - two for one, two in zip(self.ways, other.ways, strict=True)])


@dataclass(frozen=True, eq=False)
class Dependence:
    """Each row's cluster in each way; or with no ways, its period counted from zero."""

    ways: tuple[np.ndarray, ...]
    period: np.ndarray | None
    df: int  # of the t law of an estimate over its standard error

    @classmethod
    def of(
        cls, structure: Structure, frame: pd.DataFrame, groups: Groups | None = None
    ) -> "Dependence | None":
        """A cluster does not count if each of its rows has a fixed effect to itself."""
        if structure.ways:
            ways = [groups_of(frame, columns)[0] for columns in structure.ways]
            is_told = None if groups is None else ~groups.is_lone
            counts = [int(np.count_nonzero(np.bincount(codes, is_told))) for codes in ways]
            if min(counts) < FEWEST:
                raise InputError(
                    f"Too few clusters: {':'.join(structure.ways[np.argmin(counts)])!r} has {min(counts)}, "
                    f"and at least {FEWEST} are needed. Cluster by a finer column, and write such a factor "
                    "as C() in the mean."
                )
            if len(ways) > 1:
                ways.append(pd.factorize(ways[0] * (ways[1].max() + 1) + ways[1])[0])
            return cls(tuple(ways), None, min(counts) - 1)
        if structure.time is None:
            return None
        period, times = pd.factorize(frame[structure.time], sort=True)
        if projections(len(times)) < FEWEST - 1:
            raise InputError(
                f"Too few periods to allow for serial correlation: {structure.time!r} has {len(times)}."
            )
        return cls.in_order(period)

    @classmethod
    def in_order(cls, period: np.ndarray) -> "Dependence":
        """Gaps are closed up, which leaves the estimate valid (Datta and Du, 2012)."""
        return cls((), period, projections(int(period.max()) + 1))

    @classmethod
    def of_residuals(cls, declared: "Dependence | None", groups: Groups | None) -> "Dependence | None":
        """For sigma and its tests: residuals that share a small group's fitted effect are dependent too."""
        if declared or not groups:
            return declared
        codes = groups.codes[groups.largest]
        return cls((codes,), None, count) if (count := int(codes.max())) * SMALL_GROUP > len(codes) else None

    def take(self, rows: np.ndarray) -> "Dependence":
        return Dependence(
            tuple(codes[rows] for codes in self.ways),
            None if self.period is None else self.period[rows],
            self.df,
        )

    @property
    def widening(self) -> float:
        """The factor on a variance that gives a normal law's 95% interval the width of the t law's."""
        return float(stdtrit(self.df, 0.975) / ndtri(0.975)) ** 2

    def scores(self, columns: np.ndarray, residuals: Callable[[np.ndarray | None], np.ndarray]) -> Scores:
        """For orthonormal `columns` (row, direction). `residuals(clusters)` are scaled as they are."""
        if self.period is not None:
            found = _of_single_rows(columns, residuals(None))
            return found._replace(ways=self.projected(found.ways[0]).ways)
        each = [jackknife(codes, columns, residuals(codes)) for codes in self.ways]
        return Scores(
            [one.ways[0] for one in each],
            max((one.assumed for one in each), key=np.trace),
            np.maximum(each[0].stretch, each[len(each) > 1].stretch),
            each[0].inner,
        )

    def projected(self, scores: np.ndarray) -> Scores:
        """The rows' scores, summed in each period and projected on the slowest cosines."""
        assert self.period is not None
        sums = totals(self.period, scores, count := int(self.period.max()) + 1)
        return Scores([scipy.fft.dct(sums, axis=0, norm="ortho")[1 : self.df + 1] * np.sqrt(count / self.df)])


def jackknife(codes: np.ndarray, columns: np.ndarray, residual: np.ndarray) -> Scores:
    """How far leaving out each cluster moves the estimate, for orthonormal columns.

    As for single rows, a direction of leverage h shows 1 - h^2 of its variance, and the model supplies
    the rest.
    """
    count, assumed = int(codes.max()) + 1, np.zeros((columns.shape[1],) * 2)
    sums = totals(codes, columns * residual[:, None], count)
    leverage = np.bincount(codes, np.einsum("ij,ij->i", columns, columns))
    pulled = totals(codes, columns * np.einsum("ij,ij->i", columns, sums[codes])[:, None], count)
    moves, unbiased = sums + pulled, sums + pulled / 2
    heavy, inner = np.flatnonzero(leverage[codes] > SLIGHT), np.zeros(len(codes))
    for code, rows in by_value(codes[heavy]):
        own = columns[heavy[rows]]
        if len(own) < own.shape[1]:
            values, vectors = np.linalg.eigh(own @ own.T)
            vectors = own.T @ vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))
        else:
            values, vectors = np.linalg.eigh(own.T @ own)
        values, along = values.clip(0, 1), sums[code] @ vectors
        moves[code] = vectors @ (along * _jackknife_factor(values))
        unbiased[code] = vectors @ (along * np.sqrt(_jackknife_factor(values) ** 2 / (1 + values)))
        assumed += (vectors * values**3) @ vectors.T  # the share h^2 of a variance of h
        inner[heavy[rows]] = np.sum((own @ vectors[:, _jackknife_factor(values) == 0]) ** 2, axis=1)
    moves *= np.sqrt((count - 1) / count)
    if count > MANY:
        return Scores([moves], assumed, 1.0, inner)
    # Where a few clusters decide a direction, the unbiased estimate with Satterthwaite's degrees of freedom
    # (Imbens and Kolesar, 2016) can ask for more than the jackknife with those of all the clusters.
    shares = equicorrelated(codes, columns, correlation(codes, residual))
    df = np.clip(shares.sum(0) ** 2 / (np.sum(shares**2, 0) + 1e-300), FEWEST - 1, max(count - 1, FEWEST - 1))
    wanted, given = (
        stdtrit(k, 0.975) * np.linalg.norm(a, axis=0) for k, a in ((df, unbiased), (count - 1, moves))
    )
    return Scores([moves], assumed, np.maximum(wanted / (given + 1e-300), 1.0), inner)


def correlation(codes: np.ndarray, residual: np.ndarray) -> float:
    """Between two residuals of one cluster, on average; never below zero."""
    sizes, total = np.bincount(codes), residual @ residual
    products = np.sum(np.bincount(codes, residual) ** 2) - total
    return float(np.clip(products / max(sizes @ (sizes - 1), 1) / (total / len(codes) + 1e-300), 0, 1))


def equicorrelated(codes: np.ndarray, columns: np.ndarray, share: float) -> np.ndarray:
    """Each cluster's part in the variance along each column, if its errors have this correlation."""
    count = int(codes.max()) + 1
    return (1 - share) * totals(codes, columns**2, count) + share * totals(codes, columns, count) ** 2


def scores_of(
    dependence: Dependence | None,
    within: Within | None,
    columns: np.ndarray,
    weight: np.ndarray,
    residual: np.ndarray,
    coefficients: np.ndarray,
    directions: np.ndarray,
) -> Scores:
    """Of a weighted least-squares fit, along `directions` that are orthonormal under its Gram matrix.

    `columns` are less the effects. A random effect is one more row, in which its prior is observed. That row
    joins its cluster if it has just one, and otherwise has the model's variance.
    """
    root = np.sqrt(weight)
    rows, residual = (columns @ directions) * root[:, None], residual * root
    if within is None:
        assert dependence is not None
        return dependence.scores(rows, lambda _: residual)
    absorber, groups = within.absorber, within.absorber.groups

    def residuals(clusters: np.ndarray | None) -> np.ndarray:
        """An effect that spans clusters has taken a part of each one's residuals."""
        spanning = [clusters is None or owners(codes, clusters) is None for codes in groups.codes]
        spare = 1 - absorber.leverages[spanning].sum(0)
        return residual / np.sqrt(np.where(spare > 1e-7, spare, np.inf))

    if not groups.random:
        assert dependence is not None
        return dependence.scores(rows, residuals)
    sd, clusters = np.sqrt(absorber.prior), dependence.ways[0] if dependence and dependence.ways else None
    priors, effects = (within.slopes @ directions) * sd[:, None], within.effects(coefficients) * sd
    nested = {i: owners(groups.codes[i], clusters) for i in groups.random if clusters is not None}
    nested = {i: owner for i, owner in nested.items() if owner is not None}
    if clusters is not None:
        assert dependence is not None and len(dependence.ways) == 1, (
            "two ways are refused with random effects"
        )
        own = np.concatenate([np.zeros(0, int), *(np.r_[groups.places[i]] for i in nested)])
        found = jackknife(
            np.concatenate([clusters, *nested.values()]),
            np.vstack([rows, priors[own]]),
            np.append(residuals(clusters), effects[own]),
        )
    elif dependence is not None:
        found = dependence.scores(rows, residuals)
    else:
        found = _of_single_rows(rows, residuals(None))
    modelled = (priors[groups.places[i]] for i in groups.random if i not in nested)
    return found._replace(ways=[np.vstack([found.ways[0], *modelled])])


def owners(codes: np.ndarray, clusters: np.ndarray) -> np.ndarray | None:
    """Each group's cluster; None if a group lies in several."""
    owner = np.zeros(codes.max() + 1, clusters.dtype)
    owner[codes] = clusters
    return owner if np.array_equal(owner[codes], clusters) else None


def _of_single_rows(columns: np.ndarray, residual: np.ndarray) -> Scores:
    """`jackknife`, where each row is a cluster."""
    leverage = np.minimum(np.vecdot(columns, columns), 1)
    return Scores(
        [columns * (residual * _jackknife_factor(leverage))[:, None]], (columns.T * leverage**2) @ columns
    )


def _jackknife_factor(leverage: np.ndarray) -> np.ndarray:
    """sqrt(1 - h^2) / (1 - h), or zero where nothing is left of the residual."""
    return np.sqrt((1 + leverage) / np.where(leverage < 1 - 1e-7, 1 - leverage, np.inf))
