"""The drift and the diffusion of a process that is observed at discrete times."""

from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.diffusion.bridged import sample_bridged
from bhsplines.diffusion.euler import sample_learnt, solve_known
from bhsplines.diffusion.fit import KEPT_STEPS, DriftFit
from bhsplines.diffusion.inputs import read_paths
from bhsplines.diffusion.problem import DriftDraws, DriftProblem
from bhsplines.diffusion.substeps import TOLERANCE, Guess, choose_substeps, relative_bias
from bhsplines.errors import DataWarning, warn
from bhsplines.inputs import ReadOptions
from bhsplines.inputs.limits import check_limit
from bhsplines.priors import TruncatedSeries
from bhsplines.regression.caps import cap_notes
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.schedule import warn_unless_converged
from bhsplines.samplers.settings import Sampling
from bhsplines.series import posterior as series

MAX_SUBSTEPS = 256
MAX_POINTS = 4_000_000  # steps x substeps
AUTO_SUBSTEPS = 16
AUTO_POINTS = 500_000
REFIT_BIAS = 2 * TOLERANCE  # "auto" starts again if the fit itself shows this much bias


@one_blas_thread()
def drift(
    x: Any,
    t: Any,
    *,
    diffusion: Any = None,
    period: float | None = None,
    bounds: tuple[float, float] | None = None,
    substeps: int | str = "auto",
    prior: TruncatedSeries | None = None,
    data: Any = None,
    by: Any = None,
    time_unit: str | None = None,
    backwards: bool = False,
    max_gap: Any = None,
    read: ReadOptions | None = None,
    chains: int = 4,
    draws: int | None = None,
    target_ess: float = 1000,
    seed: int = 0,
    progress: bool | str = "auto",
    device: str | None = None,
) -> DriftFit:
    """Fit dX = b(X) dt + sigma(X) dW to observations of X, with a series prior on the drift b.

    Parameters
    ----------
    x
        The observations in order of time, or a list of independent paths. A missing value is a gap.
    t
        The increasing times (numbers, date-times or durations), a list of them, or one step length.
    diffusion
        sigma: a number, a function of x, "constant" (learnt), or None for a learnt spline.
    period
        The period of b and sigma. Values that all lie within one period are taken to be wrapped.
    bounds
        The interval on which b is estimated, from the steps that start in it. By default, the
        range visited.
    substeps
        Imputed steps for each observed one; 1 is the plain Euler likelihood. "auto" doubles them
        until the bias is small beside the posterior's spread.
    prior
        The prior of b; by default `TruncatedSeries()`.
    data
        A DataFrame, a mapping of arrays or the path of a table. `x`, `t` and `by` then name columns.
    by
        Labels that tell the rows of independent paths apart.
    time_unit
        For date-times and durations: "second", "minute", "hour", "day" (the default), "week" or "year".
    backwards
        `t` is an age: the process runs from the last row to the first.
    max_gap
        Longer steps are left out. By default, five times the length that nine steps in ten stay under.
    read, chains, draws, target_ess, seed, progress
        As in `regress`.
    device
        As in `regress`. With a known diffusion and one substep, the draws are made on the host.

    Examples
    --------
    >>> import bhsplines as bh
    >>> nino = bh.datasets.nino12()
    >>> fit = bh.drift(nino["x"], nino["t"], diffusion=1.5, substeps=1)
    >>> fit.converged, (fit.function([-2.0, 2.0]).mean((0, 1)) > 0).tolist()
    (True, [True, False])
    """
    settings = Sampling(chains, draws, target_ess, seed, progress)
    backend = Backend.default(device)
    if period is not None:
        checks.number("period", period, 0)
    if isinstance(substeps, str):
        checks.one_of("substeps, if not a whole number,", substeps, ("auto",))
    else:
        checks.integer("substeps", substeps, most=MAX_SUBSTEPS)
    checks.one_of("backwards", backwards, (False, True))
    paths = read_paths(
        x,
        t,
        data=data,
        by=by,
        time_unit=time_unit,
        backwards=backwards,
        max_gap=max_gap,
        period=period,
        read=read,
    )
    problem = DriftProblem.build(paths.steps, diffusion, period, bounds, prior)
    count, notes = len(problem.steps.start), paths.notes
    if outside := len(paths.steps.start) - count:
        notes.append(f"{outside:,} steps that start outside `bounds` were left out.")

    result, substeps, bias = _sample(problem, substeps, settings, backend)
    cautions = paths.cautions
    if not bias <= REFIT_BIAS:
        cautions.append(
            f"The steps are coarse for this drift: at substeps={substeps}, the limit of 'auto' here, the "
            f"bias is about {bias:.1f} posterior sds. A larger `substeps` is slower and more accurate."
        )
    for caution in cautions:
        warn(caution, DataWarning)
    warn_unless_converged(result.convergence, settings)
    return DriftFit(
        convergence=result.convergence,
        notes=(*notes, *cautions, *result.notes),
        curve=result.curve,
        sigma=result.sigma,
        substeps=substeps,
        step_count=count,
        steps=problem.steps.take(np.arange(min(count, KEPT_STEPS))),
        grid=problem.grid,
        name=paths.name,
        time_unit=paths.time_unit,
    )


def _sample(
    problem: DriftProblem, substeps: int | str, settings: Sampling, backend: Backend
) -> tuple[DriftDraws, int, float]:
    """The draws, the substeps used, and the bias that "auto" left."""
    count = len(problem.steps.start)
    if not isinstance(substeps, str) and substeps > 1:
        check_limit(count * substeps, MAX_POINTS, "steps times substeps", "Lower `substeps`.")
    conjugate = solve_known(problem) if problem.known else None

    def euler() -> DriftDraws:
        if problem.known is None or conjugate is None:
            return sample_learnt(problem, settings, backend)
        curve, convergence = series.sample(*conjugate, settings)
        return DriftDraws(curve, problem.known, convergence, cap_notes(conjugate[:1], [curve]))

    if substeps == 1:
        return euler(), 1, 0.0
    estimate = Guess.of_known(problem, *conjugate) if conjugate else Guess.rough(problem)
    if not isinstance(substeps, str):
        return sample_bridged(problem, int(substeps), estimate, settings, backend), int(substeps), 0.0
    most = min(AUTO_SUBSTEPS, AUTO_POINTS // count)
    while True:
        chosen = choose_substeps(problem, estimate, most)
        result = euler() if chosen == 1 else sample_bridged(problem, chosen, estimate, settings, backend)
        # An Euler fit flattens the drift, and so can understate its own bias.
        if chosen > 1 or conjugate is None:
            estimate = Guess.of_fit(problem, result.curve, result.sigma)
        bias = relative_bias(problem, estimate, chosen)
        if bias <= REFIT_BIAS or choose_substeps(problem, estimate, most) <= chosen:
            return result, chosen, bias
