"""The pilot: alternate between Gaussian fits of the mean and of sigma until both have settled."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhsplines.bases.design_matrix import DesignMatrix, Matrix
from bhsplines.regression.dependent.covariance import Dependence, Scores, scores_of
from bhsplines.regression.dependent.groups import Absorber, Within
from bhsplines.regression.dependent.scales import GroupScale
from bhsplines.regression.pilot.designs import Blocks, SigmaDesign, TwoBlocks
from bhsplines.regression.pilot.squares import Squares
from bhsplines.regression.pilot.wild import wild_residuals, wild_responses
from bhsplines.regression.problem import SET_ASIDE
from bhsplines.runtime.arrays import Array, namespace, pytree, static
from bhsplines.runtime.stacks import possibly, until
from bhsplines.samplers.blocks.columns import Columns, Quadratic
from bhsplines.samplers.blocks.ridge import Ridge, learn_scales
from bhsplines.samplers.linalg import positive_part

MAX_ROUNDS = 30  # a guard against cycling; `fit.sampler` shows if it was reached
MAX_STEPS = 25  # of sigma's fit within a round
# A round may change log sigma by this share of its posterior sd, plus a change too small to move a weight.
SETTLED, NEGLIGIBLE = 0.15, 0.03
HIDDEN = 0.002  # parameters per cluster; fewer shrink the squared residuals by under this share
WITH_EFFECTS = 0.1  # the share of NEGLIGIBLE that is left where group effects are fitted
FIRST_LOG_SD = -0.35  # of random intercepts, at which they hold half of the residuals' variance
WILD_ROUNDS = 3  # in which suspected wild rows still inform sigma, since a large sigma may explain them
OBSERVED = 0.75  # the share of the observed curvature in an expansion, beside the expected
MAX_SPREAD = 0.5  # a variance of log sigma beyond which its normal approximation means little


@pytree
class MeanFit:
    """The mean under given weights, which are zero for padding. From `precision` on, arrays are by row."""

    columns: Columns = static()
    y: Array
    ridge: Ridge
    log_scale: Array  # in the units that the weights should have had
    precision: Array
    residual: Array
    leverage: Array
    variance: Array  # of the fitted value
    within: Within | None = None  # the design less any group effects
    scales: Sequence[GroupScale] = ()  # of the random ones, given this fit

    @classmethod
    def of(cls, columns: Columns, y: Array, precision: Array, log_scale: Array) -> "MeanFit":
        xp, matrix = namespace(y), columns.of_parameters
        noise = xp.vecdot(precision, y**2), xp.maximum((precision > 0).sum(-1) - columns.linear_size, 1)
        likelihood = Quadratic(matrix.gram(precision), matrix.sums(precision * y))
        fit, log_size = learn_scales(columns, likelihood, log_scale, noise)
        variance, residual = matrix.variances(fit.root), y - matrix @ fit.parameters
        leverage = xp.minimum(precision * variance, 1.0)
        return cls(columns, y, fit, fit.log_scale + log_size, precision, residual, leverage, variance)

    @classmethod
    def with_effects(cls, columns: Columns, y: Array, absorber: Absorber, log_scale: Array) -> "MeanFit":
        """Under the absorber's weights, with its effects integrated out."""
        within, precision = Within.of(absorber, columns.dense, y), absorber.weight
        matrix, (gram, score, total) = DesignMatrix.of(within.columns), within.of_the_prior()
        of_effects = absorber.leverages.sum(0)
        likelihood = Quadratic(matrix.gram(precision) + gram, matrix.sums(precision * within.y) + score)
        rows = len(y) - columns.linear_size - absorber.leverages[~np.array(absorber.groups.is_random)].sum()
        noise = precision @ within.y**2 + total, np.maximum(rows, 1)
        fit, log_size = learn_scales(columns, likelihood, log_scale, noise)
        leverage = np.minimum(of_effects + precision * matrix.variances(fit.root), 1.0)
        residual, scales = (
            within.y - matrix @ fit.parameters,
            GroupScale.all_of(within, fit.parameters, fit.root),
        )
        return cls(
            columns,
            y,
            fit,
            fit.log_scale + log_size,
            precision,
            residual,
            leverage,
            leverage / precision,
            within,
            scales,
        )

    @classmethod
    def of_blocks(cls, blocks: TwoBlocks, precision: Array, log_scale: Array, log_sd: Array) -> "MeanFit":
        """`log_sd` is that of each random factor, if there are any."""
        if blocks.groups is None:
            return cls.of(blocks.mean, blocks.y, precision, log_scale)
        return cls.with_effects(blocks.mean, blocks.y, Absorber(blocks.groups, precision, log_sd), log_scale)

    @property
    def log_sd(self) -> Array:
        return None if self.within is None else np.array([scale.typical for scale in self.scales])

    @property
    def design(self) -> Matrix:
        """Of the parameters, less what any effects explain."""
        return self.columns.of_parameters if self.within is None else DesignMatrix.of(self.within.columns)

    def scores(self, dependence: Dependence | None, directions: Array) -> Scores:
        """Along orthonormal directions of the parameters, for dependent rows or group effects."""
        columns = self.columns.dense if self.within is None else self.within.columns
        return scores_of(
            dependence, self.within, columns, self.precision, self.residual, self.ridge.parameters, directions
        )

    def hidden(self, dependence: Dependence | None) -> Array:
        """What the fit takes from each squared residual of dependent rows, beyond its leverage."""
        if dependence is None or self.ridge.root.shape[1] < HIDDEN * dependence.df:
            return 0.0
        rows = self.design @ self.ridge.root
        excess = self.scores(dependence, self.ridge.root).covariance() - (rows.T * self.precision) @ rows
        return np.vecdot(rows @ positive_part(excess), rows)

    @cached_property
    def quadratic(self) -> Quadratic:
        """The log-likelihood in theta."""
        if not self.columns.spaces:
            return self.ridge.likelihood
        matrix, precision = self.columns.matrix, self.precision
        if self.within is None:
            return Quadratic(matrix.gram(precision), matrix.sums(precision * self.y))
        absorber = self.within.absorber
        sums = matrix.cross(
            precision, DesignMatrix.of(np.zeros((len(matrix), 0)), absorber.groups.indicators)
        )
        gram = matrix.gram(precision)
        gram = gram - sums @ absorber.solve(sums.T, np.diag(gram))
        return Quadratic((gram + gram.T) / 2, matrix.sums(precision * self.within.y))

    @property
    def spare(self) -> Array:
        """1 - leverage, or zero where the mean passes through a row whatever its response."""
        return (1 - self.leverage) * ((self.leverage < 1 - 1e-7) & (self.precision > 0))


class SigmaFit(NamedTuple):
    """A normal law of log sigma at each row."""

    eta: Array
    spread: Array  # its variance
    pull: Array  # the row's own on it
    variance: Array  # the sigma^2 that the row's likelihood meets on average, 1 / E[1 / sigma^2]

    @classmethod
    def of(cls, design: SigmaDesign, squares: Squares, eta: Array, spread: Array) -> "SigmaFit":
        """From the mean and the variance at sigma's points."""
        xp = namespace(eta)
        eta, spread = design.by_row(eta), design.by_row(xp.minimum(spread, MAX_SPREAD))
        variance = xp.exp(2 * (eta - spread))
        return cls(eta, spread, squares.pull(variance, spread), variance)

    def expected(self, pull: Array) -> Array:
        """E[sigma^2], with this pull taken out of log sigma."""
        return namespace(self.eta).exp(2 * (self.eta - pull + self.spread))

    def precision(self, weight: Array, is_wild: Array, pull: Array = 0.0) -> Array:
        """Each row's weight in the mean."""
        return namespace(is_wild).where(is_wild, SET_ASIDE, 1.0) * weight / self.expected(pull)


class Pilot(NamedTuple):
    mean: MeanFit
    sigma: SigmaFit
    squares: Squares
    is_wild: Array
    log_scale: Array  # of sigma's terms
    is_settled: Array


class Start(NamedTuple):
    """What one round hands to the next."""

    sigma: SigmaFit
    is_wild: Array
    mean_scale: Array
    log_scale: Array
    log_sd: Array  # of the random intercepts; None without group effects

    @classmethod
    def at_least_squares(cls, blocks: TwoBlocks, is_wild: Array) -> "Start":
        zero = 0.0 * blocks.y
        scales = (zero[..., :1] + columns.typical_scales for columns in (blocks.mean, blocks.sigma.columns))
        log_sd = blocks.groups and np.full(len(blocks.groups.random), FIRST_LOG_SD)
        return cls(SigmaFit(zero, zero, zero, zero + 1), is_wild, next(scales), next(scales), log_sd)


def fit_pilot(blocks: Blocks, start: Pilot | None = None) -> Pilot:
    """From least squares, or from the pilot of the same rows under other caps."""
    problem, known = blocks.problem, blocks.problem.set_aside
    if start is None:
        is_wild = problem.starts.is_misleading | wild_responses(problem.ties) if known is None else known
        first = Start.at_least_squares(blocks, is_wild & problem.finds_wild_rows)
    else:
        first = Start(start.sigma, start.is_wild, start.mean.log_scale, start.log_scale, start.mean.log_sd)
    trial = WILD_ROUNDS if start is None and known is None else 0
    return alternate(blocks, first, trial, problem.finds_wild_rows, blocks.of_sigma.is_log_linear)


def alternate(
    blocks: TwoBlocks,
    start: Start,
    trial: int,
    finds_wild_rows: bool,
    is_log_linear: bool = True,
    most: int = MAX_ROUNDS,
) -> Pilot:
    """For `trial` rounds, the truncated squares of wild rows still count in sigma."""
    xp, weight, ties, blur = namespace(blocks.y), blocks.weight, blocks.ties, blocks.blur

    def one_round(done: Array, last: Start) -> tuple[Start, tuple, Array]:
        sigma, is_wild = last.sigma, last.is_wild
        mean = MeanFit.of_blocks(blocks, sigma.precision(weight, is_wild), last.mean_scale, last.log_sd)
        count, held_out = mean.spare, sigma.expected(sigma.pull)
        factor = weight * (count > 0)
        if possibly(is_wild):  # what the residual of a row that was set aside would have been with it
            left = 1 / (1 + is_wild * weight * mean.variance / held_out)
            count, factor = count * left, factor * left**2
        raw = factor * (mean.residual**2 + mean.hidden(blocks.dependence)) + count * blur**2
        if finds_wild_rows:
            is_wild = wild_residuals(raw / (xp.maximum(count, 1e-300) * held_out), count, ties)
        if possibly(is_out := is_wild & (done >= trial)):
            count, factor, raw = (values * ~is_out for values in (count, factor, raw))
        steadier = (
            factor * ties.squares(mean.residual, mean.variance) + count * blur**2 if ties.has_heap else None
        )
        given = count, xp.copysign(xp.sqrt(raw), mean.residual), steadier, sigma.variance, sigma.pull, is_wild

        def squares_of(is_bounded: bool) -> tuple[Squares, float]:
            squares = Squares.of(*given, is_bounded=is_bounded)
            if blocks.tempering is None:
                return squares, 1.0
            return blocks.tempering(squares, sigma.variance, given[1], mean.within and mean.within.absorber)

        squares, rate = squares_of(True)
        sigma, log_scale = fit_sigma(blocks, squares, sigma, last.log_scale)
        change = xp.max(xp.abs(sigma.eta - last.sigma.eta) / rate - SETTLED * xp.sqrt(sigma.spread), axis=-1)
        if mean.within is not None:  # here the weights also decide what the residuals say of sigma
            change = max(change / WITH_EFFECTS, np.max(np.abs(mean.log_sd - last.log_sd), initial=0.0))
        is_known = xp.all((is_wild == last.is_wild) & (is_wild == is_out), axis=-1)
        if not is_log_linear:  # under another link, sigma's level cannot be moved alone
            squares = squares_of(False)[0]
        # Negated, so that a lane of NaN does not hold up its stack.
        is_settled = (done > 0) & is_known & ~(change >= NEGLIGIBLE)
        return Start(sigma, is_wild, mean.log_scale, log_scale, mean.log_sd), (mean, squares), is_settled

    last, (mean, squares), is_settled = until(one_round, start, most)
    return Pilot(mean, last.sigma, squares, last.is_wild, last.log_scale, is_settled)


def assumed_curvature(count: Array, ratio: Array) -> Array:
    """That of sigma's log-likelihood, at points whose squares over sigma^2 add up to `ratio`.

    The observed curvature fits the posterior's body best, but alone it would leave a point with small
    residuals free to fall for ever.
    """
    return 2 * (OBSERVED * ratio + (1 - OBSERVED) * count)


def expansion(matrix: Matrix, count: Array, ratio: Array, eta: Array) -> Quadratic:
    """Sigma's log-likelihood about `eta`."""
    weight = assumed_curvature(count, ratio)
    return Quadratic(matrix.gram(weight), matrix.sums(ratio - count + weight * eta))


def at_points(design: SigmaDesign, squares: Squares, sigma: SigmaFit) -> tuple[Array, ...]:
    """The tempered counts and squares, and the mean and variance of log sigma, at sigma's points."""
    count, square = (squares.power * design.total(values) for values in (squares.rows, squares.square))
    return count, square, design.average(sigma.eta), design.average(sigma.spread)


def cycle_scores(pilot: Pilot) -> tuple[Array, Array]:
    """Each row's score for the mean and for log sigma, in which a cycle shows that the pilot has missed."""
    mean, squares = pilot.mean, pilot.squares
    return mean.precision * mean.residual, squares.square / pilot.sigma.variance - squares.rows


def fit_sigma(
    blocks: TwoBlocks, squares: Squares, start: SigmaFit, log_scale: Array
) -> tuple[SigmaFit, Array]:
    """Newton steps on the likelihood averaged over the spread of log sigma, as in variational inference."""
    xp, columns, prior = namespace(start.eta), blocks.sigma.columns, blocks.sigma_prior
    matrix, (count, square, eta, spread) = columns.of_parameters, at_points(blocks.sigma, squares, start)

    def newton(_: Array, last: tuple) -> tuple[tuple, None, Array]:
        eta, spread, log_scale = last
        quadratic = expansion(matrix, count, square * xp.exp(2 * (spread - eta)), eta).with_prior(prior)
        fit = learn_scales(columns, quadratic, log_scale)[0]
        # A point's own Newton step is within one, so a much longer step is an extrapolation.
        step = (matrix @ fit.parameters - eta).clip(-2, 2)
        spread = xp.minimum(matrix.variances(fit.root), MAX_SPREAD)
        # The next round takes the last, small step.
        return (eta + step, spread, fit.log_scale), None, ~(xp.abs(step).max(-1) >= 0.3)

    eta, spread, log_scale = until(newton, (eta, spread, log_scale), MAX_STEPS)[0]
    return SigmaFit.of(blocks.sigma, squares, eta, spread), log_scale
