"""A drift as a member of a stack. One that needs substeps, or has memory, is fitted alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bhsplines.diffusion import euler
from bhsplines.diffusion.api import DriftRun
from bhsplines.diffusion.check import memory, standardised_residuals
from bhsplines.diffusion.fit import DriftFit
from bhsplines.diffusion.problem import DriftDraws, DriftProblem
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.pilot.squares import LEAST_BOUND
from bhsplines.regression.stacked.members import MOST_ROWS, Member, Model, Source
from bhsplines.regression.stacked.pending import sampled
from bhsplines.series import stacked as series

MOST_STEPS_ON_A_CPU = 2048  # a stack reads every step for each proposal, where a single fit compresses them


def member_of(run: DriftRun) -> tuple[Any, Callable[[Any], DriftFit | None]]:
    """The member, if it can be one; and from its stack's result to the fit, or to None if that is biased."""
    problem, settings = run.problem, run.settings

    def finish(result: Any) -> DriftFit | None:
        if problem.known is None:
            regression, _, draws, convergence, _ = sampled(
                result, lambda terms: euler.renamed(problem, terms)
            )
            found = euler.from_regression(problem, regression, draws, convergence)
        else:
            smooth, curve, convergence = result
            found = DriftDraws(curve, problem.known, convergence, cap_notes([smooth], [curve]))
        bias = run.bias(found, 1)
        if bias is None or (problem.known is None and has_memory(problem, found)):
            return None
        return run.fit(found, 1, bias)

    most = MOST_STEPS_ON_A_CPU if run.backend.device.platform == "cpu" else MOST_ROWS
    # For a learnt diffusion, the stack's own fit shows sooner than a pilot whether one substep will do.
    substeps = run.first_substeps if problem.known else run.substeps or 1
    if (problem.known is None and len(problem.steps.start) > most) or substeps > 1:
        return None, finish
    if problem.known is not None:
        return series.Member.of(*euler.known_term(problem), settings), finish
    design, arrays, options = euler.as_regression(problem)
    model = Model(design.formula, options, None, settings)
    source = Source(model, settings.seed, lambda: (design, arrays))
    return Member.of(source, design, arrays) if model.can_stack else None, finish


def has_memory(problem: DriftProblem, draws: DriftDraws) -> bool:
    """Whether a fit of its own would widen the bands, which a stack cannot."""
    steps = problem.steps
    z = standardised_residuals(steps, problem.grid, draws.curve, draws.sigma, 1)
    return max(memory(z, steps.run), memory(np.minimum(z * z, LEAST_BOUND), steps.run)) > 1
