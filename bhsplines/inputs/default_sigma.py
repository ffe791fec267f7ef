"""The terms of log sigma when the user gives none."""

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.expressions import Evaluator, Expression, function_name
from bhsplines.inputs.factors import Factor
from bhsplines.inputs.formula import parse_terms
from bhsplines.inputs.rank import whiten
from bhsplines.inputs.sides import Side, has_distinct

MOST_SMOOTHS = 6
ROWS_PER_SMOOTH = 30
DISTINCT_FOR_SMOOTH = 10
MOST_COEFFICIENTS = 40
ROWS_PER_COEFFICIENT = 10  # also the fewest rows that a category may have


def _numeric_covariates(mean: Side) -> list[Expression]:
    """List each numeric column of the mean: under its transform if it has just one, else bare."""
    factors = mean.parsed.factors
    categories = {factor.expression for factor in factors if factor.text in mean.levels}
    numeric = [factor.expression for factor in factors if factor.text not in mean.levels]
    uses: dict[str, list[Expression]] = {}
    for expression in dict.fromkeys([*mean.parsed.covariates, *numeric]):
        for name in expression.columns:
            uses.setdefault(name, []).append(expression)
    chosen = [found[0] if len(found) == 1 else Expression.of_column(name) for name, found in uses.items()]
    return [expression for expression in dict.fromkeys(chosen) if expression not in categories]


def _independent(terms: list[str], evaluate: Evaluator) -> bool:
    side = Side.learn(parse_terms(" + ".join(terms)), evaluate)
    try:
        whiten(side.arrays(evaluate).linear, None, side.names, side="sigma")
    except InputError:
        return False
    return True


def default_sigma(mean: Side, evaluate: Evaluator) -> str:
    """Write a formula for log sigma from the mean's covariates, as large as the rows can support."""
    rows = len(evaluate.table.labels)
    periods = {term.covariates[0]: dict(term.options).get("period") for term in mean.parsed.smooths}
    smooths: list[str] = []
    candidates: list[tuple[Factor, int]] = []  # with the number of coefficients
    for covariate in _numeric_covariates(mean):
        x = evaluate(covariate)
        if has_distinct(x, DISTINCT_FOR_SMOOTH):
            if len(smooths) < min(MOST_SMOOTHS, rows // ROWS_PER_SMOOTH):
                period = periods.get(covariate)
                smooths.append(f"s({covariate.text}" + (f", period={period!r})" if period else ")"))
                continue
        elif rows - np.unique(x, return_counts=True)[1].max() < ROWS_PER_COEFFICIENT:
            continue  # an indicator of a few rows, whose sigma could collapse
        # Arithmetic may stand bare inside s(), but not as a term.
        bare = not (covariate.is_column or function_name(covariate.tree))
        candidates.append((Factor(f"I({covariate.text})", covariate) if bare else Factor.of(covariate), 1))
    for factor, codes in mean.codes(evaluate).items():
        counts = np.bincount(codes)
        if counts.min() >= ROWS_PER_COEFFICIENT:
            candidates.append((factor, counts.size - 1))

    room = min(MOST_COEFFICIENTS, rows // ROWS_PER_COEFFICIENT - 1 - 2 * len(smooths))
    linear: list[str] = []
    # Main effects beside an intercept are collinear only if the mean is, which is refused anyway.
    inherited = mean.intercept
    for factor, size in candidates:
        inherited = inherited and (factor,) in mean.parsed.linear
        if size <= room and (inherited or _independent([*linear, factor.text], evaluate)):
            linear.append(factor.text)
            room -= size
    return " + ".join(smooths + linear) or "1"
