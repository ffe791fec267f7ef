"""A drift problem: the steps that count, the interval that they cover, and the priors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bhsplines import checks
from bhsplines.bases import UnitMap
from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.grid import StateGrid
from bhsplines.diffusion.inputs import MIN_STEPS, Steps
from bhsplines.errors import InputError
from bhsplines.priors import AdaptiveSpline, TruncatedSeries
from bhsplines.results.curve import Curve
from bhsplines.samplers.convergence import Convergence
from bhsplines.series import posterior as series

DIFFUSION_PRIOR = AdaptiveSpline(shapes=False)
GRID_CELLS = 512  # four for each term of the drift under its largest default cap
SAMPLE = 20_000  # steps that stand for the rest in quantiles


class DriftDraws(NamedTuple):
    curve: Curve
    sigma: KnownDiffusion | LearntDiffusion
    convergence: Convergence
    notes: list[str]
    memory: tuple[float, float] = 1.0, 1.0  # the factors on the variances of b and sigma for it


@dataclass(frozen=True)
class DriftProblem:
    """Everything about a drift that is settled before sampling."""

    steps: Steps
    to_unit: UnitMap
    visited: tuple[float, float]  # by the steps, or one period
    prior: TruncatedSeries  # with its scale spelt out
    spread: float  # about the sd of x
    sigma_size: float  # the root mean square of sigma
    known: KnownDiffusion | None
    is_constant: bool  # whether a learnt diffusion is one number

    @classmethod
    def build(
        cls, steps: Steps, diffusion: Any, period: float | None, bounds: Any, prior: TruncatedSeries | None
    ) -> "DriftProblem":
        if isinstance(diffusion, str):
            checks.one_of("A named `diffusion`", diffusion, ("constant",))
        elif diffusion is not None and not callable(diffusion):
            checks.number("diffusion", diffusion, 0)
        if bounds is not None:
            if period is not None:
                raise InputError("Give `period` or `bounds`, not both: a periodic drift has no ends.")
            checks.interval("bounds", bounds)
            to_unit = UnitMap(float(min(bounds)), float(max(bounds)))
            steps = steps.where(~to_unit.outside(steps.start))
            if len(steps.start) < MIN_STEPS or not steps.increment.any():
                raise InputError(
                    f"{len(steps.start)} steps start within bounds={tuple(bounds)}, and at least "
                    f"{MIN_STEPS} that move are needed."
                )
        visited, spread = steps.reach, float((steps.start + steps.increment).std() + steps.start.std()) / 2
        if period is not None:
            visited, spread = (0.0, float(period)), min(spread, period / math.sqrt(12))
        if bounds is None:
            to_unit = UnitMap(*visited, periodic=period is not None)
        known = None
        if diffusion is not None and not isinstance(diffusion, str):
            known = KnownDiffusion.of(diffusion, *visited, period)
            known.check_period(steps.start[:: 1 + len(steps.start) // SAMPLE])
        if known is None and not np.ptp(to_unit(steps.start)):
            raise InputError("Every step starts from the same value, so no function of it can be learnt.")
        if known is None and np.ptp(velocity := steps.increment / steps.duration) <= 1e-9 * abs(velocity[0]):
            raise InputError(
                "The series is a straight line in time, so it has no noise to learn a diffusion from."
            )
        variance, spread = (
            float(steps.increment @ steps.increment / steps.duration.sum()),
            spread or np.ptp(visited),
        )
        prior = series.series_prior(prior).for_size(variance / spread)
        return cls(
            steps, to_unit, visited, prior, spread, math.sqrt(variance), known, isinstance(diffusion, str)
        )

    @property
    def drift_size(self) -> float:
        """A drift this large holds the path to its spread."""
        return self.sigma_size**2 / self.spread

    @cached_property
    def sample(self) -> Steps:
        """Up to `SAMPLE` of the steps, with periodic starts wrapped."""
        count = len(self.steps.start)
        steps = self.steps
        if count > SAMPLE:
            steps = steps.take(np.random.default_rng(0).choice(count, SAMPLE, replace=False))
        return steps._replace(start=steps.start % self.visited[1]) if self.to_unit.periodic else steps

    @cached_property
    def grid(self) -> StateGrid:
        return StateGrid.cover(self.sample.start, *self.visited, GRID_CELLS, self.to_unit.periodic)

    def monitor(self, curve: Curve, sigma: KnownDiffusion | LearntDiffusion) -> dict[str, np.ndarray]:
        """The quantities that must converge."""
        if isinstance(sigma, KnownDiffusion):
            return series.monitor([curve])
        if sigma.curve is None:
            return series.monitor([curve]) | {"diffusion": sigma.intercept}
        return series.monitor([curve, sigma.curve], [0.0, sigma.intercept])
