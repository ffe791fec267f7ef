"""A robust fit, stage by stage: the pilot and its caps, sigma's block, the mean's block, the errors' law."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from bhsplines.likelihoods.blocks import GaussianBlock, SquaresBlock
from bhsplines.regression import joint
from bhsplines.regression.caps import raised_for_cycles
from bhsplines.regression.draws import LeftOut, RegressionDraws
from bhsplines.regression.problem import Problem
from bhsplines.regression.robust.designs import Blocks
from bhsplines.regression.robust.law import learn_law
from bhsplines.regression.robust.pilot import (
    MAX_SPREAD,
    MeanFit,
    Pilot,
    SigmaFit,
    at_points,
    expansion,
    fit_pilot,
)
from bhsplines.regression.robust.sandwich import sandwich
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Columns, Space
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.schedule import sample_block
from bhsplines.samplers.convergence import Attempt, Convergence
from bhsplines.samplers.schedule import MixesPoorly, Sampled
from bhsplines.samplers.settings import Sampling

MOMENT_DRAWS = 384  # from which log sigma's variance at each row comes


class RobustFit(NamedTuple):
    problem: Problem  # with its final caps
    draws: RegressionDraws
    convergence: Convergence
    left_out: LeftOut


class _Block(NamedTuple):
    problem: Problem  # the block's alone, with its final caps
    sampled: Sampled


def sample(problem: Problem, settings: Sampling, backend: Backend) -> RobustFit:
    settings.draw_range(len(problem.linear_prior.target) + sum(term.size for term in problem.model.terms))
    seeds = np.random.SeedSequence(settings.seed).spawn(3)
    blocks, pilot = settle_mean(problem)
    blocks, pilot, sigma = _sample_sigma(blocks, pilot, settings, seeds[0], backend)
    fitted = _sigma_at_rows(blocks, pilot, sigma)
    rows = problem.rows
    weighted = MeanFit.of(
        blocks.mean, rows.y[0], fitted.precision(rows.weight[0], pilot.is_wild), pilot.mean.log_scale
    )
    mean = _sample_mean(blocks, weighted, settings, seeds[1], backend, sigma.sampled.count)
    if more := mean.sampled.count - sigma.sampled.count:
        sigma.sampled.extend(more)

    of_sigma, of_mean = (block.problem.in_data_units(block.sampled.draws) for block in (sigma, mean))
    # The bounded squares decide sigma's shape. Its level is a true sd, which the tails make less certain.
    shape = (*of_sigma.eta.linear.shape[:2], 1)
    shift = np.sqrt(pilot.squares.level_variance) * np.random.default_rng(seeds[2]).standard_normal(shape)
    linear = of_sigma.eta.linear + shift * (np.arange(of_sigma.eta.linear.shape[2]) == 0)
    # Halfway between sigma with the row and without it, the residuals are as large as new errors.
    z = weighted.residual * np.sqrt(rows.weight[0]) * np.exp(fitted.pull / 2 - fitted.eta)
    spare = weighted.spare * ~pilot.is_wild
    law, optimism = learn_law(z / np.sqrt(np.maximum(spare, 1e-12)), spare)
    draws = RegressionDraws(
        of_mean.mean,
        dataclasses.replace(of_sigma.eta, linear=linear),
        of_sigma.link,
        of_sigma.unit,
        law,
        np.exp(-shift[..., 0]),
    )
    convergence = Convergence.of_blocks(
        {"mean": mean.sampled.convergence, "sigma": sigma.sampled.convergence}
    )
    left_out = LeftOut(_leverage(blocks, weighted), fitted.pull, optimism, pilot.is_wild, pilot.squares.power)
    smooths = mean.problem.smooths + sigma.problem.smooths
    return RobustFit(dataclasses.replace(problem, smooths=smooths), draws, convergence, left_out)


def settle_mean(problem: Problem) -> tuple[Blocks, Pilot]:
    """The pilot, with the default caps raised until they hold the mean and any cycle in the residuals."""
    pilot = None
    while True:
        blocks = Blocks(problem)
        pilot = fit_pilot(blocks, pilot)
        mean, squares, of_mean = pilot.mean, pilot.squares, blocks.of_mean
        if of_mean.smooths:
            of_mean = of_mean.grown(
                _mean_proposal(of_mean, blocks.mean, mean.quadratic, mean).level_probabilities
            )
        excess = squares.square / pilot.sigma.variance - squares.count
        smooths = (
            *(raised_for_cycles(smooth, mean.precision * mean.residual) for smooth in blocks.of_mean.smooths),
            *(raised_for_cycles(smooth, excess) for smooth in blocks.of_sigma.smooths),
        )
        if of_mean is not blocks.of_mean:
            smooths = of_mean.smooths + smooths[problem.mean_terms :]
        if all(new is old for new, old in zip(smooths, problem.smooths, strict=True)):
            return blocks, pilot
        problem = dataclasses.replace(problem, smooths=smooths)


def _mean_proposal(problem: Problem, columns: Columns, likelihood, fit: MeanFit) -> Proposal:  # type: ignore[no-untyped-def]
    return Proposal.of(columns, likelihood, problem.linear_prior, fit.log_scale, is_exact=True)


def _sample_sigma(
    blocks: Blocks, pilot: Pilot, settings: Sampling, seed: np.random.SeedSequence, backend: Backend
) -> tuple[Blocks, Pilot, _Block]:
    """Sigma's block. A cap that binds is raised, first on the tables' word and then on the draws'."""
    attempts: list[Attempt] = []
    while (problem := blocks.of_sigma).is_log_linear:
        columns, prior = blocks.sigma.columns, problem.linear_prior
        count, square, eta, spread = at_points(blocks.sigma, pilot.squares, pilot.sigma)

        def about(eta: np.ndarray, precision: np.ndarray) -> Proposal:
            quadratic = expansion(columns, count, square * precision, eta)
            return Proposal.of(columns, quadratic, prior, pilot.log_scale, is_exact=False)

        def expand(theta: np.ndarray, weights: np.ndarray) -> Proposal:
            chosen = np.argsort(weights)[-MOMENT_DRAWS:]
            weights = weights[chosen] / weights[chosen].sum()
            moments = [(a @ weights, np.exp(-2 * a) @ weights) for _, a in columns.products(theta[:, chosen])]
            return about(*map(np.concatenate, zip(*moments, strict=True)))

        proposal = about(eta, np.exp(2 * (spread - eta)))
        if (grown := problem.grown(proposal.level_probabilities)) is problem:
            ratio = square * np.exp(-2 * (columns @ proposal.centre))
            likelihood = SquaresBlock.of(
                columns.linear, columns.index, columns.values, count, ratio, proposal.centre
            )
            monitor = functools.partial(joint.monitor, problem)
            try:
                sampled = sample_block(
                    proposal, likelihood, monitor, settings, seed, backend, expand=expand, attempts=attempts
                )
            except MixesPoorly:
                break
            if (grown := problem.grown(joint.level_shares(problem, sampled.draws))) is problem:
                return blocks, pilot, _Block(problem, sampled)
            attempts = sampled.convergence.dropped("a cap was raised")
        blocks = Blocks(dataclasses.replace(blocks.problem, smooths=blocks.of_mean.smooths + grown.smooths))
        pilot = fit_pilot(blocks, pilot)

    squares = pilot.squares
    rows = problem.rows._replace(
        y=np.sqrt(squares.square)[None],
        weight=np.full((1, len(squares.count)), squares.power),
        count=squares.power * squares.count,
    )
    return (
        blocks,
        pilot,
        _Block(*joint.sample(dataclasses.replace(problem, rows=rows), settings, backend, attempts)),
    )


def _sigma_at_rows(blocks: Blocks, pilot: Pilot, sigma: _Block) -> SigmaFit:
    """The posterior mean and variance of log sigma at each row, and the row's pull on it."""
    problem = sigma.problem
    design = blocks.sigma if problem is blocks.of_pilot else type(blocks.sigma).of(problem)
    linear, smooth, level = jax.tree.map(
        lambda a: a.reshape(a.shape[0] * a.shape[1], -1), sigma.sampled.draws.coefficients
    )
    spaces: tuple[Space, ...] = design.columns.spaces
    some = np.linspace(0, len(linear) - 1, min(len(linear), 5 * MOMENT_DRAWS)).astype(int)
    theta = np.vstack(
        [linear[some].T, *(space.lift(level[some, i], smooth[i][some]) for i, space in enumerate(spaces))]
    )
    few, eta = theta[:, :: -(-len(some) // MOMENT_DRAWS)], design.columns @ theta.mean(1)
    if problem.is_log_linear:
        spread = design.columns.variances((few - theta.mean(1, keepdims=True)) / np.sqrt(few.shape[1]))
    else:
        link = problem.model.link
        spread = np.concatenate(
            [np.log(link.variance(part)).var(1) / 4 for _, part in design.columns.products(few)]
        )
        eta = np.log(link.variance(eta)) / 2
    fitted = SigmaFit(design.by_row(eta), design.by_row(np.minimum(spread, MAX_SPREAD)), pilot.sigma.pull)
    return dataclasses.replace(fitted, pull=pilot.squares.pull(fitted.variance, fitted.spread))


def _sample_mean(
    blocks: Blocks,
    fit: MeanFit,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    first: int,
) -> _Block:
    problem, quadratic = blocks.of_mean, sandwich(blocks.mean, fit)
    proposal = _mean_proposal(problem, blocks.mean, quadratic, fit)
    is_exact = not problem.smooths and problem.linear_prior.box is None
    likelihood = None if is_exact else GaussianBlock.of(*quadratic, proposal.centre)
    monitor = functools.partial(joint.monitor, problem)
    return _Block(
        problem,
        sample_block(proposal, likelihood, monitor, settings, seed, backend, first=first, attempts=[]),
    )


def _leverage(blocks: Blocks, fit: MeanFit) -> np.ndarray:
    """Each row's leverage, with a given normal prior counted in."""
    columns, prior = blocks.mean, blocks.of_mean.linear_prior
    if np.abs(prior.root).max(initial=0.0) < 1e-6:
        return fit.leverage
    root = ridge.solve(
        columns, ridge.in_parameters(columns, fit.quadratic.with_prior(prior)), fit.log_scale
    ).root
    return fit.precision * columns.variances(ridge.to_theta(columns, root))
