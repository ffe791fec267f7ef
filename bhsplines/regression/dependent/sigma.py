"""What dependent rows and fitted effects change in sigma's block."""

from collections.abc import Sequence

import numpy as np

from bhsplines.likelihoods import Points
from bhsplines.regression.dependent.covariance import Dependence, correlation, equicorrelated
from bhsplines.regression.dependent.groups import Absorber
from bhsplines.regression.pilot.squares import MOST_REMOVED, Squares
from bhsplines.runtime.stacks import totals
from bhsplines.samplers.blocks.ridge import generalised_root

WAVES = 3  # cosines along each covariate of a smooth term, which stand for its shape


def probe_columns(rows: Points) -> list[np.ndarray]:
    """For each of sigma's terms, (row, column) values of the directions in which it can change."""
    found = [column[:, None] for column in rows.sigma_linear if np.ptp(column)]
    for x, by in zip(rows.features, rows.by, strict=True):
        waves = np.hstack([np.polynomial.chebyshev.chebvander(np.cos(np.pi * u), WAVES)[:, 1:] for u in x])
        found.append(waves if by is None else waves * by[:, None])
    return found


def tempered(
    probes: Sequence[np.ndarray],
    dependence: Dependence | None,
    squares: Squares,
    variance: np.ndarray,
    residual: np.ndarray,
    absorber: Absorber | None,
) -> tuple[Squares, float]:
    """The squares with the power that the least informed of sigma's terms allows; and the pilot's rate.

    Along a direction, an estimate's variance is its score's over the squared slope. Dependence raises the
    first. Fitted effects lower both, since a residual mixes the errors of its whole group: with two rows in a
    group, it shows only the sum of their variances. A round of the pilot goes that slope's share of the way.
    """
    rows, root = squares.rows, np.sqrt(squares.rows)
    excess = (squares.square / variance - rows) / np.maximum(root, 1e-6)
    factors, slopes, ways = list[float](), [1.0], dependence.ways[:2] if dependence else ()
    shares = [(codes, _shared(codes, residual / np.sqrt(variance), len(rows) - rows.sum())) for codes in ways]
    level = np.full((len(rows), 1), 1 / np.sqrt(rows.sum()))
    for columns in (level, *probes):
        if columns is not level:
            columns = columns - rows @ columns / rows.sum()
            columns = columns @ generalised_root((columns.T * rows) @ columns)
        if not columns.size:
            continue
        slope = 1.0 if absorber is None else _slope(absorber, columns)
        spread = slope
        if dependence is not None:
            unit = columns * root[:, None]
            left = excess - unit @ (excess @ unit)
            left /= np.sqrt(left @ left / rows.sum()) + 1e-300
            scores = dependence.scores(unit, lambda _, left=left: left)  # type: ignore[misc]
            # The squares' sums are so skewed that few clusters usually show too little of their spread. Under
            # normal errors, their correlation is the square of the residuals'.
            normal = (equicorrelated(codes, unit, share**2).sum(0) for codes, share in shares)
            variances = np.max([scores.covariance().diagonal(), *normal], axis=0)
            # The likelihood has one tempering power, so the variances are averaged over the directions.
            spread = max(
                variances.mean() * dependence.widening * (1 if factors else np.max(scores.stretch) ** 2),
                slope,
            )
        factors.append(spread / slope**2)
        slopes.append(slope)
    changed = squares._replace(
        power=squares.power / max(factors[1:] or factors),
        square_variance=squares.square_variance * factors[0],
    )
    return changed, min(slopes)


def _shared(codes: np.ndarray, residual: np.ndarray, parameters: float) -> float:
    """The errors' correlation within clusters, from the posterior mean of the variance between them.

    The mean's parameters take degrees of freedom from that variance, though seldom more than half. Its
    inverse chi-squared law takes two more.
    """
    sizes, found = np.bincount(codes), correlation(codes, residual)
    count = len(codes) ** 2 / (sizes @ sizes)  # of equal clusters that are worth as much
    between = found * count / max(count - min(parameters, count / 2) - 2, 1)
    return float(between / (between + 1 - found))


def _slope(absorber: Absorber, columns: np.ndarray) -> float:
    """The restricted likelihood's information, over the block's. The largest factor decides it."""
    groups = absorber.groups
    codes, leverage = groups.codes[groups.largest], absorber.leverages[groups.largest]
    squares, shared = (
        np.einsum("ij,ij->i", columns, columns),
        totals(codes, columns * leverage[:, None], codes.max() + 1),
    )
    return float(
        np.clip(((1 - 2 * leverage) @ squares + np.sum(shared**2)) / ((1 - leverage) @ squares), 0.05, 1)
    )


def cluster_pull(
    squares: Squares, variance: np.ndarray, roots: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """How far each row's whole cluster has moved log sigma there. Its covariance is roots roots'."""
    count = int(clusters.max()) + 1
    moved, weight = (
        2
        * squares.power
        * np.einsum("ij,ij->i", roots, totals(clusters, roots * values[:, None], count)[clusters])
        for values in (squares.square / variance - squares.rows, squares.rows)
    )
    return np.log1p(np.maximum(moved / (1 + np.maximum(weight, 0)), -MOST_REMOVED)) / 2
