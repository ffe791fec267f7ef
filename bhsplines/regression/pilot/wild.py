"""Rows so far from the rest that no law with a finite variance would give them."""

import numpy as np

from bhsplines.regression.ties import Ties

# A row is wild when its squared residual is this many times the sum of all smaller ones. Under the
# standard log-normal law, 200 rows hold such a one a few times in a thousand, and more rows more seldom.
WILD = 10.0
# The most rows and the most distinct values that can be wild, as shares of the rows off the commonest
# response. More are the law's own tail. A code for a missing value is one value in many rows.
ROWS_SHARE, VALUES_SHARE = 0.1, 0.01
FEWEST_ROWS = 20  # among fewer, no value stands out
NOT_NORMAL = 6.0  # sds, which a normal error passes twice in a billion times


def wild_residuals(ratio: np.ndarray, count: np.ndarray, ties: Ties) -> np.ndarray:
    """From squared held-out residuals over their variances, of which sigma^2 is the share `count`.

    At a far covariate, that variance is mostly the prediction's, whose error is nearly normal. Once that
    is ruled out, the residual is measured against sigma alone.
    """
    return _apart(ratio / np.where(ratio > NOT_NORMAL**2, np.maximum(count, 1e-100), 1.0), ties)


def wild_responses(ties: Ties) -> np.ndarray:
    """A first guess, from the responses alone. In least squares, wild rows pull the mean and so hide."""
    return _apart((ties.y - np.median(ties.y)) ** 2, ties)


def _apart(squares: np.ndarray, ties: Ties) -> np.ndarray:
    is_wild, candidates = np.zeros(len(squares), bool), len(squares) - ties.counts.max()
    if len(squares) < FEWEST_ROWS or not (most := int(ROWS_SHARE * candidates)):
        return is_wild
    usual = np.partition(squares, -most)[:-most].sum()
    is_large = squares > WILD * usual
    top = np.flatnonzero(is_large)
    top = top[np.argsort(squares[top])]
    smaller = squares[~is_large].sum() + np.cumsum(np.append(0.0, squares[top]))[:-1]
    for first in np.flatnonzero((squares[top] > WILD * smaller) & (smaller > 0)):
        if len(np.unique(ties.y[top[first:]])) <= 1 + VALUES_SHARE * candidates:
            is_wild[top[first:]] = True
            break
    return is_wild
