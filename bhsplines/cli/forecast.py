"""Forecast a time series from a saved drift fit.

The table has a row for each time ahead: mean, median, lower, upper, and outside, the share of the paths that
have left the fitted range by then.

examples:
  bhsplines forecast results/fit.nc 0.5 1 5
  bhsplines forecast results/fit.nc 2030-01-01 --start 2.5 --out ahead
"""

import argparse
import functools
import sys

from bhsplines.cli import flags
from bhsplines.errors import quietly


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument(
        "t", metavar="TIME", nargs="+", help="times ahead, in the fit's unit; or dates, if it had dates"
    )
    parser.add_argument("--start", type=float, metavar="X", help="the value now (default: the last one)")
    flags.add_prob(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="of the simulated paths (default: 0)")
    flags.add_output(parser, "DIR", "a folder for the table and the fan chart (default: print the table)")


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import Results, load_drift
    from bhsplines.results.output import write_csv

    results = Results(arguments, ["forecast.csv"], ["forecast"])
    fit, options = load_drift(arguments.fit), flags.given(arguments, "t", "start", "prob", "seed")
    table = fit.forecast(**options)
    if not results.wanted:
        write_csv(table, sys.stdout)
        return
    with results.folder() as folder, quietly():  # the table has given the warnings
        write_csv(table, folder / "forecast.csv")
        results.write_plot(folder, "forecast", functools.partial(fit.plot_forecast, **options))
