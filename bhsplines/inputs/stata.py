"""Stata's files, whose numbers may carry value labels."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from bhsplines.errors import DataWarning, warn
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.names import locate

ENDS = 4  # labels shown from each end of the codes, where those of no answer stand


def read_stata(
    path: Path,
    columns: Collection[str],
    numeric: Collection[str],
    text: Collection[str],
    missing: Collection[str],
) -> tuple[dict[str, pd.Series], list[str], int]:
    """The columns, the file's header and its number of rows. `missing` are more labels or codes of no value.

    A column is its labels, in the order of their codes, if every value has one or it is wanted as `text`.
    One that must be `numeric` is its codes.
    """
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        header, sets = list(reader.variable_labels()), reader.value_labels()
        # pandas has no public way from a column to its labels but a conversion, which refuses repeated ones.
        labels_of = {name: sets.get(key, {}) for name, key in zip(header, reader._lbllist, strict=True)}
    stored = {name: header[i] for name, i in locate(columns, header, path.name).items()}
    codes = pd.read_stata(
        path, columns=list(dict.fromkeys(stored.values())) or header[:1], convert_categoricals=False
    )
    found = {}
    for name, own in stored.items():
        code, labels = codes[own], labels_of[own]
        if missing:
            absent = [
                one
                for one in code.dropna().unique()
                if label_of(one) in missing or labels.get(one) in missing
            ]
            code = code.mask(code.isin(absent)) if absent else code
        found[name] = code
        if not labels:
            continue
        present = code.dropna().drop_duplicates().sort_values().tolist()
        words = [f"{label_of(one)} = {labels[one]!r}" for one in present if one in labels]
        is_whole = len(words) == len(present)
        if name in text or (is_whole and name not in numeric):
            found[name] = pd.Series(pd.Categorical(code, present).rename_categories(_names(present, labels)))
        elif words and not (
            is_whole and set(present) <= {0, 1}
        ):  # a 0/1 column cannot hide a code for no answer
            words[ENDS:-ENDS] = ["..."] * (len(words) > 2 * ENDS)
            warn(
                f"{name!r} in {path.name} is read as numbers, with its labelled values ({', '.join(words)}). "
                "If some stand for no answer, list them in the read option na_values.",
                DataWarning,
            )
    return found, header, len(codes)


def _names(codes: list, labels: Mapping[int, str]) -> list[str]:
    """Each code's category. Codes that share a label stay apart, as in Stata: "other (8)" and "other (9)"."""
    names = {code: label_of(labels.get(code, code)) for code in (*codes, *labels)}
    counts = Counter(names.values())
    return [names[code] + f" ({label_of(code)})" * (counts[names[code]] > 1) for code in codes]
