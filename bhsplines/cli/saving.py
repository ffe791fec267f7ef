"""Saved fits, and the folder that `--out` names. Import this inside `run`: it loads JAX and pandas."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bhsplines.cli.flags import PLOT_FORMATS
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.regression.fit import RegressionFit
from bhsplines.results.fit import Fit
from bhsplines.results.output import atomic_file, atomic_folder, check_folder, write_csv
from bhsplines.results.storage import load

FIT_FILES = ("fit.nc", "fit.txt", "summary.csv", "levels.csv", "diagnostics.csv")
FIT_PLOTS = ("fit", "levels", "trace")


class Results:
    """Checks `--out` when it is made, which should be before sampling, and writes it afterwards.

    `files` and `plots` (names without an extension) are all that the command may write. Use it so::

        results = Results(arguments, FIT_FILES, FIT_PLOTS)
        fit = ...
        if results.wanted:
            with results.folder() as folder:
                results.write_fit(folder, fit)
    """

    def __init__(self, arguments: argparse.Namespace, files: Collection[str], plots: Collection[str]) -> None:
        self.out, self.overwrite, self.format = arguments.out, arguments.overwrite, arguments.plots
        self.names = [*files, *(f"{plot}.{extension}" for plot in plots for extension in PLOT_FORMATS)]
        self.wanted = self.out is not None
        if self.wanted:
            check_folder(self.out, self.names, self.overwrite)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A folder to write in, whose files appear in `--out` together once the block has ended."""
        with atomic_folder(self.out, self.names, self.overwrite) as stage:
            yield stage
            written = sorted(file.name for file in stage.iterdir())
        print(f"Wrote {', '.join(written)} in {self.out}", file=sys.stderr)

    def write_plot(self, folder: Path, name: str, draw: Callable[..., Any]) -> None:
        """Save `draw(figure=...)` in the format of `--plots`. No window is opened."""
        if self.format == "none":
            return
        from matplotlib.figure import Figure

        try:
            figure = draw(figure=Figure(dpi=150))
            figure.get_layout_engine().execute(figure)  # `savefig` would draw it an extra time for this
            figure.set_layout_engine(None)
            figure.savefig(folder / f"{name}.{self.format}", dpi=150)
        except InputError as error:  # a plot that the model does not allow must not cost the fit
            warn(f"The plot {name!r} was left out. {error}", DataWarning)

    def write_fit(self, folder: Path, fit: Fit) -> None:
        """Write `FIT_FILES` and `FIT_PLOTS`, which every kind of fit has."""
        fit.save(folder / "fit.nc")
        (folder / "fit.txt").write_text(f"{fit}\n", encoding="utf-8")
        write_csv(fit.summary(), folder / "summary.csv")
        write_csv(fit.diagnostics(), folder / "diagnostics.csv")
        self.write_plot(folder, "fit", fit.plot)
        self.write_plot(folder, "trace", fit.plot_trace)
        if fit.curves:
            write_csv(fit.levels(), folder / "levels.csv")
            self.write_plot(folder, "levels", fit.plot_levels)


def load_regression(path: str) -> RegressionFit:
    return _load(path, RegressionFit, "a regression")


def load_drift(path: str) -> Any:
    from bhsplines.diffusion.fit import DriftFit

    return _load(path, DriftFit, "a drift")


def _load(path: str, kind: type, name: str) -> Any:
    fit = load(path)
    if not isinstance(fit, kind):
        raise InputError(f"{path} holds a {type(fit).__name__}, and this command needs {name}.")
    return fit


def write_table(table: Any, arguments: argparse.Namespace, index: bool = True) -> None:
    """As CSV, to the file that `--out` names or else to standard output."""
    if arguments.out is None:
        write_csv(table, sys.stdout, index)
        return
    with atomic_file(arguments.out, arguments.overwrite) as temporary:
        write_csv(table, temporary, index)
    print(f"Wrote {len(table):,} rows to {arguments.out}", file=sys.stderr)
