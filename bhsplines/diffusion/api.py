"""The drift and the diffusion of a process that is observed at discrete times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.diffusion.bridged import sample_bridged
from bhsplines.diffusion.euler import known_term, sample_learnt
from bhsplines.diffusion.fit import KEPT_STEPS, DriftFit
from bhsplines.diffusion.inputs import Paths, read_paths
from bhsplines.diffusion.problem import DriftDraws, DriftProblem
from bhsplines.diffusion.substeps import TOLERANCE, Guess, choose_substeps, relative_bias
from bhsplines.errors import DataWarning, warn
from bhsplines.inputs import ReadOptions
from bhsplines.inputs.limits import check_limit
from bhsplines.priors import TruncatedSeries
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.schedule import warn_unless_converged
from bhsplines.samplers.settings import Sampling
from bhsplines.series import posterior as series
from bhsplines.series.conjugate import ConjugateSeries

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
    reading = {"data": data, "by": by, "time_unit": time_unit, "max_gap": max_gap, "read": read}
    backend = Backend.default(device)
    return DriftRun.of(
        settings, backend, x, t, diffusion, period, bounds, substeps, prior, backwards, **reading
    ).sample()


@dataclass(frozen=True)
class DriftRun:
    """The checked arguments of `drift`."""

    paths: Paths
    problem: DriftProblem
    substeps: int | None  # None for "auto"
    settings: Sampling
    backend: Backend

    @classmethod
    def of(
        cls,
        settings: Sampling,
        backend: Backend,
        x: Any,
        t: Any,
        diffusion: Any,
        period: float | None,
        bounds: tuple[float, float] | None,
        substeps: int | str,
        prior: TruncatedSeries | None,
        backwards: bool,
        **reading: Any,
    ) -> "DriftRun":
        if period is not None:
            checks.number("period", period, 0)
        if isinstance(substeps, str):
            checks.one_of("substeps, if not a whole number,", substeps, ("auto",))
        else:
            checks.integer("substeps", substeps, most=MAX_SUBSTEPS)
        checks.one_of("backwards", backwards, (False, True))
        paths = read_paths(x, t, backwards=backwards, period=period, **reading)
        problem = DriftProblem.build(paths.steps, diffusion, period, bounds, prior)
        given = None if isinstance(substeps, str) else int(substeps)
        if given and given > 1:
            check_limit(
                len(problem.steps.start) * given, MAX_POINTS, "steps times substeps", "Lower `substeps`."
            )
        return cls(paths, problem, given, settings, backend)

    @property
    def first_substeps(self) -> int:
        """Those given, or those that seem enough before any sampling."""
        return self.substeps or choose_substeps(self.problem, self._first_guess, self._most)

    def sample(self) -> DriftFit:
        problem, settings, chosen, last = self.problem, self.settings, self.first_substeps, None
        while True:
            if chosen > 1:
                result = sample_bridged(problem, chosen, last or self._first_guess, settings, self.backend)
            elif problem.known is None:
                result = sample_learnt(problem, settings, self.backend)
            else:
                curve, convergence = series.sample(*self._conjugate, settings)
                result = DriftDraws(
                    curve, problem.known, convergence, cap_notes(self._conjugate[:1], [curve])
                )
            if (bias := self.bias(result, chosen)) is not None:
                return self.fit(result, chosen, bias)
            last = self._guess(result, chosen)
            chosen = choose_substeps(problem, last, self._most)

    def bias(self, result: DriftDraws, substeps: int) -> float | None:
        """The bias that "auto" leaves with these draws; None if it must start again with more substeps."""
        if self.substeps:
            return 0.0
        estimate = self._guess(result, substeps)
        bias = relative_bias(self.problem, estimate, substeps)
        is_final = bias <= REFIT_BIAS or choose_substeps(self.problem, estimate, self._most) <= substeps
        return bias if is_final else None

    def fit(self, result: DriftDraws, substeps: int, bias: float) -> DriftFit:
        paths, steps = self.paths, self.problem.steps
        count, notes, cautions = len(steps.start), list(paths.notes), list(paths.cautions)
        if outside := len(paths.steps.start) - count:
            notes.append(f"{outside:,} steps that start outside `bounds` were left out.")
        if not bias <= REFIT_BIAS:
            cautions.append(
                f"The steps are coarse for this drift: at substeps={substeps}, the limit of 'auto' here, the "
                f"bias is about {bias:.1f} posterior sds. A larger `substeps` is slower and more accurate."
            )
        for caution in cautions:
            warn(caution, DataWarning)
        warn_unless_converged(result.convergence, self.settings)
        return DriftFit(
            convergence=result.convergence,
            notes=(*notes, *cautions, *result.notes),
            curve=result.curve,
            sigma=result.sigma,
            substeps=substeps,
            step_count=count,
            steps=steps.take(np.arange(min(count, KEPT_STEPS))),
            grid=self.problem.grid,
            name=paths.name,
            time_unit=paths.time_unit,
        )

    @property
    def _most(self) -> int:
        return min(AUTO_SUBSTEPS, AUTO_POINTS // len(self.problem.steps.start))

    @cached_property
    def _conjugate(self) -> tuple[SmoothTerm, ConjugateSeries]:
        return series.solve(*known_term(self.problem))

    @cached_property
    def _first_guess(self) -> Guess:
        problem = self.problem
        return Guess.of_known(problem, *self._conjugate) if problem.known else Guess.rough(problem)

    def _guess(self, result: DriftDraws, substeps: int) -> Guess:
        """An Euler fit flattens the drift, and so can understate its own bias."""
        if substeps == 1 and self.problem.known:
            return self._first_guess
        return Guess.of_fit(self.problem, result.curve, result.sigma)
