"""Estimate the drift and the diffusion of a time series.

examples:
  bhsplines drift example:nino12 --time t --value x --out results
  bhsplines drift rates.csv --time date --value rate --time-unit year --diffusion constant
  bhsplines drift angles.csv --step 0.01 --value angle --by particle --period 360
"""

import argparse

import bhsplines as bh
from bhsplines.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=flags.FILE_HELP)
    data = parser.add_argument_group("data")
    data.add_argument("--value", metavar="COLUMN", required=True, help="the observations, in order of time")
    times = data.add_mutually_exclusive_group(required=True)
    times.add_argument("--time", metavar="COLUMN", help="their times: numbers or dates")
    times.add_argument("--step", type=float, metavar="LENGTH", help="or the time from one row to the next")
    data.add_argument("--by", metavar="COLUMN", help="tells independent paths apart")
    data.add_argument(
        "--time-unit", metavar="UNIT", help="for dates: second, minute, hour, day (default), week or year"
    )
    data.add_argument("--backwards", action="store_true", help="the time is an age: the last row came first")
    data.add_argument(
        "--max-gap",
        type=float,
        metavar="LENGTH",
        help="leave out longer steps (default: 5 times the length that 9 steps in 10 stay under)",
    )
    model = parser.add_argument_group("model")
    model.add_argument(
        "--diffusion",
        type=_number_or_word,
        metavar="SIGMA",
        help='a known number, or "constant" to learn one (default: a learnt spline)',
    )
    model.add_argument("--period", type=float, metavar="LENGTH", help="of the drift, such as 360 for angles")
    model.add_argument("--positive", action="store_true", help="forecasts and simulations stay above zero")
    model.add_argument(
        "--bounds", metavar="LOWER,UPPER", help="where to estimate the drift (default: the range visited)"
    )
    model.add_argument(
        "--substeps",
        type=_number_or_word,
        metavar="N",
        help="the parts that a step is cut into; 1 is the Euler likelihood (default: auto)",
    )
    model.add_argument(
        "--prior", metavar="SPEC", help="the drift's prior, written as in Python (default: TruncatedSeries)"
    )
    flags.add_output(parser, "DIR", "a folder for the summary, the curves, the plots and the saved fit")
    flags.add_sampling(parser)
    parser.add_argument_group("hardware").add_argument(
        "--device", choices=("cpu", "gpu"), help="where to sample (default: JAX's default)"
    )
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import FIT_FILES, FIT_PLOTS, Results
    from bhsplines.results.output import write_csv

    results = Results(arguments, (*FIT_FILES, "curves.csv"), (*FIT_PLOTS, "residuals"))
    fit = bh.drift(
        arguments.value,
        arguments.step if arguments.time is None else arguments.time,
        data=flags.source(arguments.file),
        bounds=None if arguments.bounds is None else flags.interval(arguments.bounds, "--bounds"),
        prior=flags.spec(arguments.prior, "--prior"),
        read=flags.reading(arguments),
        **flags.given(
            arguments,
            "by",
            "time_unit",
            "backwards",
            "max_gap",
            "diffusion",
            "period",
            "positive",
            "substeps",
            "device",
        ),
        **flags.sampling(arguments),
    )
    print(fit, flush=True)
    if results.wanted:
        with results.folder() as folder:
            results.write_fit(folder, fit)
            write_csv(fit.bands(), folder / "curves.csv")
            results.write_plot(folder, "residuals", fit.plot_residuals)


def _number_or_word(text: str) -> float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
