"""Sample a drift and a diffusion as one block, by the regression's independent jumps."""

import dataclasses

import numpy as np

from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix
from bhsplines.diffusion.coefficient import LearntDiffusion
from bhsplines.diffusion.likelihood import StepsBlock
from bhsplines.diffusion.model import DriftModel
from bhsplines.diffusion.moments import POINTS
from bhsplines.diffusion.pilot import DriftPilot, StepsFit
from bhsplines.diffusion.problem import DriftDraws, DriftProblem
from bhsplines.diffusion.substeps import Guess
from bhsplines.likelihoods.blocks import EXP_WORK, BlockLikelihood, padded_size
from bhsplines.regression.caps import cap_notes, grow_all
from bhsplines.regression.pilot.rounds import assumed_curvature
from bhsplines.regression.robust.law import learn_law, square_variance
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.schedule import sample_block
from bhsplines.samplers.blocks.tails import LogSigma
from bhsplines.samplers.settings import Sampling

STEEPER = 0.75  # posterior sds. From 0.7 to 1.4 it doubles the weights' ESS on coarse steps, or better
PROPOSALS_PER_ESS = 250  # at which sampling stops: about half a minute, and 30 times what is usually needed
SUBSTEP_WORK = 40 * POINTS  # in multiply-adds


def sample_steps(
    problem: DriftProblem, substeps: int, guess: Guess, settings: Sampling, backend: Backend
) -> DriftDraws:
    """Settle the pilot, raising default caps until they do not bind, and sample."""
    fit = StepsFit.of(problem, substeps, backend)
    settings.draw_range(fit.model.layout.top.width)
    while True:
        model, proposal = fit.model, _proposal(fit, pilot := fit.settle(guess))
        terms = [smooth.term for smooth in model.smooths]
        if (grown := grow_all(model.smooths, terms, proposal.level_probabilities)) is None:
            break
        fit, guess = dataclasses.replace(fit, model=DriftModel.of(problem, grown)), fit.guess(pilot)
    seeds = np.random.SeedSequence(settings.seed).spawn(2)
    sampled = sample_block(
        proposal,
        _likelihood(fit, pilot, proposal.centre),
        lambda draw: problem.monitor(*model.drift_and_sigma(draw)),
        settings,
        seeds[0],
        backend,
        attempts=[],
        most_proposals=PROPOSALS_PER_ESS * settings.target_ess,
    )
    drift, sigma = model.drift_and_sigma(sampled.draws)
    if isinstance(sigma, LearntDiffusion):
        sigma = _with_doubt_about_the_level(sigma, pilot, seeds[1])
    notes = cap_notes(model.smooths, model.curves(sampled.draws))
    return DriftDraws(drift, sigma, sampled.convergence, notes, pilot.memory)


def _proposal(fit: StepsFit, pilot: DriftPilot) -> Proposal:
    """The steeper the pull, the less a coarse step shows of it, which gives the posterior a long tail.

    So the slopes are taken where the pull is somewhat steeper than at the pilot, and the proposal is wider.
    """
    layout, problem, functions = fit.model.layout, fit.model.problem, fit.model.functions
    inwards = np.tanh(2 * (np.median(problem.sample.start) - problem.grid.middles) / problem.spread)
    change = STEEPER * fit.guess(pilot).drift.std(0) * inwards * (not problem.grid.periodic)
    steeper = dataclasses.replace(functions, offset=functions.offset + np.outer([1, 0], change))
    there, theta = (
        dataclasses.replace(fit, model=dataclasses.replace(fit.model, functions=steeper)),
        layout.top @ pilot.parameters,
    )
    slopes, sums = there.linearised(theta, np.eye(layout.size))[1], pilot.averaged
    count, square, spread = sums.count[fit.used], sums.square[fit.used], pilot.spread[1, fit.used]
    sigma = LogSigma(
        (),
        DesignMatrix.of(slopes[1]),
        slopes[1] @ theta,
        spread,
        2 * square,
        assumed_curvature(count, square),
    )
    return Proposal.of(
        layout, fit.expansion(pilot, slopes, theta), fit.model.linear_prior, pilot.log_scale, sigma
    )


def _likelihood(fit: StepsFit, pilot: DriftPilot, centre: np.ndarray) -> BlockLikelihood:
    size, transitions = padded_size(len(centre)), fit.placed.transitions
    density = StepsBlock(
        functions := fit.model.functions.moved(centre, size), transitions, pilot.sums, fit.is_joint
    )
    work = (
        functions.design.size / 4 + EXP_WORK * len(pilot.sums.count) + SUBSTEP_WORK * transitions.counts[-1]
    )
    return BlockLikelihood(density, centre, BlockDiagonal((len(centre),)), size, work)


def _with_doubt_about_the_level(
    sigma: LearntDiffusion, pilot: DriftPilot, seed: np.random.SeedSequence
) -> LearntDiffusion:
    """As in a regression, bounded squares decide sigma's shape. Its level is a true sd, and less sure."""
    law = learn_law(pilot.z, pilot.squares.rows)[0]
    sd = np.sqrt(pilot.memory[1] * pilot.squares.level_variance(square_variance(law, len(pilot.z))))
    shift = sd * np.random.default_rng(seed).standard_normal(sigma.intercept.shape)
    return dataclasses.replace(sigma, intercept=sigma.intercept + shift)
