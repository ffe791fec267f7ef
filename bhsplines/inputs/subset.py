"""The linear columns that one group of a table can tell apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.names import Rows


class Subset(NamedTuple):
    kept: list[int]  # among the columns of the group's own categories
    relations: list[list[float]]  # (kept, other): how they make up the others in the group's rows
    names: list[str]  # what their coefficients are, in terms of the whole table's
    shared: list[str]  # the names of the whole table's coefficients

    def of_columns(self, linear: np.ndarray, names: Sequence[str], rows: Rows) -> np.ndarray:
        """The kept columns, refusing rows that need a coefficient which the group could not identify."""
        kept, others = linear[:, self.kept], np.delete(linear, self.kept, axis=1)
        relations = np.reshape(self.relations, (kept.shape[1], others.shape[1]))
        is_off = np.abs(others - kept @ relations) > 1e-6 * (np.abs(kept) @ np.abs(relations))
        if is_off.any():
            name = str(np.delete(names, self.kept)[is_off.any(0).argmax()])
            raise InputError(
                f"The fit cannot predict {rows.describe(is_off.any(1))}: in its group's rows, {name!r} was "
                "constant or followed from the other terms, and here it does not."
            )
        return kept
