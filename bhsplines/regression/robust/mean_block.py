"""The mean's block: a Gaussian likelihood with the spread that the residuals show (Mueller, 2013)."""

import functools

import numpy as np

from bhsplines.likelihoods.blocks import GaussianBlock
from bhsplines.regression import joint
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import MeanFit
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Quadratic
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.schedule import sample_block
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling


def sample_mean(
    blocks: Blocks,
    fit: MeanFit,
    spread: np.ndarray,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    first: int,
) -> Sampled:
    """At least `first` draws in each chain. `spread` is as in `sandwich`."""
    problem, quadratic = blocks.of_mean, sandwich(blocks, fit, spread)
    proposal = Proposal.of(blocks.mean, quadratic, problem.linear_prior, fit.log_scale)
    likelihood = None if proposal.is_posterior else GaussianBlock.of(*quadratic, proposal.centre)
    monitor = functools.partial(joint.monitor, problem)
    return sample_block(proposal, likelihood, monitor, settings, seed, backend, first=first, attempts=[])


def sandwich(blocks: Blocks, fit: MeanFit, spread: np.ndarray) -> Quadratic:
    """The weighted least-squares likelihood, with HC3's covariance in every direction that the data decide.

    Those are the linear columns, and the directions of the terms in which the data outweigh the prior.
    `spread` is the posterior variance of log sigma at each row.
    """
    columns, ties, (gram, score) = blocks.mean, blocks.problem.ties, fit.quadratic
    if not (directions := _decided(fit)).size:
        return fit.quadratic
    per_square = fit.precision * (1 + fit.leverage) / np.where(fit.spare > 0, fit.spare, np.inf)

    def covariance(squares: np.ndarray) -> np.ndarray:
        # A row of leverage h shows 1 - h^2 of its own variance, and sigma stands in for the rest. The last
        # factor is E[sigma^2] E[1 / sigma^2] to first order, as in a t law. Its higher orders would rest on
        # the far tails of sigma's posterior, which a few large squares do not decide.
        variance = fit.precision * (per_square * squares + fit.leverage**2) * (1 + 4 * spread)
        return directions.T @ columns.of_parameters.gram(variance) @ directions

    shown = covariance(fit.residual**2)
    if ties.has_heap:  # rows without events show too little, so take the larger estimate in each direction
        values, vectors = np.linalg.eigh(covariance(ties.squares(fit.residual, fit.variance)) - shown)
        shown += (vectors * np.maximum(values, 0)) @ vectors.T
    directions = columns.top @ directions
    root, functionals = ridge.inverse_root(shown), gram @ directions
    change = functionals @ (root @ root.T - np.eye(len(root)))
    return Quadratic(gram + change @ functionals.T, score + change @ (score @ directions))


def leverage(blocks: Blocks, fit: MeanFit) -> np.ndarray:
    """Each row's leverage, with a given normal prior counted in."""
    columns, prior = blocks.mean, blocks.of_mean.linear_prior
    if not prior.target.any():  # the default prior, which is flat about least squares
        return fit.leverage
    root = ridge.solve(columns, fit.ridge.likelihood.with_prior(prior), fit.log_scale).root
    return fit.precision * columns.of_parameters.variances(root)


def _decided(fit: MeanFit) -> np.ndarray:
    """Directions (parameter, direction) that are orthonormal under the likelihood's Gram matrix."""
    if not (spaces := fit.columns.spaces):
        return fit.ridge.root
    p, gram = fit.columns.linear_size, fit.ridge.likelihood.gram
    root = ridge.inverse_root(gram[:p, :p])
    cross, sd = root.T @ gram[:p, p:], np.repeat(np.exp(fit.log_scale), [s.top.shape[1] for s in spaces])
    values, vectors = np.linalg.eigh((gram[p:, p:] - cross.T @ cross) * np.outer(sd, sd))
    is_decided = values > max(1.0, 1e-10 * values.max(initial=0.0))
    smooth = sd[:, None] * vectors[:, is_decided] / np.sqrt(values[is_decided])
    return np.block([[root, -root @ (cross @ smooth)], [np.zeros((len(sd), p)), smooth]])
