"""Rows so far from the rest that no law with a finite variance would give them."""

import numpy as np

from bhsplines.regression.ties import Ties
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.stacks import partitioned, ranked

# A row is wild when its squared residual is this many times the sum of all smaller ones. Under the
# standard log-normal law, 200 rows hold such a one a few times in a thousand, and more rows more seldom.
WILD = 10.0
# The most rows and the most distinct values that can be wild, as shares of the rows off the commonest
# response. More are the law's own tail. A code for a missing value is one value in many rows.
ROWS_SHARE, VALUES_SHARE = 0.1, 0.01
FEWEST_ROWS = 20  # among fewer, no value stands out
NOT_NORMAL = 6.0  # sds, which a normal error passes twice in a billion times


def wild_residuals(ratio: Array, count: Array, ties: Ties) -> Array:
    """From squared held-out residuals over their variances, of which sigma^2 is the share `count`.

    At a far covariate, that variance is mostly the prediction's, whose error is nearly normal. Once that
    is ruled out, the residual is measured against sigma alone.
    """
    xp = namespace(ratio)
    return _apart(ratio / xp.where(ratio > NOT_NORMAL**2, xp.maximum(count, 1e-100), 1.0), ties)


def wild_responses(ties: Ties) -> Array:
    """A first guess, from the responses alone. In least squares, wild rows pull the mean and so hide."""
    median = ranked(namespace(ties.y).where(ties.is_present, ties.y, np.inf), ties.rows // 2)
    return _apart((ties.y - median[..., None]) ** 2 * ties.is_present, ties)


def _apart(squares: Array, ties: Ties) -> Array:
    """In a stack, the result is the rows that may be wild; such a data set is then fitted alone."""
    xp, size, candidates = namespace(squares), squares.shape[-1], ties.rows - ties.counts.max(-1)
    most = (ROWS_SHARE * candidates).astype(int) * (ties.rows >= FEWEST_ROWS)
    is_usual = np.arange(size) < (size - most)[..., None]
    usual = xp.where(is_usual, partitioned(squares, size - xp.maximum(most, 1)), 0.0).sum(-1, keepdims=True)
    is_large = squares > WILD * usual
    if squares.ndim > 1:
        return is_large
    is_wild, top = np.zeros(size, bool), np.flatnonzero(is_large)
    top = top[np.argsort(squares[top])]
    smaller = squares[~is_large].sum() + np.cumsum(np.append(0.0, squares[top]))[:-1]
    for first in np.flatnonzero((squares[top] > WILD * smaller) & (smaller > 0)):
        if len(np.unique(ties.y[top[first:]])) <= 1 + VALUES_SHARE * candidates:
            is_wild[top[first:]] = True
            break
    return is_wild
