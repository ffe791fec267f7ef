"""Run a config: find its data sets, fit those that are left, and write the tables."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bhsplines import checks
from bhsplines.batch import cluster, tables
from bhsplines.batch.config import Config, read_config
from bhsplines.batch.folder import NAMES, Folder
from bhsplines.batch.jobs import Job
from bhsplines.batch.sources import Source, find_source
from bhsplines.errors import ConvergenceWarning, InputError, warn
from bhsplines.inputs.names import listing
from bhsplines.results.output import PathLike, as_path, to_stderr
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.settings import Sampling


@dataclass(frozen=True)
class RunReport:
    """How a run ended.

    Attributes
    ----------
    folder
        Where its tables are.
    total, fitted
        How many data sets it has, and how many of them this call worked on.
    failures
        The error of each data set that failed.
    unconverged
        The data sets whose chains did not converge.
    """

    folder: Path
    total: int
    fitted: int
    failures: dict[str, str]
    unconverged: list[str]


def run_config(
    config: PathLike,
    out: PathLike,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    chunk: int | None = None,
    say: Callable[[str], None] = to_stderr,
    **overrides: Any,
) -> RunReport:
    """Fit every data set of a TOML config, as `bhsplines run` does. Called again, it resumes.

    Parameters
    ----------
    config, out
        The config, and the folder for the results.
    overwrite
        Replace finished results, or those of another config.
    scheduler, workers
        The address of a Dask scheduler, or the size of a local Dask cluster to start. For the second, a
        script must make this call under `if __name__ == "__main__":`.
    chunk
        The number of data sets in one Dask task.
    say
        Takes the messages about what is done and what is left. By default they go to standard error.
    **overrides
        Keys that replace the config's own, such as `device="gpu"`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     config = pathlib.Path(folder, "study.toml")
    ...     _ = config.write_text('model = "white_noise"')
    ...     grid = {"truths": ["sine"], "sizes": [100], "replicates": 2}
    ...     report = run_config(config, folder, simulation=grid, say=lambda message: None)
    >>> report.total, report.failures
    (2, {})
    """
    cluster.stop_unguarded_script()
    if scheduler is not None and workers is not None:
        raise InputError("Give the address of a scheduler or a number of local workers, and not both.")
    if chunk is not None and scheduler is None and workers is None:
        raise InputError("`chunk` sizes the tasks of a cluster, so it needs a scheduler or workers.")
    for name, value in (("workers", workers), ("chunk", chunk)):
        if value is not None:
            checks.integer(name, value, most=cluster.MOST[name])
    settings, out = read_config(config, **overrides), as_path(out)
    source = find_source(settings, [out / name for name in NAMES])
    total = len(source.digests)

    with contextlib.ExitStack() as stack:
        # A missing device or package is found before the folder is touched.
        if scheduler is None and workers is None:
            fitter: cluster.Fitter = cluster.OneHost(total, settings.engine)
        else:
            fitter = cluster.OnDask(total, settings.engine, scheduler, workers, chunk, settings.save_fits)
        folder = stack.enter_context(Folder.claim(out, settings, source.digests, overwrite))
        pending = folder.pending(say)
        if pending or not folder.is_current():
            done = f"; {total - len(pending):,} are done already" if len(pending) < total else ""
            say(f"Fitting {len(pending):,} of {total:,} data sets{done}.")
            with fitter.connect(say) if pending else contextlib.nullcontext({}) as where:
                now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
                folder.begin({"started": now, "config": os.fspath(config), "pending": len(pending)} | where)
                _fit(fitter, _jobs(settings, source, pending), folder, len(pending))
            say(f"Wrote {', '.join(folder.finish())} in {out}")
        else:
            say(f"All {total:,} data sets are done already, and {out} is up to date.")
        failures, unconverged = tables.tally(folder.ledger, source.digests)
    if unconverged:
        count = f"{len(unconverged):,} of {total:,} fits did not converge"
        warn(f"{count}: {listing(unconverged)}. See {out / 'datasets.csv'}.", ConvergenceWarning)
    return RunReport(out, total, len(pending), failures, unconverged)


def _jobs(config: Config, source: Source, names: list[str]) -> Iterator[Job]:
    shared = (config.model, config.arguments, config.seed, config.prob, config.save_fits)
    return (Job(name, source.content(name), source.digests[name], *shared) for name in names)


def _fit(fitter: cluster.Fitter, jobs: Iterable[Job], folder: Folder, count: int) -> None:
    if not count:
        return
    bar = Sampling(progress=folder.config.progress).progress_bar("fit", count)
    with bar, one_blas_thread(), contextlib.closing(fitter.fit(jobs)) as outcomes:
        for name, outcome in outcomes:
            folder.keep(name, outcome)
            bar.update()
