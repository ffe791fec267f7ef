"""Average effects of a saved regression fit, or tests of its coefficients.

examples:
  bhsplines effects results/fit.nc
  bhsplines effects results/fit.nc train --by black --at age=20 --at age=40 --out effects.csv
  bhsplines effects results/fit.nc --test "educ = 2 * exper" --test "union = 0"
"""

import argparse
import sys

from bhsplines.cli import flags
from bhsplines.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", help=flags.FIT_HELP)
    parser.add_argument("x", metavar="COLUMN", nargs="*", help="the covariates (default: all)")
    parser.add_argument(
        "--on", choices=("mean", "sigma"), default="mean", help="the mean (default), or log sigma"
    )
    parser.add_argument(
        "--by", action="append", metavar="COLUMN", help="average within each of its subgroups"
    )
    parser.add_argument(
        "--at", action="append", metavar="COLUMN=VALUE", help="give every row this value; may be repeated"
    )
    parser.add_argument("--between", nargs=2, metavar="VALUE", help="the change from one value to another")
    parser.add_argument(
        "--test",
        action="append",
        metavar="EQUATION",
        help="test this of the coefficients instead; may be repeated",
    )
    flags.add_prob(parser)
    flags.add_units(parser)
    flags.add_output(parser, "FILE", "the CSV file to write (default: standard output)")


def settings(entries: list[str] | None) -> dict[str, list[str]]:
    """The values that --at gives each column."""
    at: dict[str, list[str]] = {}
    for entry in entries or ():
        name, equals, value = entry.partition("=")
        if not equals:
            raise InputError(f"--at takes COLUMN=VALUE; got {entry!r}.")
        at.setdefault(name.strip(), []).append(value)
    return at


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import load_regression, write_table

    fit, given = load_regression(arguments.fit), flags.given(arguments, "by", "between")
    if arguments.test:
        if arguments.x or given or arguments.at or arguments.units != "model":
            raise InputError(
                "--test is of the coefficients, and takes no COLUMN, --by, --at, --between or --units."
            )
        table = fit.hypothesis(arguments.test, arguments.prob, on=arguments.on)
        if len(table) > 1:
            print(f"All together: p = {table.attrs['joint_p']:.3g}", file=sys.stderr)
    else:
        at = settings(arguments.at)
        table = fit.effects(
            arguments.x or None, arguments.on, at=at, units=arguments.units, prob=arguments.prob, **given
        )
    write_table(table, arguments)
