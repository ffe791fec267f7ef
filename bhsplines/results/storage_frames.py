"""Data frames as plain values and NumPy arrays, in a form that no version of pandas can change."""

from typing import Any

import numpy as np
import pandas as pd

Parts = dict[str, Any]


def frame_to_parts(frame: pd.DataFrame) -> Parts:
    """Take a frame apart. A label that is no number, text, time or tuple of them is kept as its text."""
    return {
        "index": _to_parts(frame.index),
        "index_names": [_plain(name) for name in frame.index.names],
        "names": [_plain(name) for name in frame.columns],
        "columns": [_to_parts(pd.Index(column, tupleize_cols=False)) for _, column in frame.items()],
    }


def frame_from_parts(parts: Parts) -> pd.DataFrame:
    """Undo `frame_to_parts`."""
    columns = {name: _from_parts(c) for name, c in zip(parts["names"], parts["columns"], strict=True)}
    index = _from_parts(parts["index"])
    index.names = parts["index_names"]
    return pd.DataFrame(columns, index)


def _to_parts(values: pd.Index) -> Parts:
    dtype = values.dtype
    if isinstance(values, pd.RangeIndex):
        return {"range": [values.start, values.stop, values.step]}
    if isinstance(values, pd.MultiIndex):
        return {"levels": [_to_parts(values.get_level_values(i)) for i in range(values.nlevels)]}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"codes": values.codes, "categories": _to_parts(dtype.categories), "ordered": dtype.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        import pyarrow  # it has one name for a zone, whichever library the zone came from

        return {"utc": values.tz_convert(None).to_numpy(), "zone": pyarrow.array(values[:0]).type.tz}
    if isinstance(dtype, pd.PeriodDtype):
        return {"ordinals": values.asi8, "dtype": str(dtype)}
    if isinstance(dtype, pd.IntervalDtype):
        return {"left": _to_parts(values.left), "right": _to_parts(values.right), "closed": dtype.closed}
    if dtype.kind in "biufmM" and (isinstance(dtype, np.dtype) or not values.hasnans):
        return {"values": values.to_numpy(getattr(dtype, "numpy_dtype", dtype))}
    return {"labels": [_plain(value) for value in values], "nullable_text": str(dtype) == "string"}


def _from_parts(parts: Parts) -> pd.Index:
    match parts:
        case {"range": bounds}:
            return pd.RangeIndex(*bounds)
        case {"levels": levels}:
            return pd.MultiIndex.from_arrays([_from_parts(level) for level in levels])
        case {"codes": codes, "categories": categories, "ordered": ordered}:
            return pd.Index(pd.Categorical.from_codes(codes, _from_parts(categories), ordered))
        case {"utc": utc, "zone": zone}:
            return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone)
        case {"ordinals": ordinals, "dtype": dtype}:
            return pd.PeriodIndex.from_ordinals(ordinals, freq=pd.PeriodDtype(dtype).freq)
        case {"left": left, "right": right, "closed": closed}:
            return pd.IntervalIndex.from_arrays(_from_parts(left), _from_parts(right), closed)
        case {"labels": labels, "nullable_text": True}:
            return pd.Index(labels, "string[pyarrow]")
        case {"labels": labels}:
            return pd.Index(labels, tupleize_cols=False)
    return pd.Index(parts["values"])


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, bool | int | float | str):
        return value
    return None if value is None or value is pd.NA or value is pd.NaT else str(value)
