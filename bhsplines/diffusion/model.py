"""A drift and a diffusion as one block: its terms, its linear parameters, and their values in the cells."""

from dataclasses import dataclass

import numpy as np

from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.likelihood import CellFunctions
from bhsplines.diffusion.problem import DIFFUSION_PRIOR, DriftProblem
from bhsplines.priors import Exp, LinearPrior, Prior
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.regression.standardise import INTERCEPT_SD
from bhsplines.results.curve import Curve
from bhsplines.samplers.blocks.columns import Layout, Space
from bhsplines.samplers.whitened import Draw
from bhsplines.series import posterior as series

LARGEST_DEFAULT_CAPS = (128, 64)  # of the drift and of sigma, so that each piece spans several cells
# Of the change over one sd of x beyond `bounds`: in drift sizes, twice an Ornstein-Uhlenbeck process's; and
# in log sigma, about that of a lognormal process with a coefficient of variation of a half.
RAMP_SDS = 1.0, 0.5


@dataclass(frozen=True, eq=False)
class DriftModel:
    """The first linear parameter of a learnt diffusion is its intercept."""

    problem: DriftProblem
    smooths: tuple[SmoothTerm, ...]
    layout: Layout
    linear_prior: LinearPrior
    functions: CellFunctions

    @classmethod
    def of(cls, problem: DriftProblem, smooths: tuple[SmoothTerm, ...] = ()) -> "DriftModel":
        """With these terms, or else with their first caps."""
        smooths, to_unit, x = smooths or _first_terms(problem), problem.to_unit, problem.grid.middles
        # A step can cross the user's bounds. Out there the functions go on as straight lines of learnt slope.
        ramps = np.maximum([to_unit.lower - x, x - to_unit.upper], 0) / problem.spread
        ramps, zero = [ramp for ramp in ramps if ramp.any()], 0 * x
        columns = [] if problem.known else [(zero, zero + 1, INTERCEPT_SD)]
        columns += [(problem.drift_size * ramp, zero, RAMP_SDS[0]) for ramp in ramps]
        columns += [(zero, ramp, RAMP_SDS[1]) for ramp in ramps if len(smooths) > 1]
        layout = Layout(len(columns), tuple(Space(smooth.term) for smooth in smooths))
        design = np.zeros((2, len(x), layout.size))
        for i, column in enumerate(columns):
            design[..., i] = column[:2]
        for own, space, span in zip(design, layout.spaces, layout.spans, strict=False):
            own[:, span] = space.common.dense(to_unit(x))
        unit = problem.known(x)[0, 0] if problem.known else zero + problem.sigma_size
        prior = LinearPrior(np.diag([1 / sd for *_, sd in columns]), np.zeros(len(columns)))
        return cls(problem, smooths, layout, prior, CellFunctions(np.array([zero, np.log(unit)]), design))

    def curves(self, draw: Draw) -> list[Curve]:
        _, coefficients, level = draw.coefficients
        return [
            smooth.curve(smooth.term, level[..., i], draw.log_scale[..., i], coefficients[i])
            for i, smooth in enumerate(self.smooths)
        ]

    def drift_and_sigma(self, draw: Draw) -> tuple[Curve, KnownDiffusion | LearntDiffusion]:
        (drift, *rest), problem = self.curves(draw), self.problem
        intercept, spline = draw.coefficients.linear[..., :1], rest[0] if rest else None
        return drift, problem.known or LearntDiffusion(intercept, spline, Exp(0.0), problem.sigma_size)


def _first_terms(problem: DriftProblem) -> tuple[SmoothTerm, ...]:
    """The drift's term and, if the diffusion is a learnt spline, its term."""
    priors: dict[str, Prior] = {"drift": problem.prior}
    if problem.known is None and not problem.is_constant:
        priors["diffusion"] = DIFFUSION_PRIOR
    return tuple(
        series.smooth_term(label, prior, problem.to_unit, prior.first_caps(1, 0)[0], largest)
        for (label, prior), largest in zip(priors.items(), LARGEST_DEFAULT_CAPS, strict=False)
    )
