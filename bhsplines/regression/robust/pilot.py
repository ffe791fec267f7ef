"""The pilot: alternate between Gaussian fits of the mean and of sigma until both have settled."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bhsplines.regression.robust.designs import Blocks, SigmaDesign
from bhsplines.regression.robust.squares import E, Squares, wild_rows
from bhsplines.regression.standardise import misleading_rows
from bhsplines.samplers.blocks import ridge
from bhsplines.samplers.blocks.columns import Columns, Quadratic

MAX_ROUNDS = 30
MAX_STEPS = 25  # of sigma's fit within a round
SETTLED = 0.15  # the largest change in log sigma from one round to the next, in posterior sds
SETTLED_FLOOR = 0.03  # or in itself: a change this small moves no weight enough to matter
WILD_ROUNDS = 3  # in which wild rows keep a bounded say, so that sigma can rise to rows that are not
SET_ASIDE = 1e-30  # the factor on a wild row's weight
MAX_SPREAD = 0.5  # a variance of log sigma beyond which its normal approximation means little


@dataclass(frozen=True, eq=False)
class MeanFit:
    """The mean under given weights. Arrays are by row."""

    precision: np.ndarray
    quadratic: Quadratic
    log_scale: np.ndarray
    residual: np.ndarray
    leverage: np.ndarray
    variance: np.ndarray  # of the fitted value

    @classmethod
    def of(cls, columns: Columns, y: np.ndarray, precision: np.ndarray, log_scale: np.ndarray) -> "MeanFit":
        quadratic = Quadratic(columns.gram(precision), columns.sums(precision * y))
        noise = (
            precision @ y**2,
            max(np.count_nonzero(precision > SET_ASIDE**0.5) - columns.linear.shape[1], 1),
        )
        fit = ridge.solve(columns, ridge.in_parameters(columns, quadratic), log_scale)
        fit, log_size = ridge.learn_scales(columns, fit, noise)
        variance = columns.variances(ridge.to_theta(columns, fit.root))
        residual = y - columns @ ridge.to_theta(columns, fit.parameters)
        leverage = np.minimum(precision * variance, 1.0)
        return cls(precision, quadratic, fit.log_scale + log_size, residual, leverage, variance)

    @property
    def spare(self) -> np.ndarray:
        """1 - leverage, or zero where the mean passes through a row whatever its response."""
        return np.where(self.leverage < 1 - 1e-7, 1 - self.leverage, 0.0)


@dataclass(frozen=True, eq=False)
class SigmaFit:
    """A normal law of log sigma at each row."""

    eta: np.ndarray
    spread: np.ndarray  # its variance
    pull: np.ndarray  # the row's own on it

    @property
    def variance(self) -> np.ndarray:
        """The sigma^2 that the row's likelihood meets on average, 1 / E[1 / sigma^2]."""
        return np.exp(2 * (self.eta - self.spread))

    def precision(self, weight: np.ndarray, is_wild: np.ndarray) -> np.ndarray:
        """Each row's weight in the mean, which must not depend on the row's own error."""
        return (
            weight
            * np.exp(-2 * (self.eta - self.pull + E("W", 0) * self.spread))
            * np.where(is_wild, SET_ASIDE, 1.0)
        )


@dataclass(frozen=True, eq=False)
class Pilot:
    mean: MeanFit
    sigma: SigmaFit
    squares: Squares
    is_wild: np.ndarray
    log_scale: np.ndarray  # of sigma's terms


def fit_pilot(blocks: Blocks, start: Pilot | None = None) -> Pilot:
    """From least squares, or from the pilot of the same rows under other caps."""
    rows, design, blur = blocks.problem.rows, blocks.sigma, blocks.problem.noise.floor
    y, weight, n = rows.y[0], rows.weight[0], len(rows.count)
    if start is None:
        sigma, is_wild = SigmaFit(*np.zeros((3, n))), misleading_rows(rows)
        mean_scale, log_scale = ridge.first_scales(blocks.mean), ridge.first_scales(design.columns)
    else:
        sigma, is_wild, mean_scale, log_scale = (
            start.sigma,
            start.is_wild,
            start.mean.log_scale,
            start.log_scale,
        )
    theta = None
    for done in range(MAX_ROUNDS):
        mean = MeanFit.of(blocks.mean, y, sigma.precision(weight, is_wild), mean_scale)
        spare, own_variance = mean.spare, np.exp(2 * (sigma.eta - sigma.pull))
        # The held-out residual's variance, over the fitted one's; for a row set aside they are the same.
        doubt = np.where(is_wild, 1 + weight * mean.variance / own_variance, 1.0)
        count = spare / doubt
        square = (spare > 0) * weight * mean.residual**2 / doubt**2 + count * blur**2
        was_wild, is_wild = (
            is_wild,
            wild_rows(square / np.maximum(count, 1e-300) / own_variance, count, n - blocks.problem.heap),
        )
        has_say = ~is_wild | (done < WILD_ROUNDS)
        squares = Squares.of(count * has_say, square * has_say, sigma.variance, sigma.pull, is_wild)
        previous, mean_scale = sigma, mean.log_scale
        sigma, theta, log_scale = _fit_sigma(blocks, design, squares, sigma, theta, log_scale)
        change = np.abs(sigma.eta - previous.eta) - SETTLED * np.sqrt(sigma.spread)
        is_known = np.array_equal(was_wild, is_wild) and (done >= WILD_ROUNDS or not is_wild.any())
        if done and is_known and change.max() < SETTLED_FLOOR:
            break
    if not blocks.of_sigma.is_log_linear:  # under another link the level cannot be moved alone
        squares = Squares.of(count * ~is_wild, square * ~is_wild, sigma.variance, sigma.pull, is_wild, False)
    if E("V", 0):
        print(
            "rounds",
            done + 1,
            "power",
            squares.power,
            "scales",
            log_scale.round(1),
            mean_scale.round(1),
            "extra sd",
            squares.level_variance**0.5,
        )
    return Pilot(mean, sigma, squares, is_wild, log_scale)


def expansion(columns: Columns, count: np.ndarray, ratio: np.ndarray, eta: np.ndarray) -> Quadratic:
    """Sigma's log-likelihood about `eta`, at points whose squares average `ratio` times sigma^2 in all.

    The curvature is midway between the observed and the expected. The first alone would leave a point
    with small residuals free to fall for ever.
    """
    weight = ratio + count
    return Quadratic(columns.gram(weight), columns.sums(ratio - count + weight * eta))


def at_points(design: SigmaDesign, squares: Squares, sigma: SigmaFit) -> tuple[np.ndarray, ...]:
    """The tempered counts and squares, and the mean and variance of log sigma, at sigma's points."""
    sizes = design.total(np.ones(len(squares.count)))
    count, square = (squares.power * design.total(values) for values in (squares.count, squares.square))
    return count, square, design.total(sigma.eta) / sizes, design.total(sigma.spread) / sizes


def _fit_sigma(
    blocks: Blocks, design: SigmaDesign, squares: Squares, start: SigmaFit, theta: None, log_scale: np.ndarray
) -> tuple[SigmaFit, None, np.ndarray]:
    """Newton steps on the likelihood averaged over the spread of log sigma, as in variational inference."""
    columns, prior = design.columns, blocks.of_pilot.linear_prior
    count, square, eta, spread = at_points(design, squares, start)
    for _ in range(MAX_STEPS):
        quadratic = expansion(columns, count, square * np.exp(2 * (spread - eta)), eta).with_prior(prior)
        fit = ridge.solve(columns, ridge.in_parameters(columns, quadratic), log_scale)
        fit = ridge.learn_scales(columns, fit)[0]
        # Each point's own Newton step is within one, so a longer step is an extrapolation.
        step = (columns @ ridge.to_theta(columns, fit.parameters) - eta).clip(-2, 2)
        eta, log_scale = eta + step, fit.log_scale
        spread = np.minimum(columns.variances(ridge.to_theta(columns, fit.root)), MAX_SPREAD)
        if np.abs(step).max() < 0.3:
            break
    sigma = SigmaFit(design.by_row(eta), design.by_row(spread), start.pull)
    return dataclasses.replace(sigma, pull=squares.pull(sigma.variance, sigma.spread)), None, log_scale
