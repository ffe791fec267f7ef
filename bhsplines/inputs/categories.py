"""Categories: their labels, their order, and the contrasts that keep a design at full rank."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs import limits
from bhsplines.inputs.names import Rows, listing, suggestion

Variable = TypeVar("Variable", bound=Hashable)


def label_of(value: Any) -> str:
    """Spell a category, so that 2, 2.0 and "2" are the same one, as are True and "TRUE"."""
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    text = unicodedata.normalize("NFC", str(value).strip())
    if text.lower() in ("true", "false"):
        return text.capitalize()
    return re.sub(r"^(-?\d+)\.0$", r"\1", "0" if text == "-0.0" else text)


def learn_levels(values: Any, name: str, reference: str | None) -> list[str]:
    """List the categories that occur in `values`, the reference first."""
    distinct = pd.unique(values)
    limits.check_limit(
        len(distinct), limits.CATEGORIES, f"categories in {name!r}", "Merge some, or leave the term out."
    )
    levels = list(dict.fromkeys(map(label_of, pd.Index(distinct).sort_values())))
    declared = isinstance(values, pd.Categorical) and not values.categories.is_monotonic_increasing
    if not declared and all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level) for level in levels):
        levels.sort(key=float)  # as if the text had been read as numbers
    if len(levels) < 2:
        raise InputError(f"{name!r} is constant: its only category is {listing(levels)}. Leave it out.")
    if reference is not None:
        if reference not in levels:
            raise InputError(f"The reference {reference!r} is not a category of {name!r}: {listing(levels)}.")
        levels.sort(key=lambda level: level != reference)
    return levels


def encode(values: Any, levels: Sequence[str], name: str, rows: Rows) -> np.ndarray:
    """Return the position in `levels` of each of `values`, refusing one that is not there."""
    codes, distinct = pd.factorize(values)
    positions = {level: i for i, level in enumerate(levels)}
    labels = [label_of(value) for value in distinct]
    codes = np.array([positions.get(label, -1) for label in labels], dtype=np.int16)[codes]
    if unseen := [label for label in labels if label not in positions]:
        raise InputError(
            f"{name!r} has {listing(unseen)} in {rows.describe(codes < 0)}, which the fit has not seen."
            f"{suggestion(unseen[0], levels)} Its categories are {listing(levels, 20)}."
        )
    return codes


def codings(variables: Sequence[Variable], spanned: set[frozenset[Variable]]) -> list[dict[Variable, bool]]:
    """Code an interaction of categorical `variables` so that it adds only what is not yet `spanned`.

    The interaction spans one product of treatment contrasts for each subset of its variables. Those that
    are new are kept, and added to `spanned`. Two that differ by one variable merge, with that variable
    coded in full: the rule of patsy and formulaic.

    Returns
    -------
    list of dict
        For each block of columns, its variables and whether each has a column for its reference too.
    """
    subsets = [subset for size in range(len(variables) + 1) for subset in combinations(variables, size)]
    blocks = [dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in spanned]
    spanned.update(map(frozenset, subsets))
    while True:
        for short, long in combinations(blocks, 2):
            if len(long) == len(short) + 1 and short.items() <= long.items():
                (extra,) = long.keys() - short.keys()
                if not long[extra]:
                    blocks.remove(short)
                    long[extra] = True
                    break
        else:
            return blocks
