"""Least squares with HC3 errors beside the posterior, and whether they disagree by more than chance.

If the mean is right, any weighting of the rows estimates the same coefficients. A difference is
therefore evidence against the mean (Hausman, 1978).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.inputs import Side, whiten
from bhsplines.regression.dependent.covariance import Scores, scores_of
from bhsplines.regression.dependent.groups import Absorber, Within
from bhsplines.regression.draws import ALONE, Estimate
from bhsplines.regression.problem import SET_ASIDE
from bhsplines.regression.residuals import Fitted
from bhsplines.samplers.blocks.ridge import generalised_root

FALSE_ALARMS = 0.01  # for all the coefficients together
_SUSPECT = 0.1  # for each one, once the mean is in doubt
_NEGLIGIBLE = 0.2  # in posterior sds: covers Monte Carlo error, and sigma's being estimated
_SMALL_CATEGORY = 30  # rows; in fewer, one row is bound to move the category's coefficient
_BENT = 0.5  # the leverage from which a smooth without its prior bends to a row
_SHOWN = 6  # coefficients that the finding names
_FOLLOWED = 24  # coefficients whose errors are kept row by row: as many as are printed


class Contrast:
    """Each linear coefficient of the mean beside least squares under the fit's own `weights`."""

    def __init__(self, fit: Estimate, fitted: Fitted) -> None:
        self._fit, self._fitted, beta = fit, fitted, fit.draws.mean.linear
        matrix, wanted = _columns(fit, fitted)
        mean, sd = beta.mean((0, 1)), beta.std((0, 1), ddof=1)
        # The posterior mean acts as weighted least squares on these working residuals, with these weights.
        of_residual, of_weight = fitted.law.working(fitted.standardised)
        self._precision = fitted.scale**-2 * of_weight * ~fitted.is_wild
        # Random effects are shrunk as under one sigma, whose variance is the rows' average.
        weight = fitted.weights * ~fitted.is_wild / np.mean(fitted.sigma**2)
        plain = _Weighted.of(matrix, weight, fitted.y - fitted.mean_parts[0], wanted, fit, fitted)
        left = fitted.residual * of_residual + np.sum(
            fitted.mean_parts[1 + len(fit.draws.mean.curves) :], axis=0
        )
        self._efficient = other = _Weighted.of(matrix, self._precision, left, wanted, fit, fitted)
        self._matrix = other.matrix

        def covariances(one: _Weighted, two: _Weighted) -> np.ndarray:
            return np.vecdot(one.to_beta @ matrix.gram(one.scores * two.scores), two.to_beta)

        # Both estimators' errors are sums over the same rows, so their difference is one too.
        if plain.parts is None or other.parts is None:
            hc3 = np.maximum(covariances(plain, plain), 0)
            gap = np.maximum(hc3 - 2 * covariances(plain, other) + covariances(other, other), 0)
        else:
            hc3, gap = plain.parts.variances(), plain.parts.less(other.parts).variances()
        # A prior, or a smooth's shrinkage, moves the posterior by about the variance that it removes.
        gap += np.maximum(np.vecdot(other.to_beta, wanted) - sd**2, 0) + (_NEGLIGIBLE * sd) ** 2

        # Least squares cannot tell a column from a smooth that spans it, as in x + s(x).
        unknown = np.full(len(mean), plain.rank >= len(matrix))
        if plain.rank < matrix.width:
            missed = np.linalg.norm(plain.to_beta @ plain.gram - wanted, axis=1)
            unknown |= missed > 1e-4 * np.linalg.norm(wanted, axis=1)
        estimate = np.where(unknown, np.nan, mean + wanted @ plain.solution)
        error, z_score = np.where(unknown, np.nan, np.sqrt(hc3)), (estimate - mean) / np.sqrt(gap)
        p_value = 2 * stdtr(fitted.dependence.df if fitted.dependence else np.inf, -np.abs(z_score))
        # Nothing is flagged unless one coefficient differs after Bonferroni's correction.
        disagrees = (p_value < _SUSPECT) & (p_value < FALSE_ALARMS * _shares(fit.design.mean)).any()
        table = {"mean": mean, "sd": sd, "least_squares": estimate, "hc3": error, "gain": error / sd}
        index = pd.Index(fit.design.mean.names, name="coefficient")
        self.table = pd.DataFrame(table | {"z": z_score, "disagrees": disagrees}, index)

    @property
    def leverage(self) -> np.ndarray:
        """Of each row, with the fitted sigma as weights."""
        return (
            self._efficient.leverage.clip(0, 1) if self._fit.left_out is None else self._fit.left_out.leverage
        )

    @property
    def information(self) -> np.ndarray:
        """Each row's share in what is known of the coefficients."""
        return self._efficient.leverage - self._efficient.of_effects

    @property
    def is_alone(self) -> np.ndarray:
        """Whether the linear terms pass through each row, whatever its response."""
        return self._linear_leverage > ALONE

    def errors_by_row(self) -> np.ndarray:
        """Each row's part in the error of each coefficient, for the first few: (row, coefficient)."""
        fit = self._efficient
        return (self._matrix @ fit.to_beta[:_FOLLOWED].T) * fit.scores[:, None]

    @cached_property
    def shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """The most that leaving each row out would move a coefficient, in posterior sds, and which one."""
        sd, n, fit = self.table["sd"].to_numpy(), len(self._matrix), self._efficient
        is_known = self.table["least_squares"].notna().to_numpy() & (sd > 0)
        judged = np.flatnonzero(_is_shared(self._fit.design.mean, self._fitted.mean_data.linear) & is_known)
        moved, which = np.zeros(n), np.full(n, len(sd))
        for rows, part in self._matrix.products(fit.to_beta[judged].T / sd[judged]) if judged.size else ():
            moved[rows], which[rows] = np.abs(part, out=part).max(1), judged[part.argmax(1)]
        return moved * np.abs(fit.scores) * (fit.leverage - self._linear_leverage <= _BENT), which

    @cached_property
    def _linear_leverage(self) -> np.ndarray:
        if (p := len(self.table)) == self._matrix.width:
            return self._efficient.leverage
        root = np.pad(generalised_root(self._efficient.gram[:p, :p]), ((0, self._matrix.width - p), (0, 0)))
        return self._precision * self._matrix.variances(root) + self._efficient.of_effects


class _Weighted(NamedTuple):
    """One weighted least-squares fit. A row's part in beta's error is to_beta @ its columns x its score."""

    gram: np.ndarray
    rank: int
    solution: np.ndarray
    to_beta: np.ndarray
    leverage: np.ndarray
    scores: np.ndarray
    matrix: DesignMatrix  # less what any group effects explain
    of_effects: np.ndarray | float  # their part of the leverage
    parts: Scores | None  # of beta's error, unless those are just the rows

    @classmethod
    def of(
        cls,
        matrix: DesignMatrix,
        weight: np.ndarray,
        y: np.ndarray,
        wanted: np.ndarray,
        fit: Estimate,
        fitted: Fitted,
    ) -> "_Weighted":
        within, gram, score, of_effects = None, np.zeros(()), np.zeros(()), np.zeros(())
        if fitted.groups is not None:
            log_sd = [
                np.log(np.median(one.group_sd)) for one in fit.draws.mean.groups if one.group_sd is not None
            ]
            absorber = Absorber(fitted.groups, np.maximum(weight, SET_ASIDE * weight.max()), log_sd)
            within, of_effects = Within.of(absorber, matrix.to_dense(), y), absorber.leverages.sum(0)
            matrix, y, (gram, score, _) = DesignMatrix.of(within.columns), within.y, within.of_the_prior()
        root = generalised_root(gram := matrix.gram(weight) + gram)
        solution = root @ ((matrix.sums(weight * y) + score) @ root)
        residual, leverage, parts = y - matrix @ solution, weight * matrix.variances(root) + of_effects, None
        scores = weight * _held_out(residual, 1 - leverage, fitted.scale)
        if within is not None or fitted.dependence is not None:
            found = scores_of(fitted.dependence, within, matrix.to_dense(), weight, residual, solution, root)
            parts = found.times((wanted @ root).T)
        return cls(
            gram,
            root.shape[1],
            solution,
            wanted @ (root @ root.T),
            leverage,
            scores,
            matrix,
            of_effects,
            parts,
        )


def _columns(fit: Estimate, fitted: Fitted) -> tuple[DesignMatrix, np.ndarray]:
    """The mean's whitened columns, then each smooth's basis at its median level; and their map to beta."""
    data, parts, blocks = fitted.mean_data, [], []
    whitening = whiten(data.linear, fitted.weights, fit.design.mean.names, side="mean")
    for curve, (x, by) in zip(fit.draws.mean.curves, data.smooths, strict=True):
        # Beside an intercept the fit centres each smooth on its rows, which fixes what the intercept means.
        centred_on = np.ones(len(x), bool) if by is None else by != 0
        part, block = curve.typical_design(x, centred_on if fit.design.mean.parsed.has_level else None)
        parts.append(part.times(by))
        blocks.append(block)
    matrix = whitening.columns(data.linear).beside(parts, blocks)
    return matrix, np.pad(whitening.matrix, ((0, 0), (0, matrix.width - len(whitening.matrix))))


def disagreement(table: pd.DataFrame) -> str:
    """What to say of the coefficients on which least squares clearly disagrees; empty if there are none."""
    if not table["disagrees"].any():
        return ""
    flagged = table[table["disagrees"]]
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
