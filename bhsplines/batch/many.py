"""One model, many data sets."""

import functools
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from bhsplines.batch.engine import Cost, FailedFit, Task, dataset_seed, fit_each
from bhsplines.batch.groups import Groups
from bhsplines.batch.reading import InTable, Request
from bhsplines.batch.requests import start_series
from bhsplines.batch.results import FitDict, FitList
from bhsplines.diffusion.api import drift
from bhsplines.errors import ConvergenceWarning, DataWarning, InputError, warn
from bhsplines.inputs.names import listing
from bhsplines.regression.api import regress
from bhsplines.regression.stacked.members import Model
from bhsplines.runtime.memory import old_objects_left_alone
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.settings import Sampling
from bhsplines.series.api import white_noise

Results = FitList | FitDict


def regress_many(
    formula: str, datasets: Any, *, by: str | Sequence[str] | None = None, **options: Any
) -> Results:
    """Fit one regression to each of many data sets, which may differ in size.

    Parameters
    ----------
    formula
        As for `regress`.
    datasets
        DataFrames, mappings of arrays or paths: any iterable of them, which gives a list of fits in
        the same order, or a mapping from names to them, which gives a dict. Or one long table, with `by`
        or as a pandas `groupby`, which gives a dict too.
    by
        The column, or columns, that split one table into groups. Categories are coded once for the whole
        table, and a coefficient that a group cannot identify is missing from its summary.
    **options
        The arguments of `regress`, and two more. `keep` is a function of a fit, whose value is kept
        in place of the fit to save memory. `batch_size` is the most data sets in one compiled stack.

    Returns
    -------
    The fits. A data set that fails leaves a `FailedFit` in its place, and a warning says how many
    did. `summary()` gives all their coefficients as one table.
    Each data set's seed comes from `seed` and its name or position.

    Examples
    --------
    >>> import bhsplines as bh
    >>> engel = bh.datasets.engel()
    >>> fits = bh.regress_many("foodexp ~ income", [engel[:120], engel[120:]], sigma="s(income)")
    >>> [len(fit.data) for fit in fits]
    [120, 115]
    """
    given, groups = {"formula": formula, **options}, None
    if isinstance(datasets, DataFrameGroupBy):
        if by is not None:
            raise InputError("The table is grouped already, so leave `by` out.")
        groups = Groups.of_groupby(datasets, "regress", given)
    elif by is not None:
        names = [by] if isinstance(by, str) else list(by) if isinstance(by, Iterable) else []
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"`by` must be the name of a column, or a list of them; got {by!r:.80}.")
        groups = Groups.by(names, datasets, "regress", given)
    formula = formula if groups is None else str(groups.formula)
    model = Model.of(given | {"formula": formula})

    def arguments_of(data: Any) -> dict[str, Any]:
        return {"formula": formula, "data": data if groups is None else groups.data(data.key)}

    datasets = datasets if groups is None else {key: InTable(groups, key) for key in groups.rows}
    return _many(regress, arguments_of, datasets, model, **options)


def drift_many(datasets: Iterable[Any] | Mapping[Any, Any], **options: Any) -> Results:
    """`drift` for each of many data sets; see `regress_many`.

    A data set is a tuple (x, t), or a table whose columns the options `x` and `t` name.

    Examples
    --------
    >>> import bhsplines as bh
    >>> nino = bh.datasets.nino12()
    >>> halves = {"early": nino[:366], "late": nino[366:]}
    >>> list(bh.drift_many(halves, x="x", t="t", diffusion=1.5, substeps=1))
    ['early', 'late']
    """

    def arguments_of(dataset: Any) -> dict[str, Any]:
        if "x" in options:
            return {"data": dataset}
        if not isinstance(dataset, tuple) or len(dataset) != 2:
            raise InputError("Each data set must be a tuple (x, t), unless `x` and `t` name columns.")
        return {"x": dataset[0], "t": dataset[1]}

    return _many(drift, arguments_of, datasets, **options)


def white_noise_many(datasets: Iterable[Any] | Mapping[Any, Any], **options: Any) -> Results:
    """`white_noise` for each of many data sets; see `regress_many`.

    A data set is an array of coefficients, or a mapping of its own arguments such as `path` and `n`.

    Examples
    --------
    >>> fits = white_noise_many([[2.0, 0.0, 0.0], {"coefficients": [1.0, 0.0], "n": 900}], n=400)
    >>> [round(float(fit.function([0.5]).mean())) for fit in fits]
    [2, 1]
    """
    return _many(
        white_noise,
        lambda own: own if isinstance(own, Mapping) else {"coefficients": own},
        datasets,
        **options,
    )


def _many(
    model: Callable[..., Any],
    arguments_of: Callable[[Any], Mapping[str, Any]],
    datasets: Iterable[Any] | Mapping[Any, Any],
    stacked: Model | None = None,
    /,
    *,
    keep: Callable[[Any], Any] | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: str = "float64",
    **options: Any,
) -> Results:
    if isinstance(datasets, DataFrameGroupBy):
        datasets = {key: datasets.obj.iloc[at] for key, at in datasets.indices.items()}
    if isinstance(datasets, pd.DataFrame | str | os.PathLike) or not isinstance(datasets, Iterable):
        raise InputError(
            f"`datasets` must be a list of data sets, or a mapping of them; got a {type(datasets).__name__}."
            + " To split one table, give `by`." * (model is regress)
        )
    inspect.signature(model).bind_partial(**options)  # a misspelt argument fails here, not once per data set
    settings = Sampling(
        **{name: options[name] for name in inspect.signature(Sampling).parameters if name in options}
    )
    names = list(datasets) if isinstance(datasets, Mapping) else None
    total = len(datasets) if isinstance(datasets, Sized) else None
    unconverged, incomplete = [], {}

    def all_arguments(dataset: Any, seed: int) -> dict[str, Any]:
        return {**options, **arguments_of(dataset), "seed": seed, "progress": False}

    def finish(key: Any, fit: Any, _: Cost) -> Any:
        if not fit.converged:
            unconverged.append(key)
        if model is regress and fit.design.mean.subset and (missing := fit.design.mean.unidentified):
            incomplete[key] = missing
        return fit if keep is None else keep(fit)

    def task(key: Any, dataset: Any) -> Task:
        seed = dataset_seed(settings.seed, key)
        given, request = functools.partial(all_arguments, dataset, seed), None
        if model is not regress:
            request = functools.partial(start_series, model, given)
        return Task(
            lambda: model(**given()),
            functools.partial(finish, key),
            request if stacked is None else Request(stacked, dataset, seed),
        )

    keyed = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
    where = {"device": device, "precision": precision, "batch_size": batch_size}
    tasks, results = itertools.starmap(task, keyed), {}
    with settings.progress_bar("fit", total) as bar, old_objects_left_alone(), one_blas_thread():
        for position, result in fit_each(tasks, total=total, **where):  # type: ignore[arg-type]
            results[position] = result
            bar.update()
    ordered = dict(zip(names or range(len(results)), (results[i] for i in range(len(results))), strict=True))
    if failed := [key for key, result in ordered.items() if isinstance(result, FailedFit)]:
        count = f"{len(failed):,} of {len(ordered):,} data sets failed"
        warn(f"{count}; each left a FailedFit. The first is {failed[0]!r}: {ordered[failed[0]]}", DataWarning)
    if unconverged:
        count = f"{len(unconverged):,} of {len(ordered):,} fits did not converge"
        warn(f"{count}, among them {unconverged[0]!r}. See each fit's `converged`.", ConvergenceWarning)
    if incomplete:
        first = next(key for key in ordered if key in incomplete)
        count = f"{len(incomplete):,} of {len(ordered):,} groups cannot identify some coefficients"
        warn(
            f"{count}, which are missing from their summaries. For {first!r}: {listing(incomplete[first])}.",
            DataWarning,
        )
    return FitList(ordered.values()) if names is None else FitDict(ordered)
