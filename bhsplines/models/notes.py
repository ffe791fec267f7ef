"""What the user should know about how a prior's limits met the data."""

import numpy as np

from bhsplines.inputs import Arrays, SideData, SmoothData
from bhsplines.models.problem import Problem
from bhsplines.priors import Bounded, LogSpline
from bhsplines.results.regression import RegressionDraws

ROWS = 500  # looked at, evenly through the data
NEAR = 0.1  # sigma within this fraction of a bound presses against it
MISFIT_ERRORS = 4.0


def bound_notes(problem: Problem, arrays: Arrays, draws: RegressionDraws) -> list[str]:
    """Bounds that the user gave and that the data press against."""
    return _sigma_notes(problem, arrays, draws) + _beta_notes(problem, draws)


def _sigma_notes(problem: Problem, arrays: Arrays, draws: RegressionDraws) -> list[str]:
    prior, notes = problem.sigma_prior, []
    given = {name: value for name in ("lower", "upper", "average") if (value := getattr(prior, name, None))}
    if not given:
        return notes
    assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
    rows = slice(None, None, max(len(arrays.y) // ROWS, 1))
    sigma = np.median(draws.sigma(_take(arrays.sigma, rows)), axis=(0, 1))
    residual = arrays.y[rows] - draws.mean(_take(arrays.mean, rows)).mean((0, 1))
    squares = (residual / sigma) ** 2 * (1 if arrays.weights is None else arrays.weights[rows])
    # Positive where the residuals are larger than sigma allows, in standard errors.
    misfit = 0.0 if problem.student else np.log(squares.mean()) * np.sqrt(len(squares) / 2)
    pressed = {}
    if "lower" in given:
        pressed["lower"] = np.mean(sigma < (1 + NEAR) * given["lower"])
    if isinstance(draws.link, Bounded) and "upper" in given:
        pressed["upper"] = np.mean(sigma > given["upper"] - NEAR * (given["upper"] - given.get("lower", 0)))
    for name, share in pressed.items():
        if share > 0:
            notes.append(
                f"sigma presses against the {name} bound {given[name]:g} at {share:.1%} of the rows. "
                f"Widen `{name}`, or leave it out."
            )
    if isinstance(prior, LogSpline) and "average" in given and abs(misfit) > MISFIT_ERRORS:
        notes.append(
            f"The data press against average={given['average']:g}: the residuals are {np.sqrt(squares.mean()):.2f} "
            "times as large as sigma says. Leave `average` out to learn it."
        )
    return notes


def _beta_notes(problem: Problem, draws: RegressionDraws) -> list[str]:
    box, beta = problem.linear_prior.box, draws.mean.linear
    if box is None:
        return []
    centre, sd = beta.mean((0, 1)), beta.std((0, 1))
    # A normal law cut at its own mean lies 1.3 sds from the cut, and a uniform one 1.7.
    is_pressed = np.minimum(centre - box.lower, box.upper - centre) < 1.5 * sd
    return [
        f"The coefficient of {name} presses against beta_prior's bounds [{box.lower:g}, {box.upper:g}]."
        for name in np.compress(is_pressed, problem.design.mean.names)
    ]


def _take(data: SideData, rows: slice) -> SideData:
    smooths = tuple(SmoothData(x[rows], None if by is None else by[rows]) for x, by in data.smooths)
    return SideData(data.linear[rows], smooths)
