"""Read many data sets of one model at once: the formula is applied to all their rows together.

Only what is plainly right is read here. A data set with a missing value, a transform that learns from its
rows, or any fault, is left to be read by itself, which also gives the right message.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bhsplines.batch.groups import Groups
from bhsplines.errors import InputError
from bhsplines.inputs import Arrays, Design
from bhsplines.inputs.default_sigma import default_sigma
from bhsplines.inputs.design import FEWEST_ROWS, check_data
from bhsplines.inputs.expressions import Evaluator
from bhsplines.inputs.names import Rows, locate
from bhsplines.inputs.table import Table
from bhsplines.regression.stacked.members import MOST_ROWS, Member, Model, Source

WIDE = 4  # times the columns in use; a narrower frame is sooner copied whole than column by column
_NUMBERS = frozenset(map(np.dtype, ("float64", "float32", "int64", "int32", "int16", "int8", "uint8")))


class InTable(NamedTuple):
    """One group of a long table."""

    groups: Groups
    key: Any


class _Numbers(NamedTuple):
    """A copy of a data set's `Model.numeric_columns`."""

    columns: Sequence[np.ndarray]
    labels: pd.Index | None


class Request(NamedTuple):
    """One regression that may be stacked."""

    model: Model
    data: Any
    seed: int

    def learn(self) -> tuple[Design, Arrays]:
        data = self.data
        if isinstance(data, InTable):
            data = data.groups.data(data.key)
        elif isinstance(data, _Numbers):
            data = pd.DataFrame(
                dict(zip(self.model.numeric_columns or (), data.columns, strict=True)),
                data.labels,
                copy=False,
            )
        return self.model.learn(data)


def prepared(request: Request) -> Request | None:
    """The request as `together` takes it, on a copy of the data; None if it must be read by itself."""
    model, data, _ = request
    if isinstance(data, InTable):
        return request if len(data.groups.rows[data.key]) <= MOST_ROWS else None
    is_frame = type(data) is pd.DataFrame and len(data) <= MOST_ROWS
    if not (is_frame or type(data) is dict) or (names := model.numeric_columns) is None:
        return None
    header = tuple(data.columns.tolist() if is_frame else data)
    if (positions := _positions(header, names)) is None:
        return None
    if is_frame and len(header) <= WIDE * len(names) and set(data.dtypes.values) == {np.dtype(float)}:
        return request._replace(data=_Numbers(data.to_numpy().T[positions], data.index))  # with no Series
    columns = [data[name].values if is_frame else data[name] for name in names]
    if not all(type(a) is np.ndarray and a.ndim == 1 and a.dtype in _NUMBERS for a in columns):
        return None
    if len(sizes := set(map(len, columns))) > 1 or max(sizes) > MOST_ROWS:
        return None
    return request._replace(data=_Numbers([a.copy() for a in columns], data.index if is_frame else None))


@functools.lru_cache(maxsize=64)
def _positions(header: tuple, names: tuple[str, ...]) -> np.ndarray | None:
    """Of the named columns, unless one is missing, repeated, or spelt with other case or spaces."""
    with contextlib.suppress(InputError):
        found = locate(names, list(header), "the data")
        if all(header[found[name]] == name for name in names):
            return np.array([found[name] for name in names])
    return None


def together(requests: Sequence[Request]) -> list[Member | None]:
    """The members of `prepared` requests, or None for those that must be read by themselves."""
    members: list[Member | None] = [None] * len(requests)
    alike = defaultdict(list)
    for i, (model, data, _) in enumerate(requests):
        alike[id(model), isinstance(data, InTable) and id(data.groups)].append(i)
    for positions in alike.values():
        own = [requests[i] for i in positions]
        for at, member in _members(own, *_long_table(own)):
            members[positions[at]] = member
    return members


def _long_table(requests: Sequence[Request]) -> tuple[Table, np.ndarray]:
    """The data sets end to end, and each row's."""
    if isinstance(first := requests[0].data, InTable):
        rows = [first.groups.rows[request.data.key] for request in requests]
        table, sizes = first.groups.table.take(np.concatenate(rows)), list(map(len, rows))
    else:
        parts = {
            name: [request.data.columns[i] for request in requests]
            for i, name in enumerate(requests[0].model.numeric_columns or ())
        }
        sizes = list(map(len, next(iter(parts.values()))))
        columns, labels = (
            {name: np.concatenate(own, dtype=float) for name, own in parts.items()},
            pd.RangeIndex(sum(sizes)),
        )
        table = Table(columns, labels, Rows(labels))
    return table, np.repeat(np.arange(len(requests)), sizes)


def _members(
    requests: Sequence[Request], table: Table, owner: np.ndarray
) -> Iterator[tuple[int, Member | None]]:
    model, count = requests[0].model, len(requests)
    is_whole = np.ones(count, bool)
    for column in table.columns.values():
        is_whole[owner[~np.isfinite(column) if column.dtype.kind == "f" else pd.isna(column)]] = False
    starts = np.searchsorted(owner, np.arange(count + 1)).tolist()
    is_whole &= np.diff(starts) >= FEWEST_ROWS
    evaluate, alike = Evaluator(table, {}, learning=False), defaultdict(list)
    try:
        present = [_present(codes, owner, count) for codes in model.category_values(evaluate)]
    except InputError:
        return
    for i in np.flatnonzero(is_whole).tolist():
        alike[tuple(own[i].tobytes() for own in present)].append(i)

    for positions in alike.values():
        by_sigma: dict[str | None, list[int]] = {None: positions}
        if (design := _design(requests, positions)) is not None and model.options.sigma is None:
            by_sigma = defaultdict(list)
            for i in positions:
                with contextlib.suppress(InputError):
                    own = Evaluator(table.part(slice(starts[i], starts[i + 1])), {}, learning=False)
                    by_sigma[default_sigma(design.mean, own)].append(i)
        for text, same in by_sigma.items():
            shared = (
                design if design is None or text in (None, design.sigma.text) else _design(requests, same)
            )
            if shared is not None:
                rows = table if len(same) == count else table.take(np.isin(owner, same))
                yield from _with_design(shared, requests, same, rows, starts)


def _present(values: Any, owner: np.ndarray, count: int) -> np.ndarray:
    """Which categories each data set has."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    present = np.zeros((count, len(distinct)), bool)
    present[owner, codes] = True
    return present


def _design(requests: Sequence[Request], positions: list[int]) -> Design | None:
    """A design that serves all these data sets, learnt from one of the first few."""
    for i in positions[:3]:
        with contextlib.suppress(InputError):
            design = requests[i].learn()[0]
            if not design.state and not any(side.is_collinear for side in (design.mean, design.sigma)):
                return design
    return None


def _with_design(
    design: Design, requests: Sequence[Request], positions: list[int], table: Table, starts: list[int]
) -> Iterator[tuple[int, Member | None]]:
    try:
        y, weights, mean, sigma, frame, *_ = design.arrays_of(table)
    except InputError:
        return
    assert y is not None and mean is not None and sigma is not None
    rows, frame = slice(0), frame.iloc[:0]
    for i in positions:
        rows = slice(rows.stop, rows.stop + starts[i + 1] - starts[i])
        arrays = Arrays(
            y[rows], None if weights is None else weights[rows], mean.take(rows), sigma.take(rows), frame, 0
        )
        with contextlib.suppress(InputError):
            check_data(design, arrays)
            yield i, Member.of(Source(requests[i].model, requests[i].seed, requests[i].learn), design, arrays)
