"""A joint posterior as one block: the mean, log sigma and the law's parameter are proposed together."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import BlockDiagonal, DesignMatrix
from bhsplines.likelihoods.blocks import BlockLikelihood, JointBlock
from bhsplines.priors import Exp
from bhsplines.regression import joint
from bhsplines.regression.pilot.designs import Blocks, columns_of
from bhsplines.regression.pilot.rounds import MAX_SPREAD, MAX_STEPS, OBSERVED, Pilot
from bhsplines.regression.problem import Problem
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.columns import Columns, Layout, Quadratic
from bhsplines.samplers.blocks.given_sigma import GivenSigma
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.ridge import generalised_root, learn_scales
from bhsplines.samplers.blocks.schedule import Poor, sample_block
from bhsplines.samplers.blocks.tails import Anchors, LogSigma
from bhsplines.samplers.convergence import Attempt
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling

# Gauss and Hermite's three nodes, and the weights that give a function's average, slope and curvature.
NODES = np.sqrt(3) * np.array([-1.0, 0.0, 1.0])
WEIGHTS = np.array([[1, 4, 1], [-(3**0.5), 0, 3**0.5], [2, -4, 2]]) / 6
LEAST_SD = 1e-3  # over which differences are taken, in units of sigma or of a logarithm
MOST_CORRELATED = 0.9  # the observed curvature between the parts need not leave a positive matrix
# The whitened sampler's moves reach about these rates at the same cost; less with several smooth covariates.
POOR_FOR_ONE, POOR_FOR_SEVERAL = Poor(0.15, 0.15), Poor(0.04, 0.02)
SETTLED = 0.5  # posterior sds; the expansion about a step this short lands far closer


class Marginals(NamedTuple):
    """Posterior means and variances: of the mean and log sigma at each row, and of the law's parameter."""

    means: list[np.ndarray]
    variances: list[np.ndarray]
    log_scale: np.ndarray

    @classmethod
    def of(cls, problem: Problem, pilot: Pilot) -> "Marginals":
        mean, sigma, prior = pilot.mean, pilot.sigma, problem.model.law.prior
        of_law = np.array([prior[0][0] if prior else 0.0])
        return cls(
            [mean.y - mean.residual, sigma.eta - np.log(problem.model.law.at(of_law).sd()), of_law],
            [mean.variance, sigma.spread, np.zeros(1)],
            np.append(mean.log_scale, pilot.log_scale),
        )


def sample(
    blocks: Blocks, pilot: Pilot, settings: Sampling, backend: Backend, attempts: list[Attempt]
) -> tuple[Problem, Sampled]:
    """Raises `MixesPoorly` if moves with gradients would converge sooner. A cap that binds is raised."""
    problem, marginals = blocks.problem, Marginals.of(blocks.problem, pilot)
    while True:
        block = OneBlock.of(problem)
        marginals = block.settled(marginals)
        proposal = block.proposal(marginals)
        if (grown := problem.grown(proposal.level_probabilities)) is problem:
            likelihood, monitor = block.likelihood(proposal.centre), functools.partial(joint.monitor, problem)
            seed = np.random.SeedSequence(settings.seed)
            sampled = sample_block(
                proposal,
                likelihood,
                monitor,
                settings,
                seed,
                backend,
                attempts=attempts,
                poor=POOR_FOR_SEVERAL
                if sum(len(smooth.caps) for smooth in problem.smooths) > 1
                else POOR_FOR_ONE,
                remedy=block.with_mean_given_sigma,
            )
            if (grown := problem.grown(joint.level_shares(problem, sampled.draws))) is problem:
                return problem, sampled
            attempts[:] = sampled.convergence.dropped("a cap was raised")
        problem = grown


@dataclass(frozen=True, eq=False)
class OneBlock:
    problem: Problem
    layout: Layout
    sides: tuple[Columns, Columns]  # the mean's and sigma's, at the rows
    places: tuple[np.ndarray, ...]  # in theta, of each side and of the law's parameter

    @classmethod
    def of(cls, problem: Problem) -> "OneBlock":
        rows, terms, k = problem.rows, problem.model.terms, problem.mean_terms
        mean = columns_of(terms[:k], problem.mean_matrix, rows.features[:k], rows.by[:k])
        sigma = columns_of(terms[k:], DesignMatrix.of(rows.sigma_linear.T), rows.features[k:], rows.by[k:])
        layout = Layout(len(problem.linear_prior.target), mean.spaces + sigma.spaces)
        return cls(problem, layout, (mean, sigma), places_of(layout, mean, sigma, [mean.size, sigma.size]))

    def settled(self, marginals: Marginals) -> Marginals:
        """Newton steps on the likelihood averaged over the posterior, as in variational inference."""
        layout, matrices = self.layout, [side.of_parameters for side in self.sides]
        places = places_of(layout, *self.sides, [matrix.width for matrix in matrices])
        for _ in range(MAX_STEPS):
            quadratic = _expansion(self._derivatives(marginals), marginals, matrices, places)
            quadratic = quadratic.with_prior(self.problem.linear_prior)
            fit = learn_scales(layout, quadratic, marginals.log_scale)[0]
            *means, of_law = (fit.parameters[own] for own in places)
            *roots, root_of_law = (fit.root[own] for own in places)
            means = [*map(DesignMatrix.__matmul__, matrices, means), of_law if of_law.size else np.zeros(1)]
            variances = [*map(DesignMatrix.variances, matrices, roots), np.sum(root_of_law**2)[None]]
            steps = [new - old for new, old in zip(means, marginals.means, strict=True)]
            limits = 2 * np.exp(marginals.means[1]) / np.sqrt(self.problem.rows.weight[0]), 1.0, 0.7
            marginals = Marginals(
                [
                    old + step.clip(-most, most)
                    for old, step, most in zip(marginals.means, steps, limits, strict=True)
                ],
                [variances[0], *(np.minimum(variance, MAX_SPREAD) for variance in variances[1:])],
                fit.log_scale,
            )
            if all(
                np.all(step**2 <= SETTLED**2 * v + 1e-12) for step, v in zip(steps, variances, strict=True)
            ):
                break
        return marginals

    def proposal(self, marginals: Marginals) -> Proposal:
        derivatives, problem, sigma = self._derivatives(marginals), self.problem, self.sides[1]
        quadratic = _expansion(derivatives, marginals, [side.matrix for side in self.sides], self.places)
        terms = range(problem.mean_terms, len(self.layout.spaces))
        chosen = np.eye(sigma.linear_size, self.layout.linear_size, self.sides[0].linear_size)
        unused = (np.zeros((0, space.common.size)) for space in self.sides[0].spaces)
        right = BlockDiagonal((chosen, *unused, *sigma.matrix.right.blocks[1:]))
        matrix = DesignMatrix(sigma.matrix.dense, sigma.matrix.entries, right)
        at_rows = (
            marginals.means[1],
            marginals.variances[1],
            derivatives.observed,
            derivatives.curvature[1, 1],
        )
        proposal = Proposal.of(
            self.layout,
            quadratic,
            problem.linear_prior,
            marginals.log_scale,
            LogSigma(terms, matrix, *at_rows),
        )

        if proposal.anchors and (of_law := self.places[2]).size:
            # As df grows the law stops changing, which leaves its logarithm a long upper tail too.
            variance = proposal.linear_root[-1, -1] ** 2
            curvature = max(1 / variance - problem.model.law.prior[0][1] ** -2, 0.0)
            anchor: tuple = (
                np.eye(1, self.layout.size, of_law[0]),
                marginals.means[2],
                [variance],
                [curvature],
                [curvature],
            )
            anchors = Anchors(
                *(np.append(old, new, 0) for old, new in zip(proposal.anchors, anchor, strict=True))
            )
            proposal = dataclasses.replace(proposal, anchors=anchors)
        return proposal

    def with_mean_given_sigma(self, proposal: Proposal, *_: object) -> Proposal:
        """The block's remedy, which needs no draws."""
        problem, matrices = self.problem, tuple(side.matrix for side in self.sides)
        y, weight, size = problem.rows.y[0], problem.rows.weight[0], self.sides[0].linear_size
        given = GivenSigma(matrices, self.places, size, y, weight, problem.model.law, problem.linear_prior)
        return dataclasses.replace(proposal, given_sigma=given) if given.is_affordable else proposal

    def likelihood(self, centre: np.ndarray) -> BlockLikelihood:
        rows, model = self.problem.rows, self.problem.model
        assert isinstance(model.link, Exp)
        matrices = [side.matrix for side in self.sides]
        return JointBlock.of(
            matrices, self.places, rows.y[0], rows.weight[0], model.link.blur, model.errors, centre
        )

    def _derivatives(self, marginals: Marginals) -> "_Derivatives":
        rows, model, (mean, eta, of_law) = self.problem.rows, self.problem.model, marginals.means
        unit = np.exp(eta) / np.sqrt(rows.weight[0])
        sds = [
            np.maximum(np.sqrt(v), LEAST_SD * u)
            for v, u in zip(marginals.variances, (unit, 1, 1), strict=True)
        ]
        square = rows.weight[0] * (rows.y[0] - mean - NODES[:, None] * sds[0]) ** 2
        nodes, weights = (NODES, WEIGHTS) if model.law.prior else (np.zeros(1), np.eye(3, 1))
        at = (
            square[:, None, None],
            (eta + NODES[:, None] * sds[1])[:, None],
            (of_law + nodes * sds[2])[:, None],
        )
        values = model.point_logpdf(*at, 1.0)

        def derivative(*axes: int) -> np.ndarray:
            rule = functools.reduce(
                np.kron, [w[axes.count(i)] for i, w in enumerate((WEIGHTS, WEIGHTS, weights))]
            )
            return functools.reduce(np.divide, [sds[i] for i in axes], rule @ values.reshape(len(rule), -1))

        curvature = {(i, j): -derivative(i, j) for i in range(3) for j in range(i, 3)}
        observed = np.maximum(curvature[1, 1], 0)
        for i, size in enumerate((unit**-2, 1.0)):  # as in `assumed_curvature`, and never negative
            own = curvature[i, i] / size
            mixed = np.maximum(OBSERVED * own + (1 - OBSERVED) * own.mean(), 0.05 * abs(own.mean()))
            curvature[i, i] = size * mixed * (max(own.mean() / mixed.mean(), 0.5))
        return _Derivatives([derivative(i) for i in range(3)], curvature, observed)


class _Derivatives(NamedTuple):
    """Of each row's log-likelihood in its mean, its log sigma and the law's parameter, on average."""

    slopes: list[np.ndarray]
    curvature: dict[tuple[int, int], np.ndarray]
    observed: np.ndarray  # the curvature in log sigma, before it was mixed with its average


def places_of(layout: Layout, mean: Layout, sigma: Layout, sizes: list[int]) -> tuple[np.ndarray, ...]:
    """Where the two sides' vectors of these `sizes`, and the law's parameter, stand in the block's."""
    p, q, start = mean.linear_size, sigma.linear_size, layout.linear_size
    middle = start + sizes[0] - p
    return np.r_[:p, start:middle], np.r_[p : p + q, middle : middle + sizes[1] - q], np.r_[p + q : start]


def _expansion(
    derivatives: _Derivatives,
    marginals: Marginals,
    matrices: list[DesignMatrix],
    places: tuple[np.ndarray, ...],
) -> Quadratic:
    """The log-likelihood's quadratic about the `marginals`, in the columns of the two sides' `matrices`."""
    (slopes, curvature, _), n = derivatives, len(marginals.means[0])
    matrices = [*matrices, DesignMatrix.of(np.ones((n, len(places[2]))))]
    gram, (score, centre) = np.zeros((size := sum(map(len, places)), size)), np.zeros((2, size))
    roots = []
    for i, (matrix, own) in enumerate(zip(matrices, places, strict=True)):
        gram[np.ix_(own, own)] = square = matrix.gram(curvature[i, i])
        roots.append(generalised_root(square))
        score[own] = matrix.sums(slopes[i])
        centre[own] = roots[i] @ (matrix.sums(curvature[i, i] * marginals.means[i]) @ roots[i])
    # Under a symmetric law, the mean and the law's parameter are orthogonal.
    room = MOST_CORRELATED**2
    for i, j in ((2, 1), (0, 1)):
        left, values, right = np.linalg.svd(
            roots[i].T @ matrices[i].cross(curvature[min(i, j), max(i, j)], matrices[j]) @ roots[j], False
        )
        values = np.minimum(values, np.sqrt(room * (0.8 if i else 1)))
        room -= values.max(initial=0.0) ** 2
        one, two = (gram[np.ix_(places[k], places[k])] @ (roots[k] @ a) for k, a in ((i, left), (j, right.T)))
        gram[np.ix_(places[i], places[j])] = cross = (one * values) @ two.T
        gram[np.ix_(places[j], places[i])] = cross.T
    return Quadratic(gram, score + gram @ centre)
