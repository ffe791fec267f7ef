"""What the user should know about how a prior's limits met the data."""

from collections.abc import Sequence

import numpy as np

from bhsplines.errors import DataWarning, warn
from bhsplines.inputs import Arrays
from bhsplines.inputs.empty_cells import empty_cells
from bhsplines.inputs.lags import lacking
from bhsplines.inputs.names import listing
from bhsplines.priors import Dirichlet, LogSpline
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.draws import RegressionDraws
from bhsplines.regression.problem import Problem

ROWS, DRAWS = 500, 100  # looked at, evenly through the data and the chains
NEAR = 0.1  # sigma within this fraction of a bound presses against it
MISFIT_ERRORS = 4.0  # standard errors, which chance passes under once in 10,000


def gather_notes(
    problem: Problem, arrays: Arrays, draws: RegressionDraws, cautions: Sequence[str] = ()
) -> tuple[str, ...]:
    """Dropped rows and caps that bind; with a warning, `cautions` and bounds that are pressed against."""
    notes = [f"{arrays.dropped:,} rows with missing values were dropped."] if arrays.dropped else []
    if arrays.first_rows:
        notes.append(lacking(arrays.first_rows))
    if missing := problem.design.mean.unidentified:
        notes.append(
            f"This group's rows cannot identify {listing(missing, 20)}, so the summary leaves them missing."
        )
    for part, side in problem.design.sides.items():
        if side.left_out:
            evaluate = problem.design.evaluator(arrays.frame, (part,))
            cells = [cell for term in side.parsed.linear for cell in empty_cells(side, term, evaluate)]
            cells[8:] = [f"{len(cells) - 8:,} more combinations"] * (len(cells) > 8)
            notes.append(
                f"No row has {'; or '.join(cells)}. So the {part} formula leaves out "
                f"{listing(side.left_out, 20)}, which cannot be estimated."
            )
    notes += cap_notes(problem.smooths, draws.mean.curves + draws.eta.curves)
    pressed = [*cautions, *_sigma_notes(problem, arrays, draws), *_beta_notes(problem, draws)]
    for note in pressed:
        warn(note, DataWarning)
    return (*notes, *pressed)


def _sigma_notes(problem: Problem, arrays: Arrays, draws: RegressionDraws) -> list[str]:
    prior = problem.sigma_prior
    notes: list[str] = []
    given = {name: value for name in ("lower", "upper", "average") if (value := getattr(prior, name, None))}
    is_dirichlet = isinstance(prior, LogSpline) and isinstance(prior.coefficients, Dirichlet)
    if not given and not is_dirichlet:
        return notes
    assert arrays.y is not None and arrays.mean is not None and arrays.sigma is not None
    rows, draws = slice(None, None, max(len(arrays.y) // ROWS, 1)), draws.thinned(DRAWS)
    sigma = np.median(draws.sigma(arrays.sigma.take(rows)), axis=(0, 1))
    residual = arrays.y[rows] - draws.mean(arrays.mean.take(rows)).mean((0, 1))
    squares = residual**2 * (1 if arrays.weights is None else arrays.weights[rows])
    for name, sign in (("lower", -1), ("upper", 1)):
        if name not in given:
            continue
        # The links near a bound only slowly, so also ask whether the residuals lie beyond it.
        nearest = np.argsort(-sign * sigma)[: max(len(sigma) // 10, 20)]
        is_beyond = draws.law.scale_is_sd and sign * (np.sqrt(squares[nearest].mean()) - given[name]) > 0
        if is_beyond or abs(sigma[nearest[0]] / given[name] - 1) < NEAR:
            notes.append(
                f"sigma presses against the {name} bound {given[name]:g}. Widen `{name}`, or leave it out."
            )
    ratio = np.sqrt(np.mean(squares / sigma**2))
    misfit = draws.law.scale_is_sd * np.log(ratio) * np.sqrt(2 * len(squares))  # in standard errors
    if isinstance(prior, LogSpline) and "average" in given and abs(misfit) > MISFIT_ERRORS:
        notes.append(
            f"The data press against average={given['average']:g}: the residuals are {ratio:.2f} "
            "times as large as sigma says. Leave `average` out to learn it."
        )
    low, _, high = np.array_split((squares / sigma**2)[np.argsort(sigma)], 3)
    if is_dirichlet and np.log(high.mean() / low.mean()) * np.sqrt(len(low) / 4) > MISFIT_ERRORS:
        notes.append("The noise varies more than Dirichlet coefficients allow sigma to. Choose another law.")
    return notes


def _beta_notes(problem: Problem, draws: RegressionDraws) -> list[str]:
    box, beta = problem.linear_prior.box, draws.mean.linear
    if box is None:
        return []
    centre, sd = beta.mean((0, 1)), beta.std((0, 1)) if draws.count > 1 else box.softness
    is_pressed = np.minimum(centre - box.lower, box.upper - centre) < 2 * sd
    return [
        f"The coefficient of {name} presses against beta_prior's bounds [{box.lower:g}, {box.upper:g}]."
        for name in np.compress(is_pressed, problem.design.mean.names)
    ]
