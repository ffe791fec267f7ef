"""Stata's files, whose numbers may carry value labels."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from bhsplines.errors import DataWarning, warn
from bhsplines.inputs.categories import label_of
from bhsplines.inputs.names import listing, locate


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
        header, has_labels = list(reader.variable_labels()), bool(reader.value_labels())
    stored = {name: header[i] for name, i in locate(columns, header, path.name).items()}
    used = list(dict.fromkeys(stored.values())) or header[:1]
    codes = pd.read_stata(path, columns=used, convert_categoricals=False)
    labelled = pd.read_stata(path, columns=used, order_categoricals=False) if has_labels else codes
    found = {}
    for name, own in stored.items():
        code, label = codes[own], labelled[own]
        absent = code.map(label_of).isin(missing) | label.isin(missing) if missing else code.isna()
        found[name] = code.mask(absent)
        if not isinstance(label.dtype, pd.CategoricalDtype):
            continue
        label = label.mask(absent).cat.remove_unused_categories()
        words = [one for one in label.cat.categories if isinstance(one, str)]
        is_whole = len(words) == len(label.cat.categories)
        if name in text or (is_whole and name not in numeric):
            found[name] = label.cat.rename_categories(label_of)
        elif words and not is_whole:
            warn(
                f"Some values of {name!r} in {path.name} have labels ({listing(words)}), and count as "
                "numbers. If they stand for no answer, list them in the read option na_values.",
                DataWarning,
            )
    return found, header, len(codes)
