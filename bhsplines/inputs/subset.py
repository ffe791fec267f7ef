"""The linear columns that the rows can tell apart: in one group of a table, or beside an empty cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.names import Rows


class NotIdentified(InputError):
    """Some rows need a coefficient that the fitted ones could not tell."""


class Subset(NamedTuple):
    kept: list[int]  # among the columns of the group's own categories
    relations: list[list[float]]  # (kept, other): how they make up the others in the group's rows
    names: list[str]  # what their coefficients are, in terms of the whole table's
    shared: list[str]  # the names of the whole table's coefficients

    def of_columns(self, linear: np.ndarray, names: Sequence[str], rows: Rows) -> np.ndarray:
        """The kept columns, refusing rows that need a coefficient which the fit could not identify."""
        kept, others = linear[:, self.kept], np.delete(linear, self.kept, axis=1)
        relations = np.reshape(self.relations, (kept.shape[1], others.shape[1]))
        is_off = np.abs(others - kept @ relations) > 1e-6 * (np.abs(kept) @ np.abs(relations))
        if is_off.any():
            name = str(np.delete(names, self.kept)[is_off.any(0).argmax()])
            raise NotIdentified(
                f"The fit cannot predict {rows.describe(is_off.any(1))}: in the fitted rows, {name!r} was "
                "constant or followed from the other terms, and here it does not."
            )
        return kept
