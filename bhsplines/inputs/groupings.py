"""Columns that sort rows into any number of groups: for absorbed effects, random intercepts and clusters."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.errors import InputError
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.names import Rows, listing


class Grouping(NamedTuple):
    """The groups of one column, or of several together."""

    columns: tuple[str, ...]
    is_random: bool = False

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    def encode(self, columns: Mapping[str, Any], known: pd.Index, rows: Rows) -> np.ndarray:
        """Each row's position in `known`. A new random group gets a negative number of its own."""
        codes, labels = groups_of(columns, self.columns)
        positions = known.get_indexer(labels)
        if (is_new := positions < 0).any():
            if not self.is_random:
                raise InputError(
                    f"{self.label!r} has {listing(labels[is_new])} in {rows.describe(is_new[codes])}, which "
                    "the fit has not seen. A fixed effect says nothing of new groups; "
                    f"(1 | {self.label}) does."
                )
            positions[is_new] = -1 - (pd.util.hash_array(labels[is_new].to_numpy()) >> 2).astype(np.int64)
        return positions[codes]


def groups_of(columns: Mapping[str, Any], names: Sequence[str]) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, counted from zero in sorted order, and the groups' labels."""
    codes, labels = _labelled(columns[names[0]])
    for name in names[1:]:
        own, inner = _labelled(columns[name])
        codes, pairs = pd.factorize(codes * len(inner) + own, sort=True)
        # A separator that no cell holds keeps "a:b" with "c" apart from "a" with "b:c".
        labels = labels[pairs // len(inner)] + "\x1f" + inner[pairs % len(inner)]
    return codes, labels


def _labelled(values: Any) -> tuple[np.ndarray, pd.Index]:
    codes, distinct = pd.factorize(values, sort=True)
    if (distinct := np.asarray(distinct)).dtype.kind in "iu":
        return codes, pd.Index(list(map(str, distinct.tolist())), object)
    merged, labels = pd.factorize(np.array(list(map(label_of, distinct)), object))
    return merged[codes], pd.Index(labels, object)
