"""A robust fit, stage by stage: the pilot and its caps, sigma's block, the mean's block, the errors' law."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bhsplines.inputs import Arrays
from bhsplines.regression import joint
from bhsplines.regression.draws import LeftOut, RegressionDraws
from bhsplines.regression.pilot.caps import settle
from bhsplines.regression.pilot.designs import Blocks, TwoBlocks
from bhsplines.regression.pilot.rounds import MeanFit, Pilot, SigmaFit, fit_pilot
from bhsplines.regression.pilot.squares import Squares
from bhsplines.regression.problem import Problem
from bhsplines.regression.robust import mean_block
from bhsplines.regression.robust.dependent_mean import DependentMean
from bhsplines.regression.robust.law import learn_law, square_variance
from bhsplines.regression.robust.shape_block import learn_shape
from bhsplines.regression.robust.sigma_block import SigmaBlock, sample_with_moves, sigma_at_rows
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.schedule import MixesPoorly, Sampled
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.whitened import Draw


class RobustFit(NamedTuple):
    problem: Problem  # with its final caps
    draws: RegressionDraws
    convergence: Convergence
    left_out: LeftOut


class ByRow(NamedTuple):
    """What the errors' law and `LeftOut` are made from."""

    z: Array  # the standardised residual
    spare: Array  # the share of a row for which it counts
    leverage: Array
    pull: Array
    is_wild: Array
    squares: Squares


def sample(
    problem: Problem,
    arrays: Arrays,
    without: Callable[[np.ndarray], Problem],
    settings: Sampling,
    backend: Backend,
) -> RobustFit:
    """`without(rows)` is the problem in the units of the other rows, since wild ones swamp least squares."""
    settings.draw_range(problem.size)
    blocks, pilot = settle(problem)
    if pilot.is_wild.any():
        blocks, pilot = settle(without(pilot.is_wild))
    seeds = np.random.SeedSequence(settings.seed).spawn(5)
    blocks, pilot, of_sigma, sigma = _sample_sigma(blocks, pilot, settings, seeds[0], backend)
    fitted, own_pull = sigma_at_rows(blocks, pilot, of_sigma, sigma.draws)
    weighted, by_row = weigh_rows(blocks, pilot, fitted, own_pull)
    dependent = blocks.tempering and DependentMean.of(blocks, weighted, fitted.spread)
    quadratic = (
        dependent.quadratic if dependent else mean_block.sandwich(blocks.ties, weighted, fitted.spread)
    )
    proposal = Proposal.of(blocks.mean, quadratic, blocks.mean_prior, weighted.log_scale)
    mean = mean_block.sample_mean(blocks, proposal, quadratic, settings, seeds[1], backend, sigma.count)
    sigma.keep_up_with(mean)
    shaped = arrays.shape and learn_shape(
        blocks.problem, arrays, by_row.z, by_row.spare, settings, seeds[4], backend, [sigma, mean]
    )
    draws, left_out = with_the_law(blocks.of_mean, mean.draws, of_sigma, sigma.draws, by_row, seeds[2])
    if dependent:
        draws = dataclasses.replace(draws, mean=dependent.predictor(proposal, mean.draws, arrays, seeds[3]))
        left_out = dependent.left_out(left_out, fitted.pull)
    runs = {"sigma": sigma.convergence, "mean": mean.convergence}
    if shaped:
        draws, runs = dataclasses.replace(draws, shape=shaped.draws), runs | shaped.convergence
        left_out = left_out._replace(optimism=shaped.optimism)
    return RobustFit(blocks.with_sigma(of_sigma).problem, draws, Convergence.of_blocks(runs), left_out)


def weigh_rows(blocks: TwoBlocks, pilot: Pilot, fitted: SigmaFit, own_pull: Array) -> tuple[MeanFit, ByRow]:
    """The mean under its final weights, given sigma's posterior."""
    xp, weight, is_wild = namespace(own_pull), blocks.weight, pilot.is_wild
    fit = MeanFit.of_blocks(
        blocks, fitted.precision(weight, is_wild, own_pull), pilot.mean.log_scale, pilot.mean.log_sd
    )
    # Halfway between sigma with the row and without it, the residuals are as large as new errors.
    z, spare = fit.residual * xp.sqrt(weight) * xp.exp(fitted.pull / 2 - fitted.eta), fit.spare * ~is_wild
    return fit, ByRow(
        z / xp.sqrt(xp.maximum(spare, 1e-12)),
        spare,
        mean_block.leverage(blocks.mean_prior, fit),
        pilot.squares.removal(fitted.variance, fitted.spread, weight * fit.residual**2 * ~is_wild),
        is_wild,
        pilot.squares,
    )


def with_the_law(
    of_mean: Problem, mean: Draw, of_sigma: Problem, sigma: Draw, rows: ByRow, seed: np.random.SeedSequence
) -> tuple[RegressionDraws, LeftOut]:
    """The two blocks' draws in the data's units, with the law that the residuals show."""
    law, optimism = learn_law(rows.z, rows.spare)
    draws = dataclasses.replace(of_sigma.in_data_units(sigma), mean=of_mean.in_data_units(mean).mean, law=law)
    if of_sigma.is_log_linear:
        variance = rows.squares.level_variance(square_variance(law, len(rows.z)))
        draws = _with_doubt_about_the_level(draws, variance, seed)
    return draws, LeftOut(rows.leverage, rows.pull, optimism, rows.is_wild, rows.squares.power.item())


def _sample_sigma(
    blocks: Blocks, pilot: Pilot, settings: Sampling, seed: np.random.SeedSequence, backend: Backend
) -> tuple[Blocks, Pilot, Problem, Sampled]:
    """Sigma's block. A cap is raised if it binds in the proposal's tables, or else in the draws."""
    attempts = (
        [] if pilot.is_settled else [Attempt("pilot", np.nan, outcome="it was stopped before it settled")]
    )
    with contextlib.suppress(MixesPoorly):
        while (problem := blocks.of_sigma).is_log_linear:
            block = SigmaBlock(blocks, pilot)
            if (grown := problem.grown(block.proposal.level_probabilities)) is problem:
                sampled = block.sample(settings, seed, backend, attempts)
                if (grown := problem.grown(joint.level_shares(problem, sampled.draws))) is problem:
                    return blocks, pilot, problem, sampled
                attempts = sampled.convergence.dropped("a cap was raised")
            blocks = blocks.with_sigma(grown)
            pilot = fit_pilot(blocks, pilot)
    return blocks, pilot, *sample_with_moves(blocks.of_sigma, pilot, settings, backend, attempts)


def _with_doubt_about_the_level(
    draws: RegressionDraws, variance: float, seed: np.random.SeedSequence
) -> RegressionDraws:
    """The bounded squares decide sigma's shape. Its level is a true sd, which the tails make less certain."""
    linear = draws.eta.linear.copy()
    shift = np.sqrt(variance) * np.random.default_rng(seed).standard_normal(linear.shape[:2])
    linear[..., 0] += shift
    return dataclasses.replace(
        draws, eta=dataclasses.replace(draws.eta, linear=linear), law_scale=np.exp(-shift)
    )
