"""Fit a regression whose noise changes with the covariates.

examples:
  bhsplines regress example:engel "foodexp ~ income" --sigma "s(income)" --out results
  bhsplines regress rents.csv "rent ~ s(area) + district" --sigma "te(area, year)" --errors student
  bhsplines regress data.csv "y ~ x" --sigma "s(x)" --bounds x=0,1 \\
      --prior "GaussianSpline(lower=0.05, upper=3, levels=Geometric(0.3, max_level=10))"
"""

import argparse
from typing import Any

import bhsplines as bh
from bhsplines.cli import flags
from bhsplines.errors import InputError

FILES = ("checks.txt", "sigma_summary.csv")
PLOTS = ("terms", "residuals")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=flags.FILE_HELP)
    parser.add_argument(
        "formula", metavar="FORMULA", help='the response and its mean: "y ~ x + group + s(z)"'
    )
    model = parser.add_argument_group("model")
    model.add_argument(
        "--sigma",
        metavar="TERMS",
        help='how the noise varies: "s(a) + te(b, c) + group + x", or "1" for not at all '
        "(default: built from the mean's covariates)",
    )
    model.add_argument(
        "--prior",
        metavar="SPEC",
        help="the prior of sigma's smooth terms, written as in Python, or a dict from terms to priors "
        "(default: AdaptiveSpline)",
    )
    model.add_argument("--mean-prior", metavar="SPEC", help="the same, for the mean's smooth terms")
    model.add_argument(
        "--beta-prior",
        metavar="SPEC",
        help='"Normal(mean, sd)" or "Uniform(lower, upper)" for the linear coefficients (default: weak)',
    )
    model.add_argument(
        "--bounds",
        action="append",
        metavar="NAME=LOWER,UPPER",
        help="the interval of a smooth term's covariate to map onto [0, 1]; may be repeated",
    )
    model.add_argument("--errors", choices=("normal", "student"), help="their law (default: normal)")
    model.add_argument("--weights", metavar="COLUMN", help="the variance of a row is sigma^2 / weight")
    model.add_argument(
        "--missing", choices=("raise", "drop"), help="what to do about incomplete rows (default: raise)"
    )
    model.add_argument("--mode", action="store_true", help="find only the posterior mode, with no sampling")
    flags.add_output(parser, "DIR", "a folder for the summary, the checks, the plots and the saved fit")
    flags.add_sampling(parser)
    flags.add_hardware(parser)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from bhsplines.cli.saving import FIT_FILES, FIT_PLOTS, Results
    from bhsplines.results.output import printable, write_csv

    sampling = flags.sampling(arguments) | flags.hardware(arguments)
    if arguments.mode and sampling:
        raise InputError(
            f"--mode does not sample, so --{min(sampling).replace('_', '-')} has no use with it."
        )
    results = Results(arguments, FIT_FILES + FILES, FIT_PLOTS + PLOTS)
    model = flags.given(arguments, "sigma", "errors", "weights", "missing") | {
        "prior": flags.spec(arguments.prior, "--prior"),
        "mean_prior": flags.spec(arguments.mean_prior, "--mean-prior"),
        "beta_prior": flags.spec(arguments.beta_prior, "--beta-prior"),
        "bounds": _bounds(arguments.bounds),
        "read": flags.reading(arguments),
    }
    estimate = bh.posterior_mode if arguments.mode else bh.regress
    fit = estimate(arguments.formula, flags.source(arguments.file), **model, **sampling)
    print(report := printable(str(fit)), flush=True)
    if not results.wanted:
        return
    with results.folder() as folder:
        if arguments.mode:
            write_csv(fit.summary(), folder / "summary.csv")
            (folder / "fit.txt").write_text(f"{report}\n", encoding="utf-8")
            return
        results.write_fit(folder, fit)
        (folder / "checks.txt").write_text(printable(f"{fit.check()}\n"), encoding="utf-8")
        if len(fit.design.sigma.names) > 1:
            write_csv(fit.sigma_summary(), folder / "sigma_summary.csv")
        results.write_plot(folder, "residuals", fit.plot_residuals)
        if fit.curves:
            results.write_plot(folder, "terms", fit.plot_terms)


def _bounds(entries: list[str] | None) -> dict[str, Any] | None:
    bounds: dict[str, Any] = {}
    for entry in entries or ():
        name, _, ends = entry.rpartition("=")
        if entry.lstrip().startswith("{") and isinstance(mapping := flags.spec(entry, "--bounds"), dict):
            bounds |= mapping
        elif not name.strip() or name.strip() in bounds:
            raise InputError(f"--bounds takes NAME=LOWER,UPPER, once for each covariate; got {entry!r}.")
        else:
            bounds[name.strip()] = flags.interval(ends, "--bounds")
    return bounds or None
