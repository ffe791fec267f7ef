"""One group of a long table, whose coefficients must mean what the other groups' do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bhsplines.inputs.expressions import Evaluator
from bhsplines.inputs.formula import Terms
from bhsplines.inputs.rank import independent_columns
from bhsplines.inputs.sides import Side, categories_of
from bhsplines.inputs.subset import Subset
from bhsplines.inputs.table import Table

ROUNDING = 1e-7  # the share of a column below which another has no part in it
MOST_SPELT = 4  # coefficients in the name of a combination


class Group(NamedTuple):
    """A group's rows, with the whole table's categories of each variable."""

    data: Any
    categories: Mapping[str, Sequence[str]]


def shared_categories(sides: Iterable[Terms], table: Table) -> dict[str, list[str]]:
    """Those of a table's complete rows, by the label of their variable."""
    evaluate = Evaluator(table.complete("drop"), {}, learning=True)
    return {
        factor.label: found for terms in sides for factor, found in categories_of(terms, evaluate).items()
    }


def within_group(own: Side, evaluate: Evaluator) -> Side:
    """The side without the columns that others explain, and with the rest named in the whole table's terms.

    Where the group lacks a reference category, say, its coefficients are differences of the table's.
    """
    assert evaluate.categories is not None
    factors = [factor for factor in own.parsed.factors if factor.text in own.levels]
    shared = Side(
        own.parsed,
        {f.text: evaluate.categories.get(f.label, own.levels[f.text]) for f in factors},
        None,
        own.groups,
    )
    linear = own.arrays(evaluate).linear
    kept = independent_columns(linear)
    if shared.levels == own.levels and len(kept) == len(own.names):
        return own
    names = [
        _spelt(row, shared.names) for row in in_terms_of(linear[:, kept], shared.arrays(evaluate).linear)
    ]
    relations = in_terms_of(linear[:, kept], np.delete(linear, kept, axis=1))
    return Side(
        own.parsed, own.levels, Subset(kept, relations.tolist(), names, list(shared.names)), own.groups
    )


def in_terms_of(columns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The matrix A with `others` = `columns` A, with zeros where it holds only rounding."""
    sizes, of_others = (np.linalg.norm(a, axis=0) for a in (columns, others))
    shares = np.linalg.lstsq(columns / sizes, others)[0]
    return shares * (np.abs(shares) > ROUNDING * of_others) / sizes[:, None]


def _spelt(multiples: np.ndarray, names: Sequence[str]) -> str:
    """A combination of coefficients, such as "g[T.b] - g[T.c]"."""
    used = sorted(np.flatnonzero(multiples).tolist(), key=lambda j: multiples[j] < 0)
    sizes = [f"{abs(multiples[j]):.6g} " for j in used]
    parts = [
        f"{'-' if multiples[j] < 0 else '+'} {size * (size != '1 ')}{names[j]}"
        for j, size in zip(used, sizes, strict=True)
    ]
    return " ".join(parts[:MOST_SPELT] + ["..."] * (len(parts) > MOST_SPELT)).removeprefix("+ ")
