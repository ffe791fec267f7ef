"""Fit many data sets, or run a simulation study, from a TOML config.

The smallest config; other keys follow the Python arguments:
  model = "regress"
  data = "stores/*.csv"    # relative to the config; one fit per file
  formula = "sales ~ price"
  sigma = "s(price)"

A run that was stopped goes on where it was when the same command is given again.
The exit status is 0, 1 if some data sets failed, or 2 if the config or the command is wrong.
"""

import argparse
import itertools

from bhsplines.cli import flags

SHOWN_FAILURES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG.toml", help="the model, and its data or simulation grid")
    parser.add_argument("--out", metavar="DIR", required=True, help="a folder for the tables and the record")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace finished results, or those of another config"
    )
    keys = parser.add_argument_group("in place of the config's keys")
    keys.add_argument(
        "--device", choices=("cpu", "gpu"), help="where to sample (default: a GPU if there is one)"
    )
    keys.add_argument("--precision", choices=("float64", "float32"), help="of sampling (default: float64)")
    keys.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal, once a run has lasted a few seconds)",
    )
    dask = parser.add_argument_group("cluster", "These need the `dask` extra.")
    dask.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask scheduler, such as tcp://host:8786")
    dask.add_argument(
        "--workers", type=int, metavar="N", help="start a cluster of N processes on this machine"
    )
    dask.add_argument(
        "--chunk", type=int, metavar="N", help="data sets in one task (default: suits the device)"
    )


def run(arguments: argparse.Namespace) -> int:
    from bhsplines.batch.runner import run_config
    from bhsplines.results.output import to_stderr

    options = flags.given(
        arguments, "overwrite", "device", "precision", "progress", "scheduler", "workers", "chunk"
    )
    report = run_config(arguments.config, arguments.out, **options)
    print(f"{report.total - len(report.failures):,} of {report.total:,} data sets are fitted.")
    if not report.failures:
        return 0
    to_stderr(f"{len(report.failures):,} failed; see {report.folder / 'failures.csv'}.")
    for name, error in itertools.islice(report.failures.items(), SHOWN_FAILURES):
        to_stderr(f"  {name}: {error}")
    return 1
