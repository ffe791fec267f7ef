"""The posterior of a drift with points imputed between the observations."""

import math
from typing import Any

import numpy as np

from bhsplines.diffusion.bridge_kernel import BridgeSweep, GivenBridges
from bhsplines.diffusion.bridge_pilot import fit_bridge_pilot, recentre
from bhsplines.diffusion.coefficient import KnownDiffusion, LearntDiffusion
from bhsplines.diffusion.likelihood import BridgedDiffusion, Intervals
from bhsplines.diffusion.problem import DIFFUSION_PRIOR, DriftDraws, DriftProblem
from bhsplines.diffusion.substeps import Guess
from bhsplines.likelihoods import Points, Regression
from bhsplines.likelihoods.regression import Linear
from bhsplines.priors import FlooredExp, LinearPrior, Prior
from bhsplines.regression.caps import cap_notes, grow_all
from bhsplines.regression.smooths import SmoothTerm
from bhsplines.regression.standardise import INTERCEPT_SD
from bhsplines.regression.ties import Ties
from bhsplines.results.curve import Curve
from bhsplines.runtime.backend import Backend
from bhsplines.samplers import Chains, Tuning
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import TUNED, Sampled, advance, warm_up
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.sweep import choose_tuning
from bhsplines.samplers.whitened import Draw
from bhsplines.series import posterior as series

WARM_UP = 100
GOOD_FRAMES = 0.6  # the acceptance rate of independent proposals
SHORT_STEP = 0.8
LARGEST_DEFAULT_CAPS = (64, 32)  # of the drift and of sigma, so that each piece spans several cells
RAMP_SD = 3.0  # of the change over one sd of x beyond `bounds`, in drift sizes or in log sigma


def first_terms(problem: DriftProblem) -> tuple[SmoothTerm, ...]:
    """The drift's term and, if the diffusion is a learnt spline, its term."""
    priors: dict[str, Prior] = {"drift": problem.prior}
    if problem.known is None and not problem.is_constant:
        priors["diffusion"] = DIFFUSION_PRIOR
    return tuple(
        series.smooth_term(label, prior, problem.to_unit, prior.first_caps(1, 0)[0], largest)
        for (label, prior), largest in zip(priors.items(), LARGEST_DEFAULT_CAPS, strict=False)
    )


def build_diffusion(
    problem: DriftProblem, smooths: tuple[SmoothTerm, ...], substeps: int
) -> BridgedDiffusion:
    """The joint density of the steps and their bridges."""
    grid, to_unit, (start, increment, duration, _) = problem.grid, problem.to_unit, problem.steps
    x, terms = grid.middles, tuple(smooth.term for smooth in smooths)
    # Bridges cross the user's bounds. Out there the functions go on as straight lines of learnt slope.
    ramps = np.maximum([to_unit.lower - x, x - to_unit.upper], 0) / (start + increment).std()
    ramps = ramps[: 2 * bool(ramps.any())]
    sds = [RAMP_SD] * len(ramps)
    if problem.known is not None:
        sigma_linear, unit, floor = ramps[:0], problem.known(x)[0, 0], 0.0
    else:
        sigma_linear = np.vstack([np.ones_like(x), ramps[: 0 if problem.is_constant else None]])
        sds += [INTERCEPT_SD] + [RAMP_SD] * (len(sigma_linear) - 1)
        unit = np.full(len(x), math.sqrt(np.mean(increment**2 / duration)))
        floor = Ties.of(increment, math.sqrt(np.mean(increment**2))).floor
    cells = Points(
        y=np.zeros((1, len(x))),
        weight=np.zeros((1, len(x))),
        mean_linear=problem.drift_size * ramps[:, None],
        reach=None,
        count=np.zeros(len(x)),
        sigma_linear=sigma_linear,
        features=tuple(term.basis.features(to_unit(x)[:, None]) for term in terms),
        by=(None,) * len(terms),
    )
    linear_prior = LinearPrior(np.diag(1 / np.array(sds, float)), np.zeros(len(sds)))
    model = Regression(terms, linear_prior, FlooredExp(floor), mean_terms=1)
    intervals = Intervals.of(grid, start, increment, duration)
    return BridgedDiffusion(model, cells, np.diff(grid.edges), unit, intervals, substeps, grid.periodic)


def sample_bridged(
    problem: DriftProblem, substeps: int, guess: Guess, settings: Sampling, backend: Backend
) -> DriftDraws:
    """Find the frames, raising default caps until they do not bind; warm up; sample."""
    smooths = first_terms(problem)
    settings.draw_range(sum(smooth.caps[0] for smooth in smooths))
    while True:
        diffusion = build_diffusion(problem, smooths, substeps)
        target, probabilities = fit_bridge_pilot(
            diffusion, guess.drift.mean(0), guess.log_sigma.mean(0), backend
        )
        if (grown := grow_all(smooths, diffusion.model.terms, probabilities)) is None:
            break
        smooths = grown

    def curves(draw: Draw) -> list[Curve]:
        _, coefficients, level = draw.coefficients
        return [
            smooths[i].curve(term, level[..., i], draw.log_scale[..., i], coefficients[i])
            for i, term in enumerate(diffusion.model.terms)
        ]

    def functions(draw: Draw) -> tuple[Curve, KnownDiffusion | LearntDiffusion]:
        drift, *rest = curves(draw)
        intercept = Linear.of(draw.coefficients.linear, diffusion.cells).sigma[..., :1]
        link, unit = diffusion.model.link, float(diffusion.sigma_unit[0])
        return drift, problem.known or LearntDiffusion(intercept, rest[0] if rest else None, link, unit)

    with settings.progress_bar() as bar:
        chains, attempts = _tuned_chains(target, settings, backend, bar)
        sampled = Sampled(
            lambda draws: advance(chains, draws, bar, "sampling"),
            lambda draw: problem.monitor(*functions(draw)),
            settings,
            Attempt(f"{TUNED}, with bridges", np.nan),
            attempts,
        ).until_converged(target.size)
    draw, convergence = sampled.draws, sampled.convergence
    return DriftDraws(*functions(draw), convergence, cap_notes(smooths, curves(draw)))


def _tuned_chains(
    target: GivenBridges, settings: Sampling, backend: Backend, bar: Any
) -> tuple[Chains, list[Attempt]]:
    """Poor frames are made again about the first draws, and the chains start afresh."""
    attempts = []
    for is_last in (False, True):
        seed = np.random.SeedSequence(settings.seed)
        chains = Chains(BridgeSweep(target, Tuning()), settings.chains, seed, backend)
        draw, rates = warm_up(chains, WARM_UP, bar)
        if (is_good := rates.fresh.mean() > GOOD_FRAMES) or is_last:
            break
        attempts.append(
            Attempt(f"{TUNED}, with bridges", float(rates.jump.mean()), outcome="the frames were refitted")
        )
        target = recentre(target, draw, backend)
    tuning = choose_tuning(Tuning(), chains.states.sweep, rates, len(target.tables))
    if not is_good:  # one long step sticks wherever the tails are heavy
        tuning = tuning._replace(step_size=min(tuning.step_size, SHORT_STEP), fresh_moves=0)
    chains.kernel = BridgeSweep(target, tuning)
    return chains, attempts
