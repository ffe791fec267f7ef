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
from bhsplines.samplers.linalg import positive_part, symmetric_eigh
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling


def sample_mean(
    blocks: Blocks,
    proposal: Proposal,
    quadratic: Quadratic,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    first: int,
) -> Sampled:
    """At least `first` draws in each chain."""
    likelihood = None if proposal.is_posterior else GaussianBlock.of(*quadratic, proposal.centre)
    monitor = functools.partial(joint.monitor, blocks.of_mean)
    return sample_block(proposal, likelihood, monitor, settings, seed, backend, first=first, attempts=[])


def sandwich(ties: Ties, fit: MeanFit, spread: Array) -> Quadratic:
    """The weighted least-squares likelihood, with HC3's covariance in every direction that the data decide.

    Those are the linear columns, and the directions of the terms in which the data outweigh the prior.
    `spread` is the posterior variance of log sigma at each row.
    """
    if not (directions := decided(fit)).size:
        return fit.quadratic
    shown = _of_rows(fit, directions, spread, fit.residual**2)
    return with_covariance(fit, directions, shown + hidden_by_ties(ties, fit, directions, spread, shown))


def hidden_by_ties(ties: Ties, fit: MeanFit, directions: Array, spread: Array, shown: Array = None) -> Array:
    """What the sandwich gains, in each direction, if the squares of `Ties` stand in for the residuals'.

    Where a rare event did not occur, the residuals are near zero and understate the variance.
    """
    if not ties.has_heap:
        return 0.0
    shown = _of_rows(fit, directions, spread, fit.residual**2) if shown is None else shown
    return positive_part(_of_rows(fit, directions, spread, ties.squares(fit.residual, fit.variance)) - shown)


def with_covariance(fit: MeanFit, directions: Array, covariance: Array) -> Quadratic:
    """The fit's likelihood, with this covariance of the estimate along its orthonormal `directions`."""
    xp, (gram, score) = namespace(directions), fit.quadratic
    root = ridge.inverse_root(covariance, 1.0 * xp.all(directions == 0, axis=-2))
    directions = fit.columns.top.T.after(directions.mT).mT
    functionals = gram @ directions
    change = functionals @ (root @ root.mT - np.eye(root.shape[-1]))
    return Quadratic(gram + change @ functionals.mT, score + matvec(change, vecmat(score, directions)))


def _of_rows(fit: MeanFit, directions: Array, spread: Array, squares: Array) -> Array:
    per_square = (
        fit.precision * (1 + fit.leverage) / namespace(spread).where(fit.spare > 0, fit.spare, np.inf)
    )
    # A row of leverage h shows 1 - h^2 of its own variance, and sigma stands in for the rest. The last
    # factor is E[sigma^2] E[1 / sigma^2] to first order, as in a t law. Its higher orders would rest on
    # the far tails of sigma's posterior, which a few large squares do not decide.
    variance = fit.precision * (per_square * squares + fit.leverage**2) * (1 + 4 * spread)
    return directions.mT @ fit.design.gram(variance) @ directions


def leverage(prior: LinearPrior, fit: MeanFit) -> Array:
    """Each row's leverage, with a given normal prior counted in."""
    if not possibly(prior.target) or fit.within:  # the default prior is flat about least squares
        return fit.leverage
    root = ridge.solve(fit.columns, fit.ridge.likelihood.with_prior(prior), fit.log_scale).root
    return fit.precision * fit.columns.of_parameters.variances(root)


def decided(fit: MeanFit, least: float = 1.0) -> Array:
    """Directions (parameter, direction) that are orthonormal under the likelihood's Gram matrix.

    A term's are those in which the data's precision is over `least` times the prior's.
    In a stack, zeros stand in for the directions that the data leave to the prior.
    """
    if not fit.columns.spaces:
        return fit.ridge.root
    xp, p, gram = namespace(fit.y), fit.columns.linear_size, fit.ridge.likelihood.gram
    root = ridge.inverse_root(gram[..., :p, :p])
    cross, sd = root.mT @ gram[..., :p, p:], (xp.exp(fit.log_scale) @ fit.columns.owners[:, p:])[..., None]
    values, vectors = symmetric_eigh((gram[..., p:, p:] - cross.mT @ cross) * sd * sd.mT)
    is_decided = values > xp.maximum(1e-10 * values.max(-1, keepdims=True, initial=0.0), least)
    smooth = sd * vectors / xp.sqrt(xp.where(is_decided, values, np.inf))[..., None, :]
    smooth = smooth if smooth.ndim > 2 else smooth[:, is_decided]
    return xp.block([[root, -root @ (cross @ smooth)], [0 * cross.mT, smooth]])
