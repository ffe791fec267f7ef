"""Flags that several commands share, each with the function that turns them into Python arguments."""

import argparse
from pathlib import Path
from typing import Any

from bhsplines.errors import InputError

EXAMPLES = ("engel", "nhanes", "nino12")
FILE_HELP = f"a CSV, TSV, Parquet, Feather, xlsx or Stata file; or example:NAME, for {', '.join(EXAMPLES)}"
FIT_HELP = "a saved fit, such as DIR/fit.nc"
PLOT_FORMATS = ("png", "pdf", "svg")
_SAMPLING = ("chains", "draws", "target_ess", "seed", "progress")
_READING = ("sep", "decimal", "thousands", "encoding", "sheet", "dayfirst", "na_values", "row_names")


def source(file: str) -> Path:
    """The path of a FILE argument, where `example:NAME` is a data set in the package."""
    from bhsplines import checks

    if not file.startswith("example:"):
        return Path(file)
    checks.one_of("The example", name := file.removeprefix("example:"), EXAMPLES)
    return Path(__file__).parents[1] / "datasets" / f"{name}.csv"


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of `names` that the user set, so that the Python function's own defaults hold for the rest."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def spec(text: str | None, flag: str) -> Any:
    """The prior, law or other value that a flag spells as in Python, if the flag was given."""
    from bhsplines.inputs.specs import parse_spec

    return None if text is None else parse_spec(text, flag)


def interval(text: str, flag: str) -> tuple[float, float]:
    """Read `LOWER,UPPER`."""
    try:
        lower, upper = map(float, text.strip("()[] ").split(","))
    except ValueError:
        raise InputError(f"{flag} takes an interval as LOWER,UPPER, such as 0,1; got {text!r}.") from None
    return lower, upper


def add_sampling(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `sampling` reads."""
    group = parser.add_argument_group("sampling")
    group.add_argument("--chains", type=int, metavar="N", help="number of chains (default: 4)")
    group.add_argument(
        "--draws", type=int, metavar="N", help="draws per chain (default: as many as convergence takes)"
    )
    group.add_argument(
        "--target-ess", type=float, metavar="N", help="effective sample size to reach (default: 1000)"
    )
    group.add_argument(
        "--seed", type=int, metavar="N", help="the same seed gives the same draws (default: 0)"
    )
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a progress bar (default: on a terminal, once a run has lasted a few seconds)",
    )


def sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    """The sampling arguments that every model takes."""
    return given(arguments, *_SAMPLING)


def add_hardware(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `hardware` reads."""
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", choices=("cpu", "gpu"), help="where to sample (default: JAX's default)")
    group.add_argument(
        "--precision", choices=("float64", "float32"), help="that of the sampler (default: float64)"
    )


def hardware(arguments: argparse.Namespace) -> dict[str, Any]:
    """The `device` and `precision` that the flags state."""
    return given(arguments, "device", "precision")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `reading` reads."""
    group = parser.add_argument_group("read options", "Needed only where the file itself is ambiguous.")
    group.add_argument("--sep", metavar="CHAR", help='the character between fields, or "tab"')
    group.add_argument("--decimal", metavar="CHAR", help='the decimal mark, "." or ","')
    group.add_argument("--thousands", metavar="CHAR", help="the mark between thousands")
    group.add_argument("--encoding", metavar="NAME", help="the text encoding, such as cp1250")
    group.add_argument("--sheet", metavar="NAME", help="the name of the worksheet")
    group.add_argument(
        "--dayfirst", action=argparse.BooleanOptionalAction, help="whether 01/02/2024 is 1 February"
    )
    group.add_argument(
        "--row-names", action=argparse.BooleanOptionalAction, help="whether rows start with R's names"
    )
    group.add_argument(
        "--na-values",
        action="append",
        metavar="TEXT",
        help="a spelling of a missing value, in place of the usual ones; may be repeated",
    )


def reading(arguments: argparse.Namespace) -> Any:
    """The `ReadOptions` that the flags state."""
    from bhsplines.inputs import ReadOptions

    return ReadOptions(**given(arguments, *_READING))


def add_prob(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prob", type=float, default=0.95, help="probability of the intervals (default: 0.95)"
    )


def add_units(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--units",
        choices=("model", "original"),
        default="model",
        help="for a response such as log(y), original gives results for y itself (default: model)",
    )


def add_output(parser: argparse.ArgumentParser, metavar: str, what: str, required: bool = False) -> None:
    """Add `--out` and `--overwrite`, and for a folder ("DIR") `--plots`, which `saving.Results` reads."""
    group = parser.add_argument_group("output")
    group.add_argument("--out", metavar=metavar, required=required, help=what)
    group.add_argument("--overwrite", action="store_true", help="replace earlier results")
    if metavar == "DIR":
        group.add_argument(
            "--plots", choices=(*PLOT_FORMATS, "none"), default="png", help="their format (default: png)"
        )
