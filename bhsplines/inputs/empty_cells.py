"""Interactions of categories in which some combination has no rows."""

import math

import numpy as np
import pandas as pd

from bhsplines.inputs.expressions import Evaluator
from bhsplines.inputs.factors import Factor
from bhsplines.inputs.groups import in_terms_of
from bhsplines.inputs.rank import independent_columns
from bhsplines.inputs.sides import Side, has_distinct
from bhsplines.inputs.subset import Subset

MOST_CELLS = 100_000  # an interaction with more passes the limit on coefficients, and is refused there


def without_empty_cells(side: Side, evaluate: Evaluator) -> Side:
    """The side without the coefficients that such an interaction leaves undecided. As in R, the last go."""
    crossed = [term for term in side.parsed.linear if len(term) > 1 and empty_cells(side, term, evaluate)]
    if not crossed:
        return side
    linear = side.arrays(evaluate).linear
    # Any other collinear column stays, to be refused by name.
    own = {i for term in crossed for i in side.terms.get(":".join(factor.label for factor in term), ())}
    independent = independent_columns(linear)
    if not (gone := sorted(own - set(independent))):
        return side
    kept = [i for i in range(len(side.names)) if i not in gone]
    relations = np.zeros((len(kept), len(gone)))
    relations[np.isin(kept, independent)] = in_terms_of(linear[:, independent], linear[:, gone])
    names = [side.names[i] for i in kept]
    return Side(side.parsed, side.levels, Subset(kept, relations.tolist(), names, names), side.groups)


def empty_cells(side: Side, term: tuple[Factor, ...], evaluate: Evaluator) -> list[str]:
    """The combinations that no row has, of a term's categories and two-valued numbers."""
    codes, axes = side.codes(evaluate), []
    for factor in term:
        if factor in codes:
            axes.append((factor.label, codes[factor], side.levels[factor.text]))
        elif not has_distinct(values := evaluate(factor.expression), 3):
            own, distinct = pd.factorize(values, sort=True)
            axes.append((factor.label, own, tuple(f"{value:g}" for value in distinct)))
    shape = [len(levels) for _, _, levels in axes]
    if len(axes) < 2 or math.prod(shape) > MOST_CELLS:
        return []
    is_empty = np.ones(shape, bool)
    is_empty[tuple(own for _, own, _ in axes)] = False
    return [
        " and ".join(f"{label} = {levels[i]}" for (label, _, levels), i in zip(axes, cell, strict=True))
        for cell in np.argwhere(is_empty).tolist()
    ]
