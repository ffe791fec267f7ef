"""Measure how far apart two saved regression fits are.

Each fit stands for the normal model with its posterior-mean mean and sigma. The measures are those of
Zhao (2015), averaged over the rows: hellinger, kullback_leibler, kl_second_moment and d2.

example:
  bhsplines distance constant/fit.nc smooth/fit.nc
"""

import argparse
import sys
from typing import Any

import bhsplines as bh
from bhsplines.cli import flags
from bhsplines.errors import InputError

MEASURES = ("hellinger", "kullback_leibler", "kl_second_moment", "d2")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT1", help="a saved fit")
    parser.add_argument("reference", metavar="FIT2", help="the saved fit that is taken as the truth")
    parser.add_argument("--data", metavar="FILE", help="the rows to average over (default: those of FIT2)")
    flags.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np
    import pandas as pd

    from bhsplines.cli.saving import load_regression
    from bhsplines.regression.chunks import Pass
    from bhsplines.results.output import write_csv

    fit, reference = load_regression(arguments.fit), load_regression(arguments.reference)
    if fit.design.response != reference.design.response:
        raise InputError(
            f"The fits model different responses: {fit.design.response!r} and {reference.design.response!r}."
        )
    if not (fit.draws.law.scale_is_sd and reference.draws.law.scale_is_sd):
        raise InputError("These measures are for normal errors, but a fit has Student-t errors.")
    rows: Any = reference.data if arguments.data is None else flags.source(arguments.data)
    if arguments.data is None and (lacking := [name for name in fit.data if name not in rows]):
        shared = [name for name in fit.data if name in rows]
        if not fit.data[shared].equals(rows[shared]):
            raise InputError(f"The rows of FIT2 have no column {lacking[0]!r}. Name the rows with --data.")
        rows = rows.assign(**{name: fit.data[name].array for name in lacking})
    models = [
        Pass.over(one.estimate, rows, ("weights", "mean", "sigma"), flags.reading(arguments)).map(
            lambda block: np.column_stack([block.mean.mean(1), block._replace(law_scale=None).scale.mean(1)]),
            2,
        )
        for one in (fit, reference)
    ]
    if not len(models[0]):
        raise InputError(f"{arguments.data} has no rows.")
    values = [float(getattr(bh, name)(*models[0].T, *models[1].T)) for name in MEASURES]
    write_csv(pd.DataFrame({"measure": MEASURES, "value": values}), sys.stdout, index=False)
