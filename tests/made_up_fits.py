"""Fits of any structure with made-up draws, for tests of plots and storage that need no sampling."""

import numpy as np
import pandas as pd

from bhsplines.bases import SplineBasis, UnitMap
from bhsplines.inputs import Design
from bhsplines.likelihoods.laws import NormalLaw, StudentLaw
from bhsplines.priors import FlooredExp
from bhsplines.regression.draws import RegressionDraws
from bhsplines.regression.fit import RegressionFit
from bhsplines.results.curve import Curve, Predictor
from bhsplines.samplers.convergence import Convergence

SHAPE = (2, 40)  # chains, draws


def table(rows=120):
    """A column of every kind."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 3, (rows, 4)), columns=["a", "b", "c", "w"])
    return frame.assign(
        y=2 * frame.a + rng.normal(size=rows),
        g=rng.choice(["north", "south", "west"], rows),
        k=rng.choice([2, 10, 30], rows),
        flag=rng.random(rows) < 0.4,
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        wait=pd.to_timedelta(rng.integers(1, 90, rows), "h"),
    )


def made_up_fit(formula, data, *, student=False, link=None, **arguments):
    rng = np.random.default_rng(1)
    design, arrays = Design.learn(formula, data, **arguments)

    def curve(label, smooth, x):
        d, period = x.shape[1], smooth.options.get("period")
        maps = (UnitMap(0.0, period, periodic=True),) if period else tuple(map(UnitMap.learn, x.T))
        coefficients = rng.normal(0, 0.4, 5**d) + rng.normal(0, 0.05, (*SHAPE, 5**d))
        levels, scale = 1 + (rng.random((*SHAPE, d)) < 0.9), rng.uniform(0.5, 1, SHAPE)
        return Curve(label, SplineBasis((5,) * d), maps, levels, coefficients, scale, (2,) * d)

    def predictor(side, data, centre, prefix):
        sd = 0.03 / np.abs(data.linear).max(0, initial=1)
        smooths = zip(side.smooths, data.smooths, strict=True)
        curves = tuple(curve(prefix + s.label, s, x if by is None else x[by != 0]) for s, (x, by) in smooths)
        return Predictor(rng.normal(centre, sd, (*SHAPE, len(sd))), curves)

    mean = predictor(design.mean, arrays.mean, np.linalg.lstsq(arrays.mean.linear, arrays.y)[0], "mean: ")
    eta = predictor(design.sigma, arrays.sigma, 0.0, "")
    law = StudentLaw(rng.uniform(4, 6, SHAPE)) if student else NormalLaw()
    draws = RegressionDraws(mean, eta, link or FlooredExp(0.01), 1.0, law)
    convergence = Convergence.of({"beta": rng.normal(size=SHAPE)}, 10)
    return RegressionFit(convergence, ("A note.",), design, arrays.frame, draws)
