"""The posterior under the Euler likelihood, in which a step is normal about b(X) dt."""

import dataclasses
from collections.abc import Callable
from typing import Any

from bhsplines.diffusion.coefficient import LearntDiffusion
from bhsplines.diffusion.problem import DIFFUSION_PRIOR, DriftDraws, DriftProblem
from bhsplines.inputs import Arrays, Design
from bhsplines.likelihoods.girsanov import Information, girsanov
from bhsplines.regression.caps import cap_notes
from bhsplines.regression.draws import RegressionDraws
from bhsplines.regression.options import Options
from bhsplines.regression.problem import Problem
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.samplers.convergence import Convergence
from bhsplines.series import posterior as series

LARGEST_DEFAULT_CAP = 256  # each scale costs a factorisation of this size


def known_term(problem: DriftProblem) -> tuple[SmoothTerm, Callable[[Any], Information]]:
    """With a known diffusion the posterior is conjugate. These are the arguments of `series.solve`."""
    assert problem.known is not None
    start, increment, duration, *_ = problem.steps
    precision = problem.known(start if problem.known.function else start[:1])[0, 0] ** -2.0
    data = problem.to_unit(start), increment * precision, duration * precision
    (cap,) = problem.prior.first_caps(1, len(start))
    smooth = series.conjugate_term("drift", problem.prior, problem.to_unit, cap, LARGEST_DEFAULT_CAP)
    return smooth, lambda basis: girsanov(basis, *data)


def as_regression(problem: DriftProblem) -> tuple[Design, Arrays, Options]:
    """With a learnt diffusion this is the regression of dx / dt on x, with weights dt, as a stack fits it."""
    start, increment, duration, *_ = problem.steps
    x = problem.to_unit(start)
    smooth, bounds = ("s(x, period=1)", None) if problem.to_unit.periodic else ("s(x)", {"x": (0, 1)})
    design, arrays = Design.learn(
        f"velocity ~ 0 + {smooth}",
        {"x": x, "velocity": increment / duration, "dt": duration},
        sigma="1" if problem.is_constant else smooth,
        weights="dt",
    )
    prior = None if problem.is_constant else DIFFUSION_PRIOR
    return (
        design,
        arrays,
        Options(prior=prior, mean_prior=problem.prior, bounds=bounds, errors="robust", wild="keep"),
    )


def renamed(problem: DriftProblem, smooths: tuple[SmoothTerm, ...]) -> tuple[SmoothTerm, ...]:
    """That regression's terms, as functions of the state."""
    return tuple(
        dataclasses.replace(term, label=label, maps=(problem.to_unit,))
        for term, label in zip(smooths, ("drift", "diffusion"), strict=False)
    )


def from_regression(
    problem: DriftProblem, regression: Problem, draws: RegressionDraws, convergence: Convergence
) -> DriftDraws:
    curves = draws.mean.curves + draws.eta.curves
    sigma = LearntDiffusion(
        draws.eta.linear, None if problem.is_constant else curves[1], draws.link, draws.unit
    )
    names = tuple(
        name.replace("sigma along ", "").replace("sigma", "diffusion") for name in convergence.names
    )
    return DriftDraws(
        curves[0],
        sigma,
        dataclasses.replace(convergence, names=names),
        cap_notes(regression.smooths, curves),
    )
