"""The errors' skew and tails as functions of covariates, learnt from the standardised residuals.

Each is a block with the terms of `shape=`, under the priors of sigma's. Fisher's scoring finds the mode of
Johnson's likelihood, whose quadratic expansion there is then sampled as the mean's block is.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from bhsplines.inputs import Arrays
from bhsplines.likelihoods.blocks import GaussianBlock
from bhsplines.likelihoods.laws import NormalLaw
from bhsplines.likelihoods.shaped_law import SKEW_LIMITS, TAILS_LIMITS, ShapedLaw
from bhsplines.priors import LinearPrior
from bhsplines.priors.laws import normal_nodes
from bhsplines.regression import joint
from bhsplines.regression.draws import ShapeDraws
from bhsplines.regression.options import Options
from bhsplines.regression.pilot.designs import SigmaDesign
from bhsplines.regression.problem import Problem
from bhsplines.regression.robust.law import learn_law
from bhsplines.results.curve import Predictor
from bhsplines.runtime.backend import Backend
from bhsplines.samplers.blocks.columns import Quadratic
from bhsplines.samplers.blocks.proposal import Proposal
from bhsplines.samplers.blocks.ridge import learn_scales
from bhsplines.samplers.blocks.schedule import sample_block
from bhsplines.samplers.convergence import Convergence
from bhsplines.samplers.schedule import Sampled
from bhsplines.samplers.settings import Sampling

NAMES = ("skew", "tails")
LIMITS = np.array([SKEW_LIMITS, TAILS_LIMITS])
MAX_ROUNDS = 30  # a guard against cycling
SETTLED = 0.05  # twice the gain of a round, at which each predictor moves by under a quarter of an sd
NUDGE = 1e-5  # of a predictor, for its score by a forward difference
TABLE_SIDE = 97  # of the table of Fisher's information: steps of an eighth in the skew
SPELLING = joint.Spelling("coefficient[{}]", "intercept", "{}")


class Shaped(NamedTuple):
    draws: ShapeDraws
    optimism: np.ndarray  # each row's gain in log-density from being among the rows
    convergence: dict[str, Convergence]


def learn_shape(
    problem: Problem,
    arrays: Arrays,
    z: np.ndarray,
    weight: np.ndarray,
    settings: Sampling,
    seed: np.random.SeedSequence,
    backend: Backend,
    others: list[Sampled],
) -> Shaped:
    """For residuals that each count for `weight` rows. The `others` end with as many draws as these."""
    assert arrays.shape is not None
    own = _as_sigma(problem, arrays)
    design, power = SigmaDesign.of(own), _power(problem, z, weight)
    blocks = [_Block(design, own.linear_prior, power * weight) for _ in NAMES]
    eta = np.zeros((len(NAMES), len(z)))
    for _ in range(MAX_ROUNDS):
        if sum(block.improve(z, eta, i) for i, block in enumerate(blocks)) < SETTLED:
            break
    sampled: list[Sampled] = []
    for block, own_seed in zip(blocks, seed.spawn(len(NAMES)), strict=True):
        first = max(one.count for one in (*others, *sampled))
        sampled.append(block.sample(own, settings, own_seed, backend, first))
    for one in (*others, sampled[0]):
        one.keep_up_with(sampled[-1])
    skew, tails = (_predictor(own, one, name) for one, name in zip(sampled, NAMES, strict=True))
    draws = ShapeDraws(skew, tails, NormalLaw())
    base, optimism = learn_law(draws.at(arrays.shape).to_base(z), weight)
    return Shaped(
        dataclasses.replace(draws, base=base),
        optimism + sum(block.optimism() for block in blocks),
        {name: _prefixed(one.convergence, name) for one, name in zip(sampled, NAMES, strict=True)},
    )


class _Block:
    """One predictor's fit, with every term at its finest level."""

    def __init__(self, design: SigmaDesign, prior: LinearPrior, weight: np.ndarray) -> None:
        self.design, self.columns, self.prior, self.weight = design, design.columns, prior, weight
        self.log_scale, self.parameters = self.columns.typical_scales, np.zeros(self.columns.top.width)

    def improve(self, z: np.ndarray, eta: np.ndarray, i: int) -> float:
        """Move the scales, and `eta[i]` by one step of Fisher's scoring. Returns twice the gain."""
        design, columns, unit = self.design, self.columns, np.eye(len(NAMES))[:, i, None]
        here = _logpdf(z, eta)
        self.scores = self.weight * (_logpdf(z, eta + NUDGE * unit) - here) / NUDGE
        precision = self.weight * _information(eta, i)
        self.quadratic = Quadratic(
            columns.matrix.gram(design.total(precision)),
            columns.matrix.sums(design.total(self.scores + precision * eta[i])),
        )
        likelihood = columns.in_parameters(self.quadratic.with_prior(self.prior))
        self.ridge = learn_scales(columns, likelihood, self.log_scale)[0]
        self.log_scale, step = self.ridge.log_scale, self.ridge.parameters - self.parameters
        change, before = design.by_row(columns.of_parameters @ step), self._penalty(self.parameters)
        for size in 0.5 ** np.arange(10):
            gain = 2 * self.weight @ (_logpdf(z, eta + size * change * unit) - here)
            if (gain := gain + before - self._penalty(self.parameters + size * step)) > 0:
                self.parameters += size * step
                eta[i] += size * change
                return float(gain)
        return 0.0

    def _penalty(self, parameters: np.ndarray) -> float:
        linear = self.prior.root @ parameters[: self.columns.linear_size]
        return linear @ linear + np.exp(-2 * self.log_scale) @ self.columns.owners @ parameters**2

    def optimism(self) -> np.ndarray:
        variance = self.design.by_row(self.columns.of_parameters.variances(self.ridge.root))
        return np.log1p(self.scores**2 * variance)

    def sample(
        self, problem: Problem, settings: Sampling, seed: np.random.SeedSequence, backend: Backend, first: int
    ) -> Sampled:
        proposal = Proposal.of(self.columns, self.quadratic, self.prior, self.log_scale)
        likelihood = None if proposal.is_posterior else GaussianBlock.of(*self.quadratic, proposal.centre)
        monitor = functools.partial(joint.monitor, problem, spelling=SPELLING)
        return sample_block(proposal, likelihood, monitor, settings, seed, backend, first=first, attempts=[])


def _as_sigma(problem: Problem, arrays: Arrays) -> Problem:
    """The shape's terms as those of a block of sigma, with a standard normal prior on each linear one."""
    design = dataclasses.replace(problem.design, sigma=problem.design.sides["shape"])
    own = Problem.build(design, arrays._replace(sigma=arrays.shape), Options()).sigma_alone()
    size = len(own.linear_prior.target)
    return dataclasses.replace(own, linear_prior=LinearPrior(np.eye(size), np.zeros(size)))


def _power(problem: Problem, z: np.ndarray, weight: np.ndarray) -> float:
    """The share of their information on the skew that dependent rows keep."""
    if problem.dependence is None:
        return 1.0
    eta = np.zeros((len(NAMES), len(z)))
    scores = weight * (_logpdf(z, eta + np.array([[NUDGE], [0]])) - _logpdf(z, eta))
    scores = (scores - scores.mean()) / scores.std()
    return min(
        1.0,
        1 / problem.dependence.scores(np.full((len(z), 1), len(z) ** -0.5), lambda _: scores).variances()[0],
    )


def _logpdf(z: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return ShapedLaw.of(NormalLaw(), *eta).logpdf(z)


def _information(eta: np.ndarray, i: int) -> np.ndarray:
    """Fisher's information in one row about predictor i."""
    from scipy.ndimage import map_coordinates

    cells = (eta - LIMITS[:, :1]) / np.diff(LIMITS) * (TABLE_SIDE - 1)
    return np.exp(map_coordinates(_log_information()[i], cells, order=1, mode="nearest"))


@functools.cache
def _log_information() -> np.ndarray:
    """(predictor, skew, tails), by quadrature."""
    nodes, mass = normal_nodes(15)
    eta = np.array(
        np.meshgrid(*np.linspace(LIMITS[:, 0], LIMITS[:, 1] - NUDGE, TABLE_SIDE).T, indexing="ij")
    )[..., None]
    z = ShapedLaw.of(NormalLaw(), *eta).from_base(nodes)
    scores = [
        (_logpdf(z, eta + NUDGE * unit[:, None, None, None]) - _logpdf(z, eta)) / NUDGE for unit in np.eye(2)
    ]
    return np.log(np.square(scores) @ mass)


def _predictor(problem: Problem, sampled: Sampled, name: str) -> Predictor:
    eta = problem.in_data_units(sampled.draws).eta
    return Predictor(
        eta.linear, tuple(dataclasses.replace(c, label=f"{name}: {c.label}") for c in eta.curves)
    )


def _prefixed(convergence: Convergence, name: str) -> Convergence:
    return dataclasses.replace(convergence, names=tuple(f"{name}: {own}" for own in convergence.names))
