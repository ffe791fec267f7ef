"""Draw functions from a prior, to see what it means before fitting.

draws.csv has one row for each draw and point: draw, level, scale, x (or x1, x2, x3), function, sigma.

example:
  bhsplines prior "LogSpline(lower=0.1, average=2, levels=Poisson(4))" --out prior
"""

import argparse

import bhsplines as bh
from bhsplines.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spec", metavar="SPEC", help='the prior, written as in Python: "AdaptiveSpline()"')
    parser.add_argument("--draws", type=int, metavar="N", help="number of functions (default: 100)")
    parser.add_argument("--dimensions", type=int, metavar="D", help="number of covariates (default: 1)")
    parser.add_argument(
        "--seed", type=int, metavar="N", help="the same seed gives the same draws (default: 0)"
    )
    flags.add_output(parser, "DIR", "a folder for draws.csv and the plot", required=True)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np
    import pandas as pd

    from bhsplines.cli.saving import Results
    from bhsplines.results.output import write_csv

    results = Results(arguments, ["draws.csv"], ["prior"])
    prior = flags.spec(arguments.spec, "SPEC")
    drawn = bh.sample_prior(prior, **flags.given(arguments, "draws", "dimensions", "seed"))
    draw, point = np.indices(drawn.sigma.shape).reshape(2, -1)
    axes = ["x"] if drawn.x.shape[1] == 1 else [f"x{i + 1}" for i in range(drawn.x.shape[1])]
    columns = {"draw": draw, "level": drawn.level[draw], "scale": drawn.scale[draw]}
    columns |= dict(zip(axes, drawn.x[point].T, strict=True))
    columns |= {"function": drawn.function.ravel(), "sigma": drawn.sigma.ravel()}
    with results.folder() as folder:
        write_csv(pd.DataFrame(columns), folder / "draws.csv", index=False)
        results.write_plot(folder, "prior", drawn.plot)
