"""Does sigma depend on each term? Score tests, which need no refit and no normal errors.

The residuals are scaled by sigma without the term, and their sizes become scores.
An F test then asks whether the term's columns explain the scores beyond the other terms'
columns. A smooth's columns are its first few cosines, tried at three sizes.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtri

from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.draws import Estimate
from bhsplines.regression.pilot.squares import bounded_scores, square_bound
from bhsplines.regression.residuals import Fitted
from bhsplines.samplers.blocks.ridge import generalised_root

MAX_ROWS = 200_000  # beyond which a fixed random sample is tested
_MAX_CELLS = 30_000_000  # rows x columns of the tests: 240 MB
_OWN_MEAN = 0.1  # a leverage, above which a fitted mean follows its own row too closely to test on
_FEWEST_FOR_SHAPE = 200  # rows; with fewer, a fourth power's average is too far from normal for a test
_WORTH_A_SHAPE = 0.002  # in log score a row: about what the terms of a shape cost on a thousand rows
_SIZES = np.array([1, 3, 8])  # times (covariates + 1)


class Evidence(NamedTuple):
    terms: pd.DataFrame  # `ratio` and `p_value` for each term of sigma
    overall: float  # the p-value of all terms together, against a constant sigma
    left_over: float  # the p-value of a dependence on the mean that sigma's terms miss
    shape: dict[str, float]  # by the text of a term: the p-value of one skew and one tail weight along it


class _Term(NamedTuple):
    eta: np.ndarray  # its part of sigma's predictor, (row,)
    columns: np.ndarray  # (row, column)
    sizes: Sequence[int]  # how many of the first columns each test uses


def heteroskedasticity(fit: Estimate, fitted: Fitted, leverage: np.ndarray, shown: np.ndarray) -> Evidence:
    """Test each term of sigma given the others, all of them together, and what they leave."""
    side, data, draws, n = fit.design.sigma, fitted.sigma_data, fit.draws, len(fitted.y)
    width = len(side.names) + sum(_SIZES[-1] * (len(curve.maps) + 1) for curve in draws.eta.curves)
    rows = np.flatnonzero(shown)
    if len(rows) > (most := min(MAX_ROWS, _MAX_CELLS // width)):
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    room = max((len(rows) - len(side.names)) // (4 * max(len(side.smooths), 1)), 1)

    gamma, terms = draws.eta.linear.mean((0, 1)), {}
    for name, positions in side.terms.items():
        columns = data.linear[:, list(positions)]
        terms[name] = _Term(columns @ gamma[list(positions)], columns[rows], [len(positions)])
    for curve, (x, by), part in zip(draws.eta.curves, data.smooths, fitted.eta_parts[1:], strict=True):
        columns, sizes = _cosines(curve.to_unit_cube(x[rows]), room)
        terms[curve.label] = _Term(part, columns if by is None else columns * by[rows, None], sizes)
    # Rounded, so that equal means tie. A mean that rests on a few rows rises with their own skewed errors.
    mean = np.round((fitted.mean[rows] - fitted.mean[0]) / (np.ptp(fitted.mean) or 1.0), 9)
    columns, sizes = _cosines(pd.Series(mean).rank(pct=True).to_numpy()[:, None], min(room, 6))
    along_mean = _Term(np.zeros(n), columns * (leverage[rows, None] < _OWN_MEAN), sizes)

    blocks = [*terms.values(), along_mean]
    ends = np.cumsum([term.columns.shape[1] for term in blocks])
    spans = [np.arange(end - term.columns.shape[1], end) for term, end in zip(blocks, ends, strict=True)]
    dependence = Dependence.of_residuals(fitted.dependence, fitted.groups)
    tester = _Tester(
        np.hstack([term.columns for term in blocks]),
        _squares if fitted.is_robust else _ranks,
        dependence and dependence.take(rows),
    )
    eta = np.sum(fitted.eta_parts, 0)
    residual = (fitted.residual * np.sqrt(fitted.weights))[rows] / np.sqrt(1 - leverage[rows])

    # Each row's own pull on sigma is taken out, or the other terms' overfitting would pass for evidence.
    held_out = residual if fit.left_out is None else residual * np.exp(fit.left_out.pull[rows])

    def given_the_rest(i: int) -> float:
        term, others = blocks[i], [column for j, span in enumerate(spans[:-1]) if j != i for column in span]
        sigma = draws.to_sigma(eta[rows] - term.eta[rows] + term.eta.mean())
        return tester.p_value(held_out / sigma, others, [spans[i][:size] for size in term.sizes])

    def ratio(term: _Term) -> float:
        ends = draws.to_sigma(eta.mean() - term.eta.mean() + np.array([term.eta.min(), term.eta.max()]))
        return float(ends[1] / ends[0])

    columns_at = [
        [c for term, span in zip(terms.values(), spans, strict=False) for c in span[: term.sizes[step]]]
        for step in (0, -1)
    ]
    texts = {":".join(f.label for f in term): ":".join(f.text for f in term) for term in side.parsed.linear}
    texts |= {smooth.label: smooth.term for smooth in side.smooths}
    along = {
        texts[label]: [span[:size] for size in term.sizes]
        for (label, term), span in zip(terms.items(), spans, strict=False)
        if fitted.is_robust and label in texts
    }
    p_values = [given_the_rest(i) for i in range(len(terms))]
    table = {"ratio": [ratio(term) for term in terms.values()], "p_value": p_values}
    return Evidence(
        pd.DataFrame(table, pd.Index(list(terms), name="term"), dtype=float),
        p_values[0] if len(terms) == 1 else tester.p_value(residual, [], columns_at),
        given_the_rest(len(terms)),
        _shape_evidence(tester, fitted.quantile_residual[rows], along),
    )


def _shape_evidence(tester: "_Tester", u: np.ndarray, along: dict[str, list]) -> dict[str, float]:
    """Test the quantile residuals' third and fourth Hermite polynomials along each of these terms.

    Those are the scores of skew and tails, and a wrong mean or sigma does not move them to first order.
    A term that would gain too little to matter is given a p-value of one.
    """
    if len(u) < _FEWEST_FOR_SHAPE:
        return {}
    skew, tails = np.linalg.qr(np.vander(u.clip(-3, 3), 5, increasing=True)).Q.T[3:]

    def p_value(scores: np.ndarray, tries: list) -> float:
        gain = (tester.explained(scores @ tester.columns, tries[-1])[0] - len(tries[-1]) / len(u)) / 2
        return tester.of_scores(scores, [], tries) if gain > _WORTH_A_SHAPE else 1.0

    return {text: 2 * np.fmin(p_value(skew, tries), p_value(tails, tries)) for text, tries in along.items()}


def _cosines(x: np.ndarray, most: int) -> tuple[np.ndarray, list[int]]:
    """Products of cosines at `x` (row, d) in the unit cube, slowest first, and the sizes to test."""
    d = x.shape[1]
    sizes = sorted(set(np.minimum(_SIZES * (d + 1), most).tolist()))
    grid = itertools.product(range(sizes[-1] + 1 if d == 1 else 6), repeat=d)
    frequencies = np.array(sorted(grid, key=lambda f: sum(j * j for j in f))[1 : sizes[-1] + 1])
    columns = np.ones((len(x), len(frequencies)))
    for values, wanted in zip(x.T, frequencies.T, strict=True):
        columns *= np.polynomial.chebyshev.chebvander(np.cos(np.pi * values), wanted.max())[:, wanted]
    return columns, sizes


def _ranks(residual: np.ndarray) -> np.ndarray:
    """Fligner and Killeen's scores, for errors that have one shape."""
    ranks = pd.Series(np.abs(residual - np.median(residual))).rank().to_numpy()
    return ndtri(0.5 + ranks / (2 * len(ranks) + 2))


def _squares(residual: np.ndarray) -> np.ndarray:
    """Koenker's, bounded as in the fit. Ranks would also answer to a moved heap, or a change of shape."""
    rows = np.ones(len(residual))
    return bounded_scores(residual, square_bound(residual**2, rows), rows)


class _Tester:
    """F tests between sets of columns, beside an intercept."""

    def __init__(
        self,
        columns: np.ndarray,
        to_scores: Callable[[np.ndarray], np.ndarray],
        dependence: Dependence | None,
    ) -> None:
        self.to_scores, self.dependence = to_scores, dependence
        if len(columns):
            columns -= columns[0].copy()  # so that a constant column becomes exactly zero
            columns -= columns.mean(0)
        self.columns, self.gram = columns, columns.T @ columns

    def p_value(self, residual: np.ndarray, given: list[int], tries: Sequence) -> float:
        return self.of_scores(self.to_scores(residual), given, tries) if len(residual) > 2 else np.nan

    def explained(self, products: np.ndarray, chosen: Any) -> tuple[float, int]:
        """The sum of squares that some columns explain, and their rank. `products` are scores @ columns."""
        root = generalised_root(self.gram[np.ix_(chosen, chosen)])
        return float(np.sum((products[chosen] @ root) ** 2)), root.shape[1]

    def of_scores(self, scores: np.ndarray, given: list[int], tries: Sequence) -> float:
        """The smallest p-value of the sets in `tries`, times their number; NaN if none adds a column."""
        scores = scores - scores.mean()
        n, products, total = len(scores), scores @ self.columns, scores @ scores
        (before, spent), found = self.explained(products, given), {}
        for extra in tries:
            after, rank = self.explained(products, [*given, *extra])
            if spent < rank < n - 1 and after < total and self.dependence is not None:
                found[rank] = self._for_dependent_rows(scores, given, list(extra), self.dependence)
            elif spent < rank < n - 1 and after < total:
                added, left = rank - spent, n - 1 - rank
                found[rank] = fdtrc(added, left, max(after - before, 0) / added / ((total - after) / left))
        return min(1.0, float(min(found.values())) * len(found)) if found else np.nan

    def _for_dependent_rows(
        self, scores: np.ndarray, given: list[int], extra: list[int], dependence: Dependence
    ) -> float:
        """The explained sum of squares against its own mean and spread (Rao and Scott, 1984).

        A Wald test would invert their covariance, which few clusters cannot estimate.
        """
        known = self.columns[:, given] @ generalised_root(self.gram[np.ix_(given, given)])
        new = self.columns[:, extra] - known @ (known.T @ self.columns[:, extra])
        new = new[:, np.sum(new**2, 0) > 1e-10 * self.gram[extra, extra]]
        new = new @ generalised_root(new.T @ new)
        left = scores - known @ (scores @ known) - new @ (scores @ new)
        covariance = dependence.scores(new, lambda _: left / left.std()).covariance() * left.var()
        spread = np.trace(covariance)
        return fdtrc(spread**2 / np.sum(covariance**2), dependence.df, np.sum((scores @ new) ** 2) / spread)
