"""The drift and the diffusion of a process that is observed at discrete times."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bhsplines import checks
from bhsplines.diffusion.check import shows_mean_reversion
from bhsplines.diffusion.euler import known_term
from bhsplines.diffusion.fit import KEPT_STEPS, DriftFit
from bhsplines.diffusion.inputs import Paths, read_paths
from bhsplines.diffusion.pilot import StepsFit
from bhsplines.diffusion.problem import DriftDraws, DriftProblem
from bhsplines.diffusion.sampling import sample_steps
from bhsplines.diffusion.substeps import TOLERANCE, Guess, choose_substeps, relative_bias
from bhsplines.errors import DataWarning, InputError, warn
from bhsplines.inputs import ReadOptions
from bhsplines.priors import TruncatedSeries
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.schedule import warn_unless_converged
from bhsplines.samplers.settings import Sampling
from bhsplines.series import posterior as series
from bhsplines.series.conjugate import ConjugateSeries

MAX_SUBSTEPS = 256  # at which a fit takes minutes; its time grows in proportion
AUTO_SUBSTEPS = 64  # the most that "auto" takes: a quarter of that time
REFIT_BIAS = 2 * TOLERANCE  # "auto" starts again if the fit itself shows this much bias
TOO_COARSE = (
    "Steps in which the process mostly forgets its state cannot tell its speed, nor its drift from its "
    "diffusion. Take finer steps or the logarithms of a skewed series, give `diffusion`, or set more `draws`."
)


@one_blas_thread()
def drift(
    x: Any,
    t: Any,
    *,
    diffusion: Any = None,
    period: float | None = None,
    positive: bool = False,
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
        sigma: a number, a function of x, "constant" (learnt), or None for a learnt spline. With a learnt
        one the fit is robust: its bands allow for heavy tails, jumps and memory in the residuals.
    period
        The period of b and sigma. Values that all lie within one period are taken to be wrapped.
    positive
        The process cannot go below zero: simulations and forecasts are reflected there.
    bounds
        The interval on which b is estimated, from the steps that start in it. By default, the
        range visited.
    substeps
        The parts into which a typical step is cut to find its mean and variance; 1 is the plain Euler
        likelihood. "auto" doubles them until the bias is small beside the posterior's spread.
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
        settings, backend, x, t, diffusion, period, positive, bounds, substeps, prior, backwards, **reading
    ).sample()


@dataclass(frozen=True)
class DriftRun:
    """The checked arguments of `drift`."""

    paths: Paths
    problem: DriftProblem
    substeps: int | None  # None for "auto"
    settings: Sampling
    backend: Backend
    is_positive: bool

    @classmethod
    def of(
        cls,
        settings: Sampling,
        backend: Backend,
        x: Any,
        t: Any,
        diffusion: Any,
        period: float | None,
        positive: bool,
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
        checks.one_of("positive", positive, (False, True))
        if positive and period is not None:
            raise InputError("Give `period` or `positive`, not both: a circle has no zero to stay above.")
        if positive and (lowest := paths.steps.reach[0]) < 0:
            raise InputError(
                f"positive=True is for a series that stays above zero, and {paths.name!r} reaches {lowest:g}."
            )
        return cls(paths, problem, given, settings, backend, bool(positive))

    @property
    def first_substeps(self) -> int:
        """Those given, or those that seem enough before any sampling."""
        return self.substeps or choose_substeps(self.problem, self._first_guess, AUTO_SUBSTEPS)

    def sample(self) -> DriftFit:
        problem, settings, chosen, last = self.problem, self.settings, self.first_substeps, None
        while True:
            if chosen > 1 or problem.known is None:
                result = sample_steps(problem, chosen, last or self._first_guess, settings, self.backend)
            else:
                curve, convergence = series.sample(*self._conjugate, settings)
                result = DriftDraws(
                    curve, problem.known, convergence, cap_notes(self._conjugate[:1], [curve])
                )
            if (bias := self.bias(result, chosen)) is not None:
                return self.fit(result, chosen, bias)
            last = self._guess(result, chosen)
            chosen = choose_substeps(problem, last, AUTO_SUBSTEPS)

    def bias(self, result: DriftDraws, substeps: int) -> float | None:
        """The bias that "auto" leaves with these draws; None if it must start again with more substeps."""
        if self.substeps:
            return 0.0
        estimate = self._guess(result, substeps)
        bias = relative_bias(self.problem, estimate, substeps)
        is_final = bias <= REFIT_BIAS or choose_substeps(self.problem, estimate, AUTO_SUBSTEPS) <= substeps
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
        warn_unless_converged(result.convergence, self.settings, TOO_COARSE)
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
            trace=paths.trace,
            is_one_path=paths.is_one,
            backwards=paths.backwards,
            pulls_inwards=not self.problem.grid.periodic,
            is_positive=self.is_positive,
            reverts=self.problem.grid.periodic or shows_mean_reversion(paths.steps),
            widening=None if self.problem.known else tuple(np.sqrt(result.memory).tolist()),
        )

    @cached_property
    def _conjugate(self) -> tuple[SmoothTerm, ConjugateSeries]:
        return series.solve(*known_term(self.problem))

    @cached_property
    def _first_guess(self) -> Guess:
        problem = self.problem
        if problem.known:
            return Guess.of_known(problem, *self._conjugate)
        euler = StepsFit.of(problem, 1, self.backend)
        return euler.guess(euler.settle())

    def _guess(self, result: DriftDraws, substeps: int) -> Guess:
        """An Euler fit flattens the drift, and so can understate its own bias."""
        if substeps == 1 and self.problem.known:
            return self._first_guess
        return Guess.of_fit(self.problem, result.curve, result.sigma)
