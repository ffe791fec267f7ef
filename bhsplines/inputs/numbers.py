"""Arguments that are one number or an array of them."""

from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from bhsplines.errors import InputError
from bhsplines.inputs.table import Table, load


def finite_numbers(values: Any, name: str, least: int = 0) -> np.ndarray:
    """One number or a one-dimensional array of at least `least` finite numbers, as float64."""
    values = np.reshape(values, -1) if is_single(values) else values
    table = load({name: values}, {name: "numeric"}, None).complete()
    if len(table.labels) < least:
        raise InputError(f"`{name}` must hold at least {least} number(s); it has {len(table.labels)}.")
    return plain_numbers(table, name)


def is_single(value: Any) -> bool:
    return isinstance(value, Real | timedelta | np.timedelta64) or getattr(value, "shape", None) == ()


def plain_numbers(table: Table, name: str) -> np.ndarray:
    if table.columns[name].dtype.kind not in "iuf":
        raise InputError(f"{name!r} must hold numbers, not dates, durations or truth values.")
    return table.numbers(name)
