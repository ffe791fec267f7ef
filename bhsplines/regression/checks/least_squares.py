"""Least squares with HC3 errors beside the posterior, and whether they disagree by more than chance.

If the mean is right, any weighting of the rows estimates the same coefficients. A difference is
therefore evidence against the mean (Hausman, 1978).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bhsplines.inputs import Side, whiten
from bhsplines.regression.checks.algebra import generalised_root
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.residuals import Fitted

FALSE_ALARMS = 0.01  # for all the coefficients together
_SUSPECT = 0.1  # for each one, once the mean is in doubt
_NEGLIGIBLE = 0.2  # in posterior sds: covers Monte Carlo error, and sigma's being estimated
_SMALL_CATEGORY = 30  # rows; in fewer, one row is bound to move the category's coefficient
_BENT = 0.5  # the leverage from which a smooth without its prior bends to a row
_SHOWN = 6
_CHUNK_CELLS = 500_000


class Contrast(NamedTuple):
    table: pd.DataFrame
    leverage: np.ndarray  # of each row, with the fitted sigma as weights
    is_alone: np.ndarray  # whether the linear terms pass through the row, whatever its response
    shift: np.ndarray  # the most that leaving each row out would move a coefficient, in posterior sds
    coefficient: np.ndarray  # which one


class _Columns:
    """The mean's whitened linear columns, then each smooth's basis at its median level, in chunks of rows."""

    def __init__(self, fit: Estimate, fitted: Fitted) -> None:
        self.data, self.curves = fitted.mean_data, fit.draws.mean.curves
        self.whitening = whiten(self.data.linear, fitted.weights, fit.design.mean.names, side="mean")
        self.bases = [curve.typical_basis() for curve in self.curves]
        sizes = [len(basis(x[:1])) for basis, (x, _) in zip(self.bases, self.data.smooths, strict=True)]
        self.width, n = len(self.whitening) + sum(sizes), len(fitted.y)
        step = max(_CHUNK_CELLS // max(self.width, 1), 1024)
        self.chunks = [slice(start, start + step) for start in range(0, n, step)]
        # Beside an intercept the fit centres each smooth on its rows, which fixes what the intercept means.
        self.centres = [self._centre(i) if fit.design.mean.intercept else 0.0 for i in range(len(sizes))]

    def _centre(self, i: int) -> np.ndarray:
        x, by = self.data.smooths[i]
        x = x if by is None else x[by != 0]
        return np.sum([self.bases[i](x[rows]).sum(1, keepdims=True) for rows in self.chunks], 0) / len(x)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each chunk, with its (column, row) matrix."""
        for rows in self.chunks:
            parts = [self.whitening.T @ self.data.linear[rows].T]
            for basis, centre, (x, by) in zip(self.bases, self.centres, self.data.smooths, strict=True):
                parts.append((basis(x[rows]) - centre) * (1.0 if by is None else by[rows]))
            yield rows, np.vstack(parts)


def least_squares(fit: Estimate, fitted: Fitted) -> Contrast:
    """Compare each linear coefficient of the mean with least squares under the fit's own `weights`."""
    columns, beta = _Columns(fit, fitted), fit.draws.mean.linear
    mean, sd, p = beta.mean((0, 1)), beta.std((0, 1), ddof=1), beta.shape[2]
    # The posterior mean acts as weighted least squares on these working residuals, with these weights.
    of_residual, of_weight = fitted.law.working(fitted.standardised)
    working, precision = fitted.residual * of_residual, fitted.scale**-2 * of_weight * ~fitted.is_wild
    weights, target = fitted.weights * ~fitted.is_wild, fitted.y - fitted.mean_parts[0]

    grams, products = np.zeros((2, columns.width, columns.width)), np.zeros((2, columns.width))
    for rows, z in columns:
        for gram, product, w, y in zip(grams, products, (weights, precision), (target, working), strict=True):
            gram += (z * w[rows]) @ z.T
            product += z @ (w[rows] * y[rows])
    roots = [generalised_root(gram) for gram in grams]
    solutions = [product @ root for product, root in zip(products, roots, strict=True)]
    to_beta = [columns.whitening @ root[:p] for root in roots]

    hc3, gap_variance, leverage = np.zeros(p), np.zeros(p), np.empty(len(target))
    per_sd = _is_shared(fit.design.mean, fitted.mean_data.linear) / np.where(sd > 0, sd, np.inf)
    linear_root, of_linear = generalised_root(grams[1][:p, :p]), np.empty(len(target))
    moved, which = np.zeros(len(target)), np.full(len(target), p)
    for rows, z in columns:
        plain, efficient = (root.T @ z for root in roots)
        leverage[rows] = precision[rows] * (efficient**2).sum(0)
        of_linear[rows] = precision[rows] * ((linear_root.T @ z[:p]) ** 2).sum(0)
        pull, efficient_pull = to_beta[0] @ plain * weights[rows], to_beta[1] @ efficient * precision[rows]
        residual, spare = target[rows] - solutions[0] @ plain, 1 - weights[rows] * (plain**2).sum(0)
        plain_errors = pull * _held_out(residual, spare, fitted.scale[rows])
        hc3 += np.einsum("ij,ij->i", plain_errors, plain_errors)
        left = _held_out(working[rows] - solutions[1] @ efficient, 1 - leverage[rows], fitted.scale[rows])
        # Both estimators' errors are sums over the same rows, so their difference is one too.
        errors = efficient_pull * left
        gap_variance += np.sum((plain_errors - errors) ** 2, axis=1)
        if per_sd.any():
            shifts = np.abs(errors) * per_sd[:, None]
            moved[rows], which[rows] = shifts.max(0), shifts.argmax(0)
    # A prior, or a smooth's shrinkage, moves the posterior by about the variance that it removes.
    gap_variance += np.maximum((to_beta[1] ** 2).sum(1) - sd**2, 0) + (_NEGLIGIBLE * sd) ** 2

    # Least squares cannot tell a column from a smooth that spans it, as in x + s(x).
    wanted = np.pad(columns.whitening, ((0, 0), (0, columns.width - p)))
    missed = np.linalg.norm(to_beta[0] @ (roots[0].T @ grams[0]) - wanted, axis=1)
    unknown = (missed > 1e-4 * np.linalg.norm(wanted, axis=1)) | (roots[0].shape[1] >= len(target))
    estimate = np.where(unknown, np.nan, mean + to_beta[0] @ solutions[0])
    error, z_score = np.where(unknown, np.nan, np.sqrt(hc3)), (estimate - mean) / np.sqrt(gap_variance)
    p_value = 2 * ndtr(-np.abs(z_score))
    # One clear disagreement opens the case; then each coefficient is judged alone.
    disagrees = (p_value < _SUSPECT) & (p_value < FALSE_ALARMS * _shares(fit.design.mean)).any()
    table = {"mean": mean, "sd": sd, "least_squares": estimate, "hc3": error, "gain": error / sd}
    index = pd.Index(fit.design.mean.names, name="coefficient")
    moved[leverage - of_linear > _BENT] = 0.0
    leverage = leverage.clip(0, 1) if fit.left_out is None else fit.left_out.leverage
    table |= {"z": z_score, "disagrees": disagrees}
    return Contrast(pd.DataFrame(table, index), leverage, of_linear > ALONE, moved, which)


def disagreement(table: pd.DataFrame) -> str:
    """What to say of the coefficients on which least squares clearly disagrees; empty if there are none."""
    flagged = table[table["disagrees"]]
    if flagged.empty:
        return ""
    shown = flagged.loc[flagged["z"].abs().nlargest(_SHOWN).index]
    pairs = [
        f"{name} ({row['least_squares']:.3g} against {row['mean']:.3g})" for name, row in shown.iterrows()
    ]
    more = f" and {len(flagged) - len(shown)} more" * (len(flagged) > len(shown))
    return (
        f"Least squares disagrees with the posterior on {', '.join(pairs)}{more}. This suggests a wrong "
        "mean, whose effects differ between rows of small and large sigma: try s() terms or interactions in "
        'it. For the effects of least squares, use sigma="1", errors="robust" and no beta_prior.'
    )


def _shares(side: Side) -> np.ndarray:
    """Each term has an equal share of the false alarms, so that a factor's columns do not hide the rest."""
    shares = np.ones(len(side.names))
    for positions in side.terms.values():
        shares[list(positions)] = 1 / max(len(positions), 1)
    return shares / max(shares.sum(), 1)


def _is_shared(side: Side, linear: np.ndarray) -> np.ndarray:
    """Which coefficients do not rest on a small category."""
    is_shared = np.ones(len(side.names), bool)
    for name, sizes in side.category_sizes(linear).items():
        if sizes.min() < _SMALL_CATEGORY:
            is_shared[[*side.terms[name], *[0] * side.intercept]] = False
    return is_shared


def _held_out(residual: np.ndarray, spare: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The residual over 1 - leverage. A row that is fitted exactly has none, and its scale stands in."""
    return np.where(spare > 1e-7, residual / np.maximum(spare, 1e-7), scale)
