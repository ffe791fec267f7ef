"""Apply a saved regression fit to the rows of a file.

The output has one row for each row of FILE, in order: mean, mean_lower, mean_upper, sigma, sigma_lower,
sigma_upper, and lower and upper for a new observation.

example:
  bhsplines predict results/fit.nc new.csv --keep id --quantiles 0.03 0.97 --out predictions.csv
"""

import argparse

from bhsplines.cli import flags
from bhsplines.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument("file", metavar="FILE", help=f"the new rows: {flags.FILE_HELP}")
    flags.add_prob(parser)
    parser.add_argument(
        "--quantiles", type=float, nargs="+", metavar="P", help="add these quantiles of a new observation"
    )
    parser.add_argument(
        "--score", action="store_true", help="add log_predictive, the log density of each row's response"
    )
    parser.add_argument(
        "--keep", action="append", metavar="COLUMN", help="copy a column of FILE as it is; may be repeated"
    )
    parser.add_argument(
        "--z-scores",
        action="store_true",
        help="add z and cdf: the z-score and the centile of each row's response",
    )
    flags.add_units(parser)
    flags.add_output(parser, "FILE", "the CSV file to write (default: standard output)")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import load_regression, write_table
    from bhsplines.inputs import read_table
    from bhsplines.results.output import check_file

    if arguments.out is not None:
        check_file(arguments.out, arguments.overwrite)
    fit, file, read = load_regression(arguments.fit), flags.source(arguments.file), flags.reading(arguments)
    units = arguments.units
    table = fit.predict(file, arguments.prob, units=units, read=read)
    if arguments.quantiles:
        table = table.join(
            fit.quantiles(file, sorted(set(arguments.quantiles)), units=units, read=read).add_prefix("q")
        )
    if arguments.score:
        table["log_predictive"] = fit.log_predictive(file, units=units, read=read)
    if arguments.z_scores:
        table = table.assign(z=fit.residuals(file, read=read), cdf=fit.cdf(file, read=read))
    if keep := list(dict.fromkeys(arguments.keep or ())):
        if taken := [name for name in keep if name in table]:
            raise InputError(f"--keep {taken[0]}: the predictions have a column of that name.")
        # Read beside the model's columns, which decide where the header is and which rows are empty.
        columns = [*keep, *fit.design.source_columns]
        table = read_table(file, columns, text=columns, options=read)[keep].join(table, how="right")
    write_table(table, arguments, index=False)
