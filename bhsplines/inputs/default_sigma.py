"""The terms of log sigma when the user gives none."""

from typing import NamedTuple

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.expressions import Evaluator, Expression, function_name
from bhsplines.inputs.factors import Factor
from bhsplines.inputs.formula import parse_terms
from bhsplines.inputs.rank import whiten
from bhsplines.inputs.sides import Side, has_distinct

MOST_SMOOTHS = 10  # each adds to the time of a fit
ROWS_PER_SMOOTH = 30  # they give a level of log sigma to 0.13; fewer could show no curve
MOST_COEFFICIENTS = 80  # each also adds to it
ROWS_PER_COEFFICIENT = 10  # a category with fewer rows cannot show its own sigma
ROWS_PER_SHRUNK = 5  # on average over a factor's categories
FEWEST_TO_SHRINK = 4  # categories; from three contrasts on, shrinking them gains (James and Stein, 1961)
SAME_QUANTITY = 0.99  # the share of one covariate's variance in ranks that another explains
COMPARED_ROWS = 2000  # enough to tell whether one covariate is a function of another


class _Candidate(NamedTuple):
    """A term that is not smooth."""

    text: str
    source: Factor
    size: int  # its coefficients
    is_shrunk: bool


def default_sigma(mean: Side, evaluate: Evaluator) -> str:
    """Write a formula for log sigma from the mean's covariates, as large as the rows can support."""
    rows = len(evaluate.table.labels)
    periods = {term.covariates[0]: dict(term.options).get("period") for term in mean.parsed.smooths}
    smooths: list[str] = []
    candidates: list[_Candidate] = []
    for covariate in _distinct_quantities(_numeric_covariates(mean), evaluate):
        x = evaluate(covariate)
        if has_distinct(x, 3) and len(smooths) < min(MOST_SMOOTHS, rows // ROWS_PER_SMOOTH):
            period = periods.get(covariate)
            smooths.append(f"s({covariate.text}" + (f", period={period!r})" if period else ")"))
        elif np.count_nonzero(x != np.median(x)) >= ROWS_PER_COEFFICIENT:  # with fewer, sigma could collapse
            # Arithmetic may stand bare inside s(), but not as a term.
            bare = not (covariate.is_column or function_name(covariate.tree))
            factor = Factor(f"I({covariate.text})", covariate) if bare else Factor.of(covariate)
            candidates.append(_Candidate(factor.text, factor, 1, False))
        elif covariate.is_column and not has_distinct(x, 3) and np.ptp(x):  # an indicator of a few rows
            candidates.append(_Candidate(f"shrink({covariate.text})", Factor.of(covariate), 1, True))
    for factor, codes in sorted(mean.codes(evaluate).items(), key=lambda item: item[1].max()):
        if (counts := np.bincount(codes)).size < 2:  # in a group of a table
            continue
        is_shrunk = counts.size >= FEWEST_TO_SHRINK or counts.min() < ROWS_PER_COEFFICIENT
        text = (
            factor.text
            if factor.reference is None
            else f"{factor.text[:-1]}, reference={factor.reference!r})"
        )
        candidates.append(
            _Candidate(f"shrink({text})" if is_shrunk else text, factor, counts.size - 1, is_shrunk)
        )

    room, spare_rows = MOST_COEFFICIENTS, rows - ROWS_PER_COEFFICIENT * (1 + 2 * len(smooths))
    linear: list[str] = []
    # Main effects beside an intercept are collinear only if the mean is, which is refused anyway.
    inherited = mean.intercept
    for text, source, size, is_shrunk in candidates:
        inherited = inherited and (source,) in mean.parsed.linear
        # However many categories it has, a shrunk factor can fall back on one number, its scale.
        cost = ROWS_PER_COEFFICIENT * (1 if is_shrunk else size)
        fits = size <= room and cost <= spare_rows and ROWS_PER_SHRUNK * (size + 1) <= rows
        if fits and (inherited or _independent([*linear, text], evaluate)):
            linear.append(text)
            room, spare_rows = room - size, spare_rows - cost
    return " + ".join(smooths + linear) or "1"


def _numeric_covariates(mean: Side) -> list[Expression]:
    """List each numeric column of the mean: under its transform if it has just one, else bare."""
    factors = mean.parsed.factors
    categories = {factor.expression for factor in factors if factor.text in mean.levels}
    numeric = [factor.expression for factor in factors if factor.text not in mean.levels]
    uses: dict[str, list[Expression]] = {}
    for expression in dict.fromkeys([*mean.parsed.covariates, *numeric]):
        for name in expression.columns:
            uses.setdefault(name, []).append(expression)
    chosen = [
        one
        for name, found in uses.items()
        for one in (
            found if len(found) == 1 or name in found[0].text_columns else [Expression.of_column(name)]
        )
    ]
    return [expression for expression in dict.fromkeys(chosen) if expression not in categories]


def _distinct_quantities(covariates: list[Expression], evaluate: Evaluator) -> list[Expression]:
    """Leave out each covariate that is a function of another, such as its square or itself in other units.

    Indicators stay, since a smooth follows a step poorly.
    """
    varied = [covariate for covariate in covariates if has_distinct(evaluate(covariate), 3)]
    if len(varied) < 2:
        return covariates
    # Rows evenly through a sorted order, and then shuffled, so that the data's own order has no say.
    x = np.array([evaluate(covariate) for covariate in varied])
    key = np.sin(np.arange(1, len(x) + 1)) @ (x / np.abs(x).max(1, keepdims=True))
    sample = np.random.default_rng(0).permutation(np.argsort(key)[:: -(-len(key) // COMPARED_ROWS)])
    orders = np.argsort(x := x[:, sample], axis=1, kind="stable")
    ranks = np.array([np.searchsorted(row[order], row) for row, order in zip(x, orders, strict=True)], float)
    # In the order of one covariate, the ranks of a function of it take only small steps.
    limit = 2 * (1 - SAME_QUANTITY) * ranks.var(1)
    decides = np.array([np.mean(np.diff(ranks[:, order]) ** 2, axis=1) < limit for order in orders])
    kept: list[int] = []
    for j in range(len(varied)):
        if not decides[kept, j].any():
            kept = [i for i in kept if not decides[j, i]] + [j]
    return [c for c in covariates if c not in varied or varied.index(c) in kept]


def _independent(terms: list[str], evaluate: Evaluator) -> bool:
    side = Side.learn(parse_terms(" + ".join(terms)), evaluate)
    try:
        whiten(side.arrays(evaluate).linear, None, side.names, side="sigma")
    except InputError:
        return False
    return True
