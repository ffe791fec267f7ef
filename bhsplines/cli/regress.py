"""Fit a regression whose noise changes with the covariates.

examples:
  bhsplines regress example:engel "foodexp ~ income" --sigma "s(income)" --out results
  bhsplines regress rents.csv "rent ~ s(area) + district" --sigma "te(area, year)" --errors student
  bhsplines regress sales.csv "sales ~ price + region" --by store --out results
  bhsplines regress data.csv "y ~ x" --sigma "s(x)" --bounds x=0,1 \\
      --prior "GaussianSpline(lower=0.05, upper=3, levels=Geometric(0.3, max_level=10))"
"""

import argparse
from typing import Any

import bhsplines as bh
from bhsplines.cli import flags
from bhsplines.errors import InputError
from bhsplines.regression import options

FILES = ("group_effects.csv", "checks.txt", "sigma_summary.csv")
GROUP_FILES = ("groups.csv", "failures.csv")
PLOTS = ("terms", "residuals")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=flags.FILE_HELP)
    parser.add_argument(
        "formula", metavar="FORMULA", help='the response and its mean: "y ~ x + group + s(z)"'
    )
    model = parser.add_argument_group("model")
    for name, about in options.HELP.items():
        shown: dict[str, Any] = {
            "choices" if isinstance(about["metavar"], tuple) else "metavar": about["metavar"]
        }
        action = "append" if name in ("bounds", "cluster") else "store"
        model.add_argument(_flag(name), action=action, help=about["help"], **shown)
    model.add_argument(
        "--by", action="append", metavar="COLUMN", help="fit each group of this column; may be repeated"
    )
    model.add_argument("--mode", action="store_true", help="find only the posterior mode, with no sampling")
    flags.add_output(parser, "DIR", "a folder for the summary, the checks, the plots and the saved fit")
    flags.add_sampling(parser)
    flags.add_hardware(parser)
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> int | None:
    import pandas as pd

    from bhsplines.batch.groups import names_of
    from bhsplines.cli.saving import FIT_FILES, FIT_PLOTS, Results
    from bhsplines.results.output import printable, write_csv

    sampling = flags.sampling(arguments) | flags.hardware(arguments)
    if arguments.mode and (
        unused := sampling | flags.given(arguments, "wild", "by", "cluster", "time", "shape")
    ):
        raise InputError(f"--mode does not sample, so {_flag(min(unused))} has no use with it.")
    results = Results(arguments, FIT_FILES + FILES + GROUP_FILES, FIT_PLOTS + PLOTS)
    model = flags.given(arguments, *options.HELP)
    model |= {name: flags.spec(getattr(arguments, name), _flag(name)) for name in options.SPECS}
    model |= {"bounds": _bounds(arguments.bounds), "read": flags.reading(arguments)}
    if arguments.by:
        from bhsplines.cli.groups import fit_groups

        return fit_groups(
            arguments.formula, flags.source(arguments.file), arguments.by, model | sampling, results
        )
    estimate = bh.posterior_mode if arguments.mode else bh.regress
    fit = estimate(arguments.formula, flags.source(arguments.file), **model, **sampling)
    print(report := printable(str(fit)), flush=True)
    if not results.wanted:
        return None
    with results.folder() as folder:
        if arguments.mode:
            write_csv(fit.summary(), folder / "summary.csv")
            (folder / "fit.txt").write_text(f"{report}\n", encoding="utf-8")
            return None
        results.write_fit(folder, fit)
        (folder / "checks.txt").write_text(printable(f"{fit.check()}\n"), encoding="utf-8")
        if len(fit.design.sigma.names) > 1:
            write_csv(fit.sigma_summary(), folder / "sigma_summary.csv")
        if tables := {one.label: fit.group_effects(one.label) for one in fit.draws.mean.groups}:
            flat = {label: table.set_axis(names_of(table.index)) for label, table in tables.items()}
            write_csv(pd.concat(flat, names=["factor", "group"]), folder / "group_effects.csv")
        results.write_plot(folder, "residuals", fit.plot_residuals)
        if fit.curves:
            results.write_plot(folder, "terms", fit.plot_terms)
    return None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
