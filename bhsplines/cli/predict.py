"""Apply a saved regression fit to the rows of a file.

The output has one row for each row of FILE, in order: mean, mean_lower, mean_upper, sigma, sigma_lower,
sigma_upper, and lower and upper for a new observation.

example:
  bhsplines predict results/fit.nc new.csv --keep id --quantiles 0.03 0.97 --out predictions.csv
"""

import argparse
import sys

from bhsplines.cli import flags
from bhsplines.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help="a saved fit, such as DIR/fit.nc")
    parser.add_argument("file", metavar="FILE", help=f"the new rows: {flags.FILE_HELP}")
    parser.add_argument(
        "--prob", type=float, default=0.95, help="probability of the intervals (default: 0.95)"
    )
    parser.add_argument(
        "--quantiles", type=float, nargs="+", metavar="P", help="add these quantiles of a new observation"
    )
    parser.add_argument(
        "--score", action="store_true", help="add log_predictive, the log density of each row's response"
    )
    parser.add_argument(
        "--keep", action="append", metavar="COLUMN", help="copy a column of FILE as it is; may be repeated"
    )
    flags.add_output(parser, "FILE", "the CSV file to write (default: standard output)")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import load_regression
    from bhsplines.inputs import read_table
    from bhsplines.results.output import atomic_file, check_file, write_csv

    if arguments.out is not None:
        check_file(arguments.out, arguments.overwrite)
    fit, file, read = load_regression(arguments.fit), flags.source(arguments.file), flags.reading(arguments)
    table = fit.predict(file, arguments.prob, read=read)
    if arguments.quantiles:
        table = table.join(fit.quantiles(file, sorted(set(arguments.quantiles)), read=read).add_prefix("q"))
    if arguments.score:
        table["log_predictive"] = fit.log_predictive(file, read=read)
    if keep := list(dict.fromkeys(arguments.keep or ())):
        if taken := [name for name in keep if name in table]:
            raise InputError(f"--keep {taken[0]}: the predictions have a column of that name.")
        # Read beside the model's columns, which decide where the header is and which rows are empty.
        columns = [*keep, *fit.design.source_columns]
        table = read_table(file, columns, text=columns, options=read)[keep].join(table, how="right")
    if arguments.out is None:
        write_csv(table, sys.stdout, index=False)
        return
    with atomic_file(arguments.out, arguments.overwrite) as temporary:
        write_csv(table, temporary, index=False)
    print(f"Wrote {len(table):,} rows to {arguments.out}", file=sys.stderr)
