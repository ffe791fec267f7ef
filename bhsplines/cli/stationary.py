"""The long-run density of a time series, from a saved drift fit.

The table has the posterior's median, lower and upper at each x.

example:
  bhsplines stationary results/fit.nc --at -1 0 1
"""

import argparse

from bhsplines.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument(
        "--at", type=float, nargs="+", metavar="X", help="(default: 201 points over the fitted range)"
    )
    flags.add_prob(parser)
    flags.add_output(parser, "FILE", "the CSV file to write (default: standard output)")


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import load_drift, write_table
    from bhsplines.diffusion.fit import median_and_limits

    fit = load_drift(arguments.fit)
    x = arguments.at or fit.even_states()
    table = median_and_limits(fit.stationary(x), arguments.prob)
    write_table(table.set_axis(x).rename_axis("x"), arguments)
