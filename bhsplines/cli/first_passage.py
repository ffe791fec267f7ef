"""The mean time that a series takes to reach a level, from a saved drift fit.

The table has the posterior's median, lower and upper for each level, in the fit's unit of time.

example:
  bhsplines first-passage results/fit.nc --start 0 --level 2 3
"""

import argparse

from bhsplines.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument("--start", type=float, required=True, metavar="X", help="the value now")
    parser.add_argument("--level", type=float, nargs="+", required=True, metavar="X", help="those to reach")
    flags.add_prob(parser)
    flags.add_output(parser, "FILE", "the CSV file to write (default: standard output)")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from bhsplines.cli.saving import load_drift, write_table
    from bhsplines.diffusion.fit import median_and_limits

    fit = load_drift(arguments.fit)
    draws = np.dstack([fit.first_passage(arguments.start, level) for level in arguments.level])
    table = median_and_limits(draws, arguments.prob)
    write_table(table.set_axis(arguments.level).rename_axis("level"), arguments)
