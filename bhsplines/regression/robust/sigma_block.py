"""Sigma's block: the tempered likelihood of the pilot's squared residuals."""

import dataclasses
import functools

import jax
import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.likelihoods.blocks import SquaresBlock
from bhsplines.priors import Link
from bhsplines.regression import joint
from bhsplines.regression.dependent.covariance import Dependence
from bhsplines.regression.dependent.sigma import cluster_pull
from bhsplines.regression.pilot.designs import Blocks, SigmaDesign
from bhsplines.regression.pilot.rounds import (
    MeanFit,
    Pilot,
    SigmaFit,
    assumed_curvature,
    at_points,
    expansion,
)
from bhsplines.regression.problem import Problem
from bhsplines.runtime.arrays import Array, namespace
from bhsplines.runtime.backend import Backend
from bhsplines.runtime.stacks import totals
from bhsplines.samplers.blocks import schedule
from bhsplines.samplers.blocks.proposal import Pool, Proposal
from bhsplines.samplers.blocks.tails import FEW_ANCHORS, MANY_ANCHORS, LogSigma
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling
from bhsplines.samplers.whitened import Draw

# Draws from which the mean and the variance of log sigma at each row come. Their Monte Carlo errors, 2%
# of a posterior sd and 7% of a variance, move no weight that matters.
MEAN_DRAWS, VARIANCE_DRAWS = 2048, 384
LEADING = 0.95  # of the variance of log sigma, in sums over groups; the rest is in wiggles that cancel there


class SigmaBlock:
    """For a log link and normal parameters; `sample_with_moves` serves every prior."""

    def __init__(self, blocks: Blocks, pilot: Pilot) -> None:
        self.problem, self._columns, self._log_scale = blocks.of_sigma, blocks.sigma.columns, pilot.log_scale
        self._count, self._square, eta, spread = at_points(blocks.sigma, pilot.squares, pilot.sigma)
        self._spread = spread
        self.proposal = self._about(eta, np.exp(2 * (spread - eta)), FEW_ANCHORS)

    def sample(
        self, settings: Sampling, seed: np.random.SeedSequence, backend: Backend, attempts: list[Attempt]
    ) -> Sampled:
        """Raises `MixesPoorly` if moves with gradients would converge sooner."""
        likelihood = SquaresBlock.of(self._columns.matrix, self._count, self._square, self.proposal.centre)
        monitor = functools.partial(joint.monitor, self.problem)
        return schedule.sample_block(
            self.proposal,
            likelihood,
            monitor,
            settings,
            seed,
            backend,
            remedy=self._refitted,
            attempts=attempts,
            poor=schedule.Poor(schedule.POOR, schedule.POOR * (len(self._log_scale) < 2)),
        )

    def _about(self, eta: np.ndarray, precision: np.ndarray, anchors: int) -> Proposal:
        """The proposal for these posterior means of log sigma and of 1 / sigma^2 at the points."""
        matrix, ratio = self._columns.matrix, self._square * precision
        sigma = LogSigma(
            range(len(self._log_scale)),
            matrix,
            eta,
            self._spread,
            2 * ratio,
            assumed_curvature(self._count, ratio),
            anchors,
        )
        quadratic, prior = expansion(matrix, self._count, ratio, eta), self.problem.linear_prior
        return Proposal.of(self._columns, quadratic, prior, self._log_scale, sigma)

    def _refitted(self, proposal: Proposal, pool: Pool, weights: np.ndarray) -> Proposal:
        chosen = np.argsort(weights)[-VARIANCE_DRAWS:]
        chosen = chosen[weights[chosen] > 1e-6]  # the others may be wild enough to overflow
        theta = proposal.theta(Pool(*(a[chosen] for a in pool)))
        weights = weights[chosen] / weights[chosen].sum()
        moments = [
            (eta @ weights, np.exp(-2 * eta) @ weights) for _, eta in self._columns.matrix.products(theta.T)
        ]
        eta, precision = map(np.concatenate, zip(*moments, strict=True))
        return self._about(eta, precision, MANY_ANCHORS)


def sample_with_moves(
    problem: Problem, pilot: Pilot, settings: Sampling, backend: Backend, attempts: list[Attempt]
) -> tuple[Problem, Sampled]:
    """The block as a regression with no mean, for the joint sampler and its BlackJAX moves."""
    count, square, power, _ = pilot.squares
    rows = problem.rows._replace(
        y=np.sqrt(square)[None], weight=np.full((1, len(count)), power.item()), count=power * count
    )
    return joint.sample(dataclasses.replace(problem, rows=rows), settings, backend, attempts)


def sigma_at_rows(blocks: Blocks, pilot: Pilot, problem: Problem, draw: Draw) -> tuple[SigmaFit, np.ndarray]:
    """`sigma_from_draws`, for draws of `problem`: sigma's block with its final caps."""
    design = blocks.sigma if problem is blocks.of_pilot else SigmaDesign.of(problem)
    count = np.prod(draw.log_scale.shape[:2])
    some = np.linspace(0, count - 1, min(count, MEAN_DRAWS)).astype(int)
    linear, smooth, level = jax.tree.map(lambda a: a.reshape(count, -1)[some], draw.coefficients)
    theta = np.vstack(
        [linear.T, *(space.lift(level[:, i], smooth[i]) for i, space in enumerate(design.columns.spaces))]
    )
    return sigma_from_draws(
        design, pilot, theta, None if problem.is_log_linear else problem.model.link, blocks.problem.dependence
    )


def sigma_from_draws(
    design: SigmaDesign,
    pilot: Pilot,
    theta: Array,
    link: Link | None = None,
    dependence: Dependence | None = None,
) -> tuple[SigmaFit, Array]:
    """From `theta` (size, draw) and any link but the log; and the pull that would bias the mean.

    A row that raises sigma loses weight. Where the rows that share its mean lose as much, nothing changes.
    So of the variance C_ii of log sigma, only C_ii - sum_j H_ij C_ij counts, for the mean's hat matrix H.
    """
    xp, matrix, count = namespace(theta), design.columns.matrix, theta.shape[-1]
    centre, few = theta @ np.full(count, 1 / count), theta[..., :: -(-count // VARIANCE_DRAWS)]
    root, eta = (few - centre[..., None]) / np.sqrt(few.shape[-1]), matrix @ centre
    spread = of_eta = matrix.variances(root)
    if link is not None:
        spread = np.concatenate([np.log(link.variance(part)).var(1) / 4 for _, part in matrix.products(few)])
        eta = np.log(link.variance(eta)) / 2
    fitted = SigmaFit.of(design, pilot.squares, eta, spread)
    own = 1 - _shared(pilot.mean, design, root) / xp.maximum(design.by_row(of_eta), 1e-300)
    if dependence is None or not dependence.ways:
        return fitted, pilot.squares.pull(fitted.variance, fitted.spread * own.clip(0, 1))
    # A whole cluster is left out of its own weights.
    roots = design.by_row(matrix @ _leading(matrix, root) * np.sqrt(spread / of_eta)[:, None])
    pull = cluster_pull(pilot.squares, fitted.variance, roots, dependence.ways[0])
    return fitted._replace(pull=pull), pull * own.clip(0, 1)


def _shared(mean: MeanFit, design: SigmaDesign, root: Array) -> Array:
    """sum_j H_ij C_ij at each row, where the covariance of sigma's theta is root root'."""
    xp, of_rows, of_points = namespace(root), mean.design, design.columns.matrix
    sums = design.total_of_parts(
        (rows, part * mean.precision[..., rows, None]) for rows, part in of_rows.products(mean.ridge.root)
    )
    table = of_points @ (root @ (root.mT @ of_points.sums(sums)))
    shared = xp.concatenate(
        [xp.vecdot(part, design.by_row(table, rows)) for rows, part in of_rows.products(mean.ridge.root)],
        axis=-1,
    )
    if mean.within is None:
        return shared
    # The effects' part of H is taken as the largest factor's weighted averages.
    groups, leverages = mean.within.absorber.groups, mean.within.absorber.leverages
    codes, roots = groups.codes[groups.largest], design.by_row(of_points @ _leading(of_points, root))
    averages = totals(codes, roots * leverages[groups.largest][:, None], codes.max() + 1)
    return shared + np.einsum("ij,ij->i", roots, averages[codes])


def _leading(matrix: DesignMatrix, root: np.ndarray) -> np.ndarray:
    """A few columns that stand for `root`, by holding nearly all the variance at the points."""
    values, vectors = np.linalg.eigh(root.T @ matrix.gram(np.ones(len(matrix))) @ root)
    return root @ vectors[:, -1 - np.searchsorted(values[::-1].cumsum(), LEADING * values.sum()) :]
