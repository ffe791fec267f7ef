"""The mean's block: a Gaussian likelihood with the spread that the residuals show (Mueller, 2013)."""

import functools

import numpy as np

from bhsplines.likelihoods.blocks import GaussianBlock
from bhsplines.priors import LinearPrior
from bhsplines.regression import joint
from bhsplines.regression.pilot.designs import Blocks
from bhsplines.regression.pilot.rounds import MeanFit
from bhsplines.regression.ties import Ties
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.stacks import matvec, possibly, vecmat
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Quadratic
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.schedule import sample_block
from bhsplines.samplers.linalg import symmetric_eigh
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
    problem, quadratic = blocks.of_mean, sandwich(blocks.ties, fit, spread)
    proposal = Proposal.of(blocks.mean, quadratic, problem.linear_prior, fit.log_scale)
    likelihood = None if proposal.is_posterior else GaussianBlock.of(*quadratic, proposal.centre)
    monitor = functools.partial(joint.monitor, problem)
    return sample_block(proposal, likelihood, monitor, settings, seed, backend, first=first, attempts=[])


def sandwich(ties: Ties, fit: MeanFit, spread: Array) -> Quadratic:
    """The weighted least-squares likelihood, with HC3's covariance in every direction that the data decide.

    Those are the linear columns, and the directions of the terms in which the data outweigh the prior.
    `spread` is the posterior variance of log sigma at each row.
    """
    xp, columns, (gram, score), spare = namespace(spread), fit.columns, fit.quadratic, fit.spare
    if not (directions := _decided(fit)).size:
        return fit.quadratic
    per_square = fit.precision * (1 + fit.leverage) / xp.where(spare > 0, spare, np.inf)

    def covariance(squares: Array) -> Array:
        # A row of leverage h shows 1 - h^2 of its own variance, and sigma stands in for the rest. The last
        # factor is E[sigma^2] E[1 / sigma^2] to first order, as in a t law. Its higher orders would rest on
        # the far tails of sigma's posterior, which a few large squares do not decide.
        variance = fit.precision * (per_square * squares + fit.leverage**2) * (1 + 4 * spread)
        return directions.mT @ columns.of_parameters.gram(variance) @ directions

    shown = covariance(fit.residual**2)
    if ties.has_heap:  # rows without events show too little, so take the larger estimate in each direction
        values, vectors = symmetric_eigh(covariance(ties.squares(fit.residual, fit.variance)) - shown)
        shown += (vectors * xp.maximum(values, 0)[..., None, :]) @ vectors.mT
    root = ridge.inverse_root(shown, 1.0 * xp.all(directions == 0, axis=-2))
    directions = columns.top.T.after(directions.mT).mT
    functionals = gram @ directions
    change = functionals @ (root @ root.mT - np.eye(root.shape[-1]))
    return Quadratic(gram + change @ functionals.mT, score + matvec(change, vecmat(score, directions)))


def leverage(prior: LinearPrior, fit: MeanFit) -> Array:
    """Each row's leverage, with a given normal prior counted in."""
    if not possibly(prior.target):  # the default prior, which is flat about least squares
        return fit.leverage
    root = ridge.solve(fit.columns, fit.ridge.likelihood.with_prior(prior), fit.log_scale).root
    return fit.precision * fit.columns.of_parameters.variances(root)


def _decided(fit: MeanFit) -> Array:
    """Directions (parameter, direction) that are orthonormal under the likelihood's Gram matrix.

    In a stack, zeros stand in for the directions that the data leave to the prior.
    """
    if not fit.columns.spaces:
        return fit.ridge.root
    xp, p, gram = namespace(fit.y), fit.columns.linear_size, fit.ridge.likelihood.gram
    root = ridge.inverse_root(gram[..., :p, :p])
    cross, sd = root.mT @ gram[..., :p, p:], (xp.exp(fit.log_scale) @ fit.columns.owners[:, p:])[..., None]
    values, vectors = symmetric_eigh((gram[..., p:, p:] - cross.mT @ cross) * sd * sd.mT)
    is_decided = values > xp.maximum(1e-10 * values.max(-1, keepdims=True, initial=0.0), 1.0)
    smooth = sd * vectors / xp.sqrt(xp.where(is_decided, values, np.inf))[..., None, :]
    smooth = smooth if smooth.ndim > 2 else smooth[:, is_decided]
    return xp.block([[root, -root @ (cross @ smooth)], [0 * cross.mT, smooth]])
