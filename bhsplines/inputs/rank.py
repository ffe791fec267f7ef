"""Weighted least squares that names collinear columns, and the whitening of a design matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix, Entries
from bhsplines.errors import InputError
from bhsplines.inputs.names import listing

# A column counts as explained when what is left of it is below a share of its spread about its mean, or
# below the rounding of the numbers that went into it. The latter is what a large offset can hide.
COLLINEAR = 1e-8
PERFECT_FIT = 1e-11  # a relative size of the residuals that only rounding leaves
ROUNDING = 16 * np.finfo(np.float64).eps  # a few operations' worth
# From this many columns that are zero in all but this share of the rows, sparse algebra is quicker.
MANY_SPARSE, SPARSE_SHARE = 64, 0.1
CLEAR = 1e-9  # what is left of a column, over its size; with less, the QR factorisation decides and explains


class Whitening(NamedTuple):
    """Well-conditioned columns that span a design, each with a weighted mean square of one.

    They are orthogonal, except that many sparse columns, such as a large factor's, stay sparse. Those come
    last, and the others are orthogonal to them.
    """

    matrix: np.ndarray  # (p, p): the columns are ``linear @ matrix``
    sparse: Entries | None = None

    def columns(self, linear: np.ndarray) -> DesignMatrix:
        dense = self.matrix[:, : len(self.matrix) - (self.sparse.width if self.sparse else 0)]
        return DesignMatrix.of((dense.T @ linear.T).T, self.sparse)


class LeastSquares(NamedTuple):
    """A weighted least-squares fit, with the weights scaled to mean one."""

    coefficients: np.ndarray
    whitening: Whitening
    residual_sd: float  # the weighted root mean squared residual


def is_sparse(linear: np.ndarray) -> np.ndarray:
    """Which columns are zero in nearly all rows."""
    return np.array([np.count_nonzero(column) <= SPARSE_SHARE * len(linear) for column in linear.T])


def _beside_sparse(
    linear: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None
) -> LeastSquares | None:
    """The fit by the sparse columns' Gram matrix, if they are many and no column is nearly collinear."""
    from scipy.linalg import lapack

    n, p = linear.shape
    if not MANY_SPARSE < p < n:
        return None
    chosen = is_sparse(linear)
    if chosen.sum() < MANY_SPARSE:
        return None
    entries, dense = Entries.of_columns(linear.T, np.flatnonzero(chosen)), linear[:, ~chosen]
    q, share = dense.shape[1], np.full(n, 1 / n) if weights is None else weights / weights.sum()
    dense = dense if y is None else np.column_stack([dense, y])
    with np.errstate(all="ignore"):
        sizes = np.sqrt(
            np.bincount(entries.columns.ravel(), (entries.values**2 * share[:, None]).ravel(), entries.width)
        )
        entries = entries._replace(values=entries.values / sizes[entries.columns])
        matrix = DesignMatrix.of(dense[:, :0], entries)
        factor, failed = lapack.dpotrf(matrix.gram(share))
        if failed or not factor.diagonal().min() > CLEAR**0.5:
            return None
        left, slopes = dense, np.zeros((entries.width, dense.shape[1]))
        for _ in range(2 * bool(dense.size)):  # the second round restores the digits that the first lost
            step = lapack.dpotrs(factor, matrix.sums(left * share[:, None]))[0]
            left, slopes = left - matrix @ step, slopes + step
        triangle = np.asarray(np.linalg.qr(left * np.sqrt(share)[:, None], "r"))
        triangle *= np.sign(triangle.diagonal())[:, None]
        if not np.all(triangle.diagonal() > CLEAR * np.sqrt(share @ dense**2) + 1e-150):
            return None
    inverse, whitening, coefficients = np.linalg.inv(triangle[:q, :q]), np.zeros((p, p)), np.zeros(p)
    whitening[~chosen, :q], whitening[chosen, :q] = inverse, -slopes[:, :q] @ inverse / sizes[:, None]
    whitening[chosen, np.arange(q, p)] = 1 / sizes
    if y is not None:
        coefficients = whitening @ np.append(triangle[:q, q], slopes[:, q])
    return LeastSquares(
        coefficients, Whitening(whitening, entries), 0.0 if y is None else float(triangle[q, q])
    )


def _triangle(
    linear: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None
) -> tuple[np.ndarray, bool]:
    """Return R of the QR factorisation of sqrt(w / sum w) [linear, y], and whether column 0 is all ones."""
    from scipy.linalg.lapack import dgeqrf

    n, p = linear.shape
    width = p + (y is not None)
    intercept = p > 0 and bool((linear[:, 0] == 1).all())
    shift = np.zeros(width)
    if intercept:  # taking out a typical value keeps the digits of a column such as Unix time
        step = max(1, n // 64)
        shift[1:p] = np.median(linear[::step, 1:], axis=0)
        shift[p:] = 0.0 if y is None else np.median(y[::step])
    root = None
    if weights is not None:
        root = weights / weights.max()
        root = np.sqrt(root / root.mean())
    chunk = max(8192 // width, 8 * width)
    triangle = np.zeros((width, width))
    upper = np.triu(np.ones((width, width)))
    for start in range(0, n, chunk):
        rows = slice(start, min(start + chunk, n))
        stack = np.empty((width + rows.stop - start, width), order="F")
        stack[:width] = triangle
        np.subtract(linear[rows], shift[:p], out=stack[width:, :p])
        if y is not None:
            np.subtract(y[rows], shift[p], out=stack[width:, p])
        if root is not None:
            stack[width:] *= root[rows, None]
        triangle = dgeqrf(stack, lwork=64 * width, overwrite_a=True)[0][:width] * upper
    triangle[0] += triangle[0, 0] * shift
    return triangle * (np.where(np.diag(triangle) < 0, -1.0, 1.0)[:, None] / np.sqrt(n)), intercept


class _Factorisation:
    """The triangle of a design, with unit columns, and its inverse as far as the columns are independent."""

    def __init__(self, triangle: np.ndarray, intercept: bool) -> None:
        self.norms = np.hypot.reduce(triangle, axis=0, initial=0.0)
        self.unit = triangle / np.where(self.norms > 0, self.norms, 1.0)
        self.spreads = np.linalg.norm(self.unit[int(intercept) :], axis=0)
        self.inverse = np.zeros_like(triangle)

    def regress(self, j: int, tolerance: float) -> tuple[np.ndarray, bool]:
        """Regress column j on the earlier ones, and tell whether they explain it."""
        coefficients = self.inverse[:j, :j] @ self.unit[:j, j]
        left = self.unit[j, j]
        explained = left <= tolerance * self.spreads[j] + ROUNDING * (1 + np.abs(coefficients).sum())
        if not explained:
            self.inverse[: j + 1, j] = np.append(-coefficients, 1.0) / left
        return coefficients, bool(explained)

    def whitening(self, names: Sequence[str], side: str) -> np.ndarray:
        """Return the whitening of the named columns, refusing the first that earlier ones explain."""
        for j, name in enumerate(names):
            coefficients, explained = self.regress(j, COLLINEAR)
            if not explained:
                continue
            where = "the mean" if side == "mean" else side
            if self.spreads[j] <= 4 * ROUNDING:
                value = "constant" if self.norms[j] else "constant (zero in every row)"
                raise InputError(
                    f"{name!r} in {where} is {value}, so it has no effect to estimate. Leave it out."
                )
            shares = np.abs(coefficients) * np.where(self.spreads[:j] > 0, self.spreads[:j], 1.0)
            others = [names[i] for i in np.flatnonzero(shares > 1e-6 * self.spreads[j]).tolist()]
            raise InputError(
                f"{name!r} in {where} is collinear with {listing(others)}, so their effects cannot be told "
                "apart. Leave one out or, if they are powers of a large number, use center() or poly()."
            )
        p = len(names)
        return self.inverse[:p, :p] / self.norms[:p, None]


def _factorise(
    linear: np.ndarray, y: np.ndarray | None, weights: np.ndarray | None, side: str
) -> _Factorisation:
    n, p = linear.shape
    if n < max(1, p + (y is not None)):
        raise InputError(f"Too few rows: the data have {n}, and the {side} formula has {p} coefficients.")
    with np.errstate(all="ignore"):
        triangle, intercept = _triangle(linear, y, weights)
    sizes = np.abs(triangle).max(axis=0)
    if not ((sizes == 0) | ((sizes > 1e-150) & (sizes < 1e150))).all():
        raise InputError(f"The numbers in the {side} formula are beyond 1e-150 to 1e150. Change their units.")
    return _Factorisation(triangle, intercept)


def independent_columns(linear: np.ndarray) -> list[int]:
    """The positions of the columns that the earlier ones do not explain."""
    if not linear.size:
        return []
    with np.errstate(all="ignore"):
        factors = _Factorisation(*_triangle(linear, None, None))
    left, kept = factors.unit, []
    for j, spread in enumerate(factors.spreads):
        if not (size := np.linalg.norm(left[:, j])) <= COLLINEAR * spread + ROUNDING * (j + 1):
            left = left - np.outer(left[:, j], left[:, j] @ left / size**2)
            kept.append(j)
    return kept


def whiten(linear: np.ndarray, weights: np.ndarray | None, names: Sequence[str], *, side: str) -> Whitening:
    """Return the whitening of a design matrix.

    Parameters
    ----------
    linear
        The design matrix (n, p).
    weights
        Positive weights (n,), which are scaled to mean one, or None.
    names
        The name of each column, for messages.
    side
        "mean" or "sigma", for messages.

    Raises
    ------
    InputError
        If a column is constant beside an intercept, or collinear with others.
    """
    if linear.shape[1] == 0:
        return Whitening(np.zeros((0, 0)))
    if fit := _beside_sparse(linear, None, weights):
        return fit.whitening
    return Whitening(_factorise(linear, None, weights, side).whitening(names, side))


def least_squares(
    linear: np.ndarray, y: np.ndarray, weights: np.ndarray | None, names: Sequence[str], *, side: str
) -> LeastSquares:
    """Fit `y` by weighted least squares, in one pass over the rows. The other arguments are `whiten`'s.

    Raises
    ------
    InputError
        If a column is constant or collinear, or the columns fit `y` exactly.

    Examples
    --------
    >>> fit = least_squares(np.ones((2, 1)), np.array([1.0, 3.0]), None, ["Intercept"], side="mean")
    >>> fit.coefficients.round(6).tolist(), round(fit.residual_sd, 6)
    ([2.0], 1.0)
    """
    if fit := _beside_sparse(linear, y, weights):
        return fit
    p, factors = linear.shape[1], _factorise(linear, y, weights, side)
    whitening = Whitening(factors.whitening(names, side))
    coefficients, explained = factors.regress(p, PERFECT_FIT)
    if explained:
        raise InputError(
            f"The response is an exact linear function of {listing(names) or 'nothing'}: a perfect fit "
            "leaves no noise to model. Check that it was not computed from these columns."
        )
    size = factors.norms[p]
    return LeastSquares(coefficients * size / factors.norms[:p], whitening, float(factors.unit[p, p] * size))
