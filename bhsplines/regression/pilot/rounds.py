"""The pilot: alternate between Gaussian fits of the mean and of sigma until both have settled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix
from bhsplines.regression.pilot.designs import Blocks, SigmaDesign
from bhsplines.regression.pilot.squares import Squares
from bhsplines.regression.pilot.wild import wild_residuals, wild_responses
from bhsplines.regression.problem import SET_ASIDE
from bhsplines.samplers.blocks.columns import Columns, Quadratic
from bhsplines.samplers.blocks.ridge import Ridge, learn_scales

MAX_ROUNDS = 30
MAX_STEPS = 25  # of sigma's fit within a round
# A round may change log sigma by this share of its posterior sd, plus a change too small to move a weight.
SETTLED, NEGLIGIBLE = 0.15, 0.03
WILD_ROUNDS = 3  # in which wild rows keep a bounded say, so that sigma can rise to rows that only seem so
OBSERVED = 0.75  # the share of the observed curvature in an expansion, beside the expected
MAX_SPREAD = 0.5  # a variance of log sigma beyond which its normal approximation means little


@dataclass(frozen=True, eq=False)
class MeanFit:
    """The mean under given weights. The last four arrays are by row."""

    columns: Columns
    y: np.ndarray
    ridge: Ridge
    log_scale: np.ndarray  # in the units that the weights should have had
    precision: np.ndarray
    residual: np.ndarray
    leverage: np.ndarray
    variance: np.ndarray  # of the fitted value

    @classmethod
    def of(cls, columns: Columns, y: np.ndarray, precision: np.ndarray, log_scale: np.ndarray) -> "MeanFit":
        matrix, noise = columns.of_parameters, (precision @ y**2, max(len(y) - columns.linear_size, 1))
        likelihood = Quadratic(matrix.gram(precision), matrix.sums(precision * y))
        fit, log_size = learn_scales(columns, likelihood, log_scale, noise)
        variance, residual = matrix.variances(fit.root), y - matrix @ fit.parameters
        leverage = np.minimum(precision * variance, 1.0)
        return cls(columns, y, fit, fit.log_scale + log_size, precision, residual, leverage, variance)

    @cached_property
    def quadratic(self) -> Quadratic:
        """The log-likelihood in theta."""
        if not self.columns.spaces:
            return self.ridge.likelihood
        matrix = self.columns.matrix
        return Quadratic(matrix.gram(self.precision), matrix.sums(self.precision * self.y))

    @cached_property
    def spare(self) -> np.ndarray:
        """1 - leverage, or zero where the mean passes through a row whatever its response."""
        return np.where(self.leverage < 1 - 1e-7, 1 - self.leverage, 0.0)


@dataclass(frozen=True, eq=False)
class SigmaFit:
    """A normal law of log sigma at each row."""

    eta: np.ndarray
    spread: np.ndarray  # its variance
    pull: np.ndarray  # the row's own on it

    @classmethod
    def of(cls, design: SigmaDesign, squares: Squares, eta: np.ndarray, spread: np.ndarray) -> "SigmaFit":
        """From the mean and the variance at sigma's points."""
        eta, spread = design.by_row(eta), design.by_row(np.minimum(spread, MAX_SPREAD))
        return cls(eta, spread, squares.pull(np.exp(2 * (eta - spread)), spread))

    @cached_property
    def variance(self) -> np.ndarray:
        """The sigma^2 that the row's likelihood meets on average, 1 / E[1 / sigma^2]."""
        return np.exp(2 * (self.eta - self.spread))

    def expected(self, pull: np.ndarray | float) -> np.ndarray:
        """E[sigma^2], with this pull taken out of log sigma."""
        return np.exp(2 * (self.eta - pull + self.spread))

    def precision(
        self, weight: np.ndarray, is_wild: np.ndarray, pull: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Each row's weight in the mean."""
        return np.where(is_wild, SET_ASIDE, 1.0) * weight / self.expected(pull)


@dataclass(frozen=True, eq=False)
class Pilot:
    mean: MeanFit
    sigma: SigmaFit
    squares: Squares
    is_wild: np.ndarray
    log_scale: np.ndarray  # of sigma's terms
    is_settled: bool


def fit_pilot(blocks: Blocks, start: Pilot | None = None) -> Pilot:
    """From least squares, or from the pilot of the same rows under other caps."""
    problem = blocks.problem
    rows, ties, blur, known = problem.rows, problem.ties, problem.noise.floor, problem.set_aside
    y, weight = rows.y[0], rows.weight[0]
    if start is None:
        sigma = SigmaFit(*np.zeros((3, len(y))))
        is_wild = (
            problem.starts.is_misleading | wild_responses(ties) if known is None else known
        ) & problem.finds_wild_rows
        mean_scale, log_scale = blocks.mean.typical_scales, blocks.sigma.columns.typical_scales
    else:
        sigma, is_wild, mean_scale, log_scale = (
            start.sigma,
            start.is_wild,
            start.mean.log_scale,
            start.log_scale,
        )
    trial = WILD_ROUNDS if start is None and known is None else 0
    for done in range(MAX_ROUNDS):
        mean = MeanFit.of(blocks.mean, y, sigma.precision(weight, is_wild), mean_scale)
        count, factor, held_out = mean.spare, weight * (mean.spare > 0), sigma.expected(sigma.pull)
        if is_wild.any():  # what the residual of a row that was set aside would have been with it
            left = 1 / (1 + is_wild * weight * mean.variance / held_out)
            count, factor = count * left, factor * left**2
        was_wild, raw = is_wild, factor * mean.residual**2 + count * blur**2
        if problem.finds_wild_rows:
            is_wild = wild_residuals(raw / (np.maximum(count, 1e-300) * held_out), count, ties)
        if done >= trial and is_wild.any():
            count, factor, raw = (values * ~is_wild for values in (count, factor, raw))
        steadier = (
            factor * ties.squares(mean.residual, mean.variance) + count * blur**2 if ties.has_heap else None
        )
        given = count, np.copysign(np.sqrt(raw), mean.residual), steadier, sigma.variance, sigma.pull, is_wild
        squares, previous, mean_scale = Squares.of(*given), sigma, mean.log_scale
        sigma, log_scale = _fit_sigma(blocks, squares, sigma, log_scale)
        change = np.max(np.abs(sigma.eta - previous.eta) - SETTLED * np.sqrt(sigma.spread))
        is_known = np.array_equal(was_wild, is_wild) and (done >= trial or not is_wild.any())
        if is_settled := bool(done and is_known and change < NEGLIGIBLE):
            break
    if not blocks.of_sigma.is_log_linear:  # under another link, sigma's level cannot be moved alone
        squares = Squares.of(*given, is_bounded=False)
    return Pilot(mean, sigma, squares, is_wild, log_scale, is_settled)


def assumed_curvature(count: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """That of sigma's log-likelihood, at points whose squares over sigma^2 add up to `ratio`.

    The observed curvature fits the posterior's body best, but alone it would leave a point with small
    residuals free to fall for ever.
    """
    return 2 * (OBSERVED * ratio + (1 - OBSERVED) * count)


def expansion(matrix: DesignMatrix, count: np.ndarray, ratio: np.ndarray, eta: np.ndarray) -> Quadratic:
    """Sigma's log-likelihood about `eta`."""
    weight = assumed_curvature(count, ratio)
    return Quadratic(matrix.gram(weight), matrix.sums(ratio - count + weight * eta))


def at_points(design: SigmaDesign, squares: Squares, sigma: SigmaFit) -> tuple[np.ndarray, ...]:
    """The tempered counts and squares, and the mean and variance of log sigma, at sigma's points."""
    count, square = (squares.power * design.total(values) for values in (squares.rows, squares.square))
    return count, square, design.average(sigma.eta), design.average(sigma.spread)


def _fit_sigma(
    blocks: Blocks, squares: Squares, start: SigmaFit, log_scale: np.ndarray
) -> tuple[SigmaFit, np.ndarray]:
    """Newton steps on the likelihood averaged over the spread of log sigma, as in variational inference."""
    columns, prior = blocks.sigma.columns, blocks.of_pilot.linear_prior
    matrix, (count, square, eta, spread) = columns.of_parameters, at_points(blocks.sigma, squares, start)
    for _ in range(MAX_STEPS):
        quadratic = expansion(matrix, count, square * np.exp(2 * (spread - eta)), eta).with_prior(prior)
        fit = learn_scales(columns, quadratic, log_scale)[0]
        # A point's own Newton step is within one, so a much longer step is an extrapolation.
        step = (matrix @ fit.parameters - eta).clip(-2, 2)
        eta, log_scale = eta + step, fit.log_scale
        spread = np.minimum(matrix.variances(fit.root), MAX_SPREAD)
        if np.abs(step).max() < 0.3:  # the next round takes the last, small step
            break
    return SigmaFit.of(blocks.sigma, squares, eta, spread), log_scale
