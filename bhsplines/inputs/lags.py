"""lag() and diff(). Each is computed once, as a column under its own spelling, such as "lag(x, 2)"."""

import ast
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bhsplines.inputs.expressions import Evaluator, Expression, function_name, lag_steps, spell
from bhsplines.inputs.structure import Structure
from bhsplines.inputs.table import Table
from bhsplines.inputs.transforms import LAGGED

Lags = dict[str, ast.Call]


def lags_in(expressions: Iterable[Expression]) -> Lags:
    """The calls by their spellings, with those inside others first."""
    nodes = [node for expression in expressions for node in ast.walk(expression.tree)]
    calls = {
        spell(node): node for node in nodes if isinstance(node, ast.Call) and function_name(node) in LAGGED
    }
    return dict(sorted(calls.items(), key=lambda item: len(item[0])))


def sources(lags: Lags) -> list[Expression]:
    """What they are computed from."""
    return [Expression.check(call.args[0], text) for text, call in lags.items()]


def with_lags(table: Table, lags: Lags, structure: Structure) -> Table:
    """The table with these columns, and without the rows whose earlier periods it lacks."""
    structure.refuse_repeats(table)
    keys, columns = pd.Index(structure.keys(table)), dict(table.columns)
    has_history, everywhere = dict[str, np.ndarray](), np.ones(len(keys), bool)
    for text, call in lags.items():
        inner = Expression.check(call.args[0], text)
        values = Evaluator(table._replace(columns=columns), {}, learning=False).unchecked(inner)
        earlier = keys.get_indexer(keys - lag_steps(call))
        known = np.all([has_history.get(name, everywhere) for name in inner.columns], axis=0)
        is_lag = function_name(call) == "lag"
        has_history[text] = (earlier >= 0) & known[earlier] & (is_lag | known)
        columns[text] = np.where(
            earlier >= 0, values[earlier] if is_lag else values - values[earlier], np.nan
        )
    return table._replace(columns=columns).take(np.all(list(has_history.values()), axis=0))


def lacking(count: int) -> str:
    """What to say of the rows that `with_lags` left out."""
    rows = "1 row lacks" if count == 1 else f"{count:,} rows lack"
    return f"{rows} the earlier periods of lag() or diff(), and {'was' if count == 1 else 'were'} left out."
