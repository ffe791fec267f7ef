"""The fit of one lane of a stack, which is made whole only when more than its summary is asked for."""

import dataclasses
import functools
from typing import Any

import numpy as np

from bhsplines.errors import quietly
from bhsplines.likelihoods import Coefficients
from bhsplines.regression import joint
from bhsplines.regression.api import whole_fit
from bhsplines.regression.fit import RegressionFit
from bhsplines.regression.problem import Problem
from bhsplines.regression.robust.stages import ByRow, with_the_law
from bhsplines.regression.stacked.members import Member, stack_of
from bhsplines.regression.stacked.stages import Detail, Mixing, Outline, run_on_host
from bhsplines.results.marginals import Marginals
from bhsplines.runtime.stacks import lane
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.blocks.columns import Layout, Space, by_value
from bhsplines.samplers.blocks.stacked import Kept
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.independent import Stats
from bhsplines.samplers.schedule import EXACT, INDEPENDENT
from bhsplines.samplers.whitened import PROBES, Draw


class PendingFit(RegressionFit):
    """It becomes a plain `RegressionFit` when a field that it lacks is first read."""

    def __init__(
        self, member: Member, converged: bool, outline: Outline, detail: Detail | None, index: int
    ) -> None:
        """Without `detail`, the data set is run again for it, which gives the same draws."""
        vars(self).update(design=member.design, _lane=(member, converged, outline, detail, index))

    def __getattr__(self, name: str) -> Any:
        if name not in ("convergence", "notes", "data", "draws"):
            raise AttributeError(f"'RegressionFit' object has no attribute {name!r}")
        return getattr(_complete(self), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _complete(self).__reduce_ex__(protocol)

    @property
    def left_out(self) -> Any:  # type: ignore[override]
        return _complete(self).left_out

    @property
    def converged(self) -> bool:
        return own[1] if (own := vars(self).get("_lane")) else self.convergence.converged

    def marginals(self, of_sigma: bool = False) -> Marginals:
        if (own := vars(self).get("_lane")) is None:
            return RegressionFit.marginals(self, of_sigma)
        ordered, fixed = own[2].gamma if of_sigma else own[2].beta
        return Marginals(ordered[own[4]], fixed[own[4]])


def _complete(fit: PendingFit) -> RegressionFit:
    if (own := vars(fit).get("_lane")) is not None:
        member, _, outline, detail, index = own
        with one_blas_thread(), quietly():
            if detail is None:
                (outline, detail), index = run_on_host(stack_of([member])), 0
            whole = _whole(member, *lane((outline.mixing, detail), index))
        vars(fit).update(vars(whole))
        object.__setattr__(fit, "__class__", RegressionFit)
        vars(fit).pop("_lane", None)
    return fit


def _whole(member: Member, mixing: tuple[Mixing, Mixing], detail: Detail) -> RegressionFit:
    (design, arrays), plan = member.learn(), member.plan
    problem = dataclasses.replace(Problem.build(design, arrays, member.model.options), smooths=member.smooths)
    of_mean, of_sigma, n = problem.mean_alone(), problem.sigma_alone(), len(arrays.frame)
    mean = _draw(plan.layouts[0], detail.mean, detail.averages)
    sigma = _draw(plan.layouts[1], detail.sigma, [None] * len(plan.sigma_terms))
    *by_row, squares = detail.rows
    rows = ByRow(*(a[:n].copy() for a in by_row), squares._replace(rows=squares.rows[:n]))  # type: ignore[call-arg]
    draws, left_out = with_the_law(of_mean, mean, of_sigma, sigma, rows, np.random.SeedSequence(member.seed))
    blocks = {
        "sigma": _convergence(member, of_sigma, sigma, detail.sigma, mixing[1], True),
        "mean": _convergence(member, of_mean, mean, detail.mean, mixing[0], bool(plan.mean_terms)),
    }
    return whole_fit(problem, arrays, draws, Convergence.of_blocks(blocks), left_out)


def _draw(layout: Layout, kept: Kept, averages: list) -> Draw:
    """From the common bases back to each level's own coefficients. The stack has diagnosed the probes."""
    shape, smooth = kept.theta.shape[:2], []
    theta, level = kept.theta.reshape(-1, layout.size), kept.level.reshape(shape[0] * shape[1], -1)
    for space, own, average, rows in zip(layout.spaces, layout.spans, averages, level.T, strict=True):
        curves = theta[:, own] if average is None else theta[:, own] - (theta[:, own] @ average)[:, None]
        coefficients = np.zeros((len(theta), space.term.size))
        for row, draws in by_value(rows):
            matrix = _lowering(space, space.levels[row])
            coefficients[draws, : matrix.shape[1]] = curves[draws] @ matrix
        smooth.append(coefficients.reshape(*shape, -1))
    linear, probes = kept.theta[..., : layout.linear_size].copy(), (np.zeros((*shape, PROBES)),) * len(smooth)
    return Draw(Coefficients(linear, tuple(smooth), kept.level.astype(int)), kept.log_scale.copy(), probes)


@functools.lru_cache(maxsize=1024)
def _lowering(space: Space, levels: tuple[int, ...]) -> np.ndarray:
    lift = space.common.lift(levels, np.eye(space.term.size))
    return np.linalg.pinv(lift[:, lift.any(0)]).T


def _convergence(
    member: Member, problem: Problem, draw: Draw, kept: Kept, mixing: Mixing, is_weighed: bool
) -> Convergence:
    found = Convergence.of(
        joint.monitor(problem, draw), member.model.settings.target_ess, lambda _: mixing[:3]
    )
    stats = Stats.of(kept.is_accepted, kept.log_weights).named()
    attempt = Attempt(
        INDEPENDENT if is_weighed else EXACT, float(mixing.acceptance), *kept.log_weights.shape[1:]
    )
    return dataclasses.replace(
        found,
        weight_ess=float(mixing.weight_ess) if is_weighed else None,
        attempts=(attempt,),
        stats=stats if is_weighed else {"acceptance_rate": stats["acceptance_rate"]},
    )
