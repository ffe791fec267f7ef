"""A centile chart and its table, from a saved regression fit.

For the z-scores of new rows, use `bhsplines predict --z-scores`.

example:
  bhsplines centiles results/fit.nc age --by sex --out chart
"""

import argparse
import functools
import sys

from bhsplines.cli import flags
from bhsplines.cli.effects import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument("x", metavar="COLUMN", help="the covariate along which the centiles run")
    parser.add_argument("--by", metavar="COLUMN", help="a category, whose values each get a chart")
    parser.add_argument(
        "--probs", type=float, nargs="+", metavar="P", help="(default: 0.03 0.1 0.25 0.5 0.75 0.9 0.97)"
    )
    parser.add_argument(
        "--at", action="append", metavar="COLUMN=VALUE", help="hold another covariate here; may be repeated"
    )
    flags.add_units(parser)
    flags.add_output(parser, "DIR", "a folder for the table and the chart (default: print the table)")


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import Results, load_regression
    from bhsplines.results.output import write_csv

    results, options = (
        Results(arguments, ["centiles.csv"], ["centiles"]),
        flags.given(arguments, "x", "by", "probs", "units"),
    )
    options["at"] = settings(arguments.at)
    fit = load_regression(arguments.fit)
    table = fit.centiles(**options).add_prefix("q")
    if not results.wanted:
        write_csv(table, sys.stdout)
        return
    with results.folder() as folder:
        write_csv(table, folder / "centiles.csv")
        results.write_plot(folder, "centiles", functools.partial(fit.plot_centiles, **options))
