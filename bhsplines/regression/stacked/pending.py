"""The fit of one lane of a stack, which is made whole only when more than its summary is asked for."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from bhsplines.errors import quietly
from bhsplines.inputs import Arrays
from bhsplines.likelihoods import Coefficients
from bhsplines.regression import joint
from bhsplines.regression.api import whole_fit
from bhsplines.regression.draws import LeftOut, RegressionDraws
from bhsplines.regression.fit import RegressionFit
from bhsplines.regression.problem import Problem
from bhsplines.regression.robust.stages import with_the_law
from bhsplines.regression.stacked.members import Member, Source, stack_of
from bhsplines.regression.stacked.plan import Plan, absolute_size
from bhsplines.regression.stacked.stages import Detail, Outline, fit_stack
from bhsplines.results.marginals import Marginals
from bhsplines.runtime.stacks import lane
from bhsplines.runtime.threads import one_blas_thread
from bhsplines.samplers.blocks.columns import Layout, Space, by_value
from bhsplines.samplers.blocks.stacked import Kept
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.independent import Stats
from bhsplines.samplers.schedule import EXACT, INDEPENDENT
from bhsplines.samplers.stacks import Mixing, on_host
from bhsplines.samplers.whitened import PROBES, Draw


class _Lane(NamedTuple):
    source: Source
    plan: Plan
    converged: bool
    outline: Outline
    detail: Detail | None
    index: int  # type: ignore[assignment]


class PendingFit(RegressionFit):
    """It becomes a plain `RegressionFit` when a field that it lacks is first read."""

    def __init__(
        self, member: Member, converged: bool, outline: Outline, detail: Detail | None, index: int
    ) -> None:
        """Without `detail`, the data set is run again for it, which gives the same draws."""
        vars(self).update(
            design=member.design, _lane=_Lane(member.source, member.plan, converged, outline, detail, index)
        )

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
        return own.converged if (own := vars(self).get("_lane")) else self.convergence.converged

    def marginals(self, of_sigma: bool = False) -> Marginals:
        if (own := vars(self).get("_lane")) is None:
            return RegressionFit.marginals(self, of_sigma)
        ordered, fixed = own.outline.gamma if of_sigma else own.outline.beta
        return Marginals(ordered[own.index], fixed[own.index])


def sampled(
    fit: PendingFit, rename: Callable[[tuple], tuple]
) -> tuple[Problem, Arrays, RegressionDraws, Convergence, LeftOut | None]:
    """The arguments of `whole_fit`, for the terms that `rename` makes of the formula's."""
    return _sampled(vars(fit)["_lane"], rename)


def _complete(fit: PendingFit) -> RegressionFit:
    if (own := vars(fit).get("_lane")) is not None:
        with one_blas_thread(), quietly():
            vars(fit).update(vars(whole_fit(*_sampled(own, tuple))))
        object.__setattr__(fit, "__class__", RegressionFit)
        vars(fit).pop("_lane", None)
    return fit


def _sampled(own: _Lane, rename: Callable[[tuple], tuple]) -> tuple:
    (source, plan, _, outline, detail, index), layouts = own, own.plan.layouts
    design, arrays = source.learn()
    problem, target = Problem.build(design, arrays, source.model.options), source.model.settings.target_ess
    smooths = tuple(
        dataclasses.replace(smooth, caps=(term.cap,))
        for smooth, term in zip(problem.smooths, plan.terms, strict=True)
    )
    if detail is None:
        member = Member.under(source, design, arrays, smooths, plan.tries)
        assert member is not None
        (outline, detail), index = on_host(fit_stack, stack_of([member])), 0
    mixing, (of_mean, of_sigma, averages, by_row) = lane((outline.mixing, detail), index)
    problem = dataclasses.replace(problem, smooths=rename(smooths))
    mean, sigma, n = problem.mean_alone(), problem.sigma_alone(), len(arrays.frame)
    mean_draw = _draw(mean, layouts[0], of_mean, averages)
    sigma_draw = _draw(sigma, layouts[1], of_sigma, [None] * len(sigma.smooths))
    blocks = {
        "sigma": _convergence(plan, target, sigma, sigma_draw, of_sigma, mixing[1]),
        "mean": _convergence(plan, target, mean, mean_draw, of_mean, mixing[0]),
    }
    convergence = Convergence.of_blocks(blocks)
    if by_row is None:
        changes: dict = {"mean": mean.in_data_units(mean_draw).mean, "link": problem.model.link}
        convergence = dataclasses.replace(
            convergence, attempts=blocks["mean"].attempts, stats=blocks["mean"].stats
        )
        return (
            problem,
            arrays,
            dataclasses.replace(sigma.in_data_units(sigma_draw), **changes),
            convergence,
            None,
        )
    by_row = jax.tree.map(lambda a: a[:n].copy(), by_row)
    draws, left_out = with_the_law(
        mean, mean_draw, sigma, sigma_draw, by_row, np.random.SeedSequence(source.seed)
    )
    return problem, arrays, draws, convergence, left_out


def _draw(problem: Problem, layout: Layout, kept: Kept, averages: list) -> Draw:
    """From the common bases back to each level's own coefficients. The stack has diagnosed the probes."""
    shape, smooth, log_scale = kept.theta.shape[:2], [], kept.log_scale.copy()
    theta, level = (a.reshape(shape[0] * shape[1], -1) for a in (kept.theta, kept.level))
    for i, (space, own, average) in enumerate(zip(layout.spaces, layout.spans, averages, strict=True)):
        curves, coefficients = theta[:, own], np.zeros((len(theta), space.term.size))
        if average is not None:
            curves = curves - np.outer(curves @ average, space.common.constant)
        if size := absolute_size(problem.smooths[i]):
            curves = curves * (size / problem.units.residual_sd)
            log_scale[..., i] += np.log(size)
        for row, draws in by_value(level[:, i]):
            matrix = _lowering(space, space.levels[row])
            coefficients[draws, : matrix.shape[1]] = curves[draws] @ matrix
        smooth.append(coefficients.reshape(*shape, -1))
    linear, probes = kept.theta[..., : layout.linear_size].copy(), (np.zeros((*shape, PROBES)),) * len(smooth)
    return Draw(Coefficients(linear, tuple(smooth), kept.level.astype(int)), log_scale, probes)


@functools.lru_cache(maxsize=1024)
def _lowering(space: Space, levels: tuple[int, ...]) -> np.ndarray:
    lift = space.common.lift(levels, np.eye(space.term.size))
    return np.linalg.pinv(lift[:, lift.any(0)]).T


def _convergence(
    plan: Plan, target: float, problem: Problem, draw: Draw, kept: Kept, mixing: Mixing
) -> Convergence:
    sizes = {name: np.atleast_3d(draws).shape[2] for name, draws in joint.monitor(problem, draw).items()}
    found = Convergence.of_columns(sizes, mixing[:3], target)
    if kept.log_weights is None:
        shape = plan.chains, plan.draws, 1
        stats = Stats.of(np.ones(shape), np.zeros(shape)).named()
        return dataclasses.replace(found, attempts=(Attempt(EXACT, 1.0, plan.draws),), stats=stats)
    return dataclasses.replace(
        found,
        weight_ess=float(mixing.weight_ess),  # type: ignore[arg-type]
        attempts=(Attempt(INDEPENDENT, float(mixing.acceptance), plan.draws, plan.tries),),  # type: ignore[arg-type]
        stats=Stats.of(kept.is_accepted, kept.log_weights).named(),
    )
