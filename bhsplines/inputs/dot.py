"""The `.` of a formula, which stands for the table's other columns."""

from collections.abc import Collection
from typing import Any

from bhsplines.errors import InputError
from bhsplines.inputs.expressions import quote, tokenize
from bhsplines.inputs.formula import parse_formula
from bhsplines.inputs.names import fold
from bhsplines.inputs.options import ReadOptions
from bhsplines.inputs.table import header_of


def spelt_out(formula: str, data: Any, read: ReadOptions | None, taken: Collection[Any] = ()) -> str:
    """With each `.` replaced by the columns that are not the response, offsets, groups or in `taken`."""
    if (checkable := with_stand_in(formula)) == formula:
        return formula
    response, terms = parse_formula(checkable)
    used = [*response.columns, *terms.group_columns, *(n for one in terms.offsets for n in one.columns)]
    header = [name.strip() for name in header_of(data, response.columns[:1], read)]
    # As when columns are read, case is ignored only for a name that the header does not hold as it is.
    exact = {name for name in (*used, *taken) if name in header}
    folded = {fold(name) for name in (*used, *taken) if name is not None and name not in exact}
    if not (names := [name for name in header if name and name not in exact and fold(name) not in folded]):
        raise InputError(f"The `.` of {formula!r} stands for no column: the table has no others.")
    if odd := [name for name in names if "`" in name]:
        raise InputError(f"A formula cannot name the column {odd[0]!r}, which holds a back-quote. Rename it.")
    total = " + ".join(map(quote, names))
    formula = _replaced(formula, total if formula.partition("~")[2].strip() == "." else f"({total})")
    parse_formula(formula)[1].check_removals(
        [*header, *used, *(name for name in taken if isinstance(name, str))]
    )
    return formula


def with_stand_in(formula: str) -> str:
    """A formula that can be checked before there is a table."""
    return _replaced(formula, "(`.` + `..`)") if isinstance(formula, str) else formula


def _replaced(formula: str, text: str) -> str:
    for dot in reversed([token.start for token in tokenize(formula) if token.text == "."]):
        if dot < formula.find("~"):
            raise InputError("A `.` can stand for covariates, but not for the response. Name its column.")
        formula = formula[:dot] + text + formula[dot + 1 :]
    return formula
