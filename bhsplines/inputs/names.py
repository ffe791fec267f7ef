"""Finding named columns in a header, and pointing at rows in a message."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bhsplines.errors import InputError


def listing(values: Iterable[Any], most: int = 8) -> str:
    """Quote the first few of `values`, and count the rest."""
    items = list(values)
    shown = ", ".join(repr(shorten(item)) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def shorten(text: str) -> str:
    """Cut `text` to a length that suits a message."""
    return text if len(text) <= 80 else text[:77] + "..."


def fold(name: object) -> str:
    """Reduce a name to what is left when case, stray spaces and Unicode forms are ignored."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("\ufeff", "").casefold().split())


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the nearest of `known`, or nothing if none is near."""
    folded = {fold(item): item for item in known}
    nearest = difflib.get_close_matches(fold(name), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def locate(columns: Collection[str], header: Sequence[object], source: str) -> dict[str, int]:
    """Find each of `columns` in `header`: by its exact name, or else by its folded name."""
    labels = [str(label) for label in header]
    positions = {}
    for name in columns:
        found = [i for i, label in enumerate(labels) if label == name]
        found = found or [i for i, label in enumerate(labels) if fold(label) == fold(name)]
        if not found:
            known = [label.strip() for label in labels if label.strip()]
            raise InputError(
                f"There is no column {shorten(name)!r} in {source}.{suggestion(name, known)} "
                + (f"Its columns are {listing(known, 20)}." if known else "It is empty.")
            )
        if len(found) > 1:
            raise InputError(f"{len(found)} columns of {source} are named {name!r}. Rename all but one.")
        positions[name] = found[0]
    return positions


class Rows(NamedTuple):
    """What the user calls each row: a label of their index, or a line of their file."""

    labels: Any
    noun: str = "row"
    file: str | None = None

    def describe(self, mask: np.ndarray) -> str:
        """Name the rows where `mask` holds, as in "lines 3, 8 of data.csv"."""
        positions = np.flatnonzero(mask)
        text = f"{self.noun}{'s' * (positions.size > 1)} {listing(self.labels[positions[:5]])}"
        if positions.size > 5:
            text += f" and {positions.size - 5:,} more"
        return text + (f" of {self.file}" if self.file else "")
