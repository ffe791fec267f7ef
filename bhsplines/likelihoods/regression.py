"""The joint density of a regression whose mean and sigma are sums of terms."""

from typing import NamedTuple

from bhsplines.arrays import Array, namespace, pytree, row, static
from bhsplines.likelihoods.noise import error_logpdf
from bhsplines.likelihoods.points import Points, tamed
from bhsplines.priors import Exp, LinearPrior, Link, Term


class Parameters(NamedTuple):
    """A point of the padded, unconstrained parameter space."""

    linear: Array  # the mean's linear parameters, then sigma's, then log df under Student-t errors
    smooth: tuple[Array, ...]  # per term, v
    level: Array  # (terms,): rows of the terms' tables
    log_scale: Array  # (terms,)


class Coefficients(NamedTuple):
    """What the likelihood depends on."""

    linear: Array
    smooth: tuple[Array, ...]
    level: Array


@pytree
class Regression:
    """y = mean(x) + sigma(x) e, with normal or Student-t errors e."""

    terms: tuple[Term, ...]  # the mean's, then sigma's
    linear_prior: LinearPrior
    link: Link
    mean_terms: int = static(default=0)
    student: bool = static(default=False)

    def coefficients(self, parameters: Parameters) -> Coefficients:
        smooth = tuple(
            term.coefficients(parameters.smooth[i], parameters.level[i]) for i, term in enumerate(self.terms)
        )
        return Coefficients(self.linear_prior.coefficients(parameters.linear), smooth, parameters.level)

    def term_values(self, coefficients: Coefficients, points: Points) -> list[Array]:
        """Each term at the points, times its multiplier."""
        values = []
        for i, (term, by) in enumerate(zip(self.terms, points.by, strict=True)):
            levels = row(term.axis_levels, coefficients.level[i])
            value = term.basis.evaluate(coefficients.smooth[i], points.features[i], levels)
            values.append(value if by is None else value * by)
        return values

    def predictors(self, coefficients: Coefficients, points: Points) -> tuple[Array, Array, Array]:
        """The mean (rows, points), sigma's predictor eta (points,), and log df."""
        xp = namespace(coefficients.linear, points.y)
        p, q = len(points.mean_linear), len(points.sigma_linear)
        values = self.term_values(coefficients, points)
        smooth_mean = sum(value[None] for value in values[: self.mean_terms])
        # As a plain matrix, or XLA transposes it for every gradient.
        mean = (coefficients.linear[:p] @ points.mean_linear.reshape(p, points.y.size)).reshape(
            points.y.shape
        )
        mean += smooth_mean if points.reach is None else smooth_mean * points.reach
        eta = coefficients.linear[p : p + q] @ points.sigma_linear + sum(values[self.mean_terms :])
        return mean, eta, coefficients.linear[-1] if self.student else xp.zeros(())

    def point_logpdf(self, square: Array, eta: Array, log_df: Array, count: Array) -> Array:
        """The log-likelihood of `count` rows with this weighted sum of squares."""
        df = namespace(log_df).exp(log_df) if self.student else None
        if isinstance(self.link, Exp):
            square = square + count * self.link.blur**2
        return error_logpdf(square, self.link.variance(eta), df, count)

    def log_likelihood(self, coefficients: Coefficients, points: Points) -> Array:
        """The log-likelihood, without the constant sum of log(weight) / 2."""
        mean, eta, log_df = self.predictors(coefficients, points)
        square = (points.weight * (points.y - mean) ** 2).sum(0)
        return self.point_logpdf(tamed(square, eta, points), eta, log_df, points.count).sum()

    def log_prior(self, parameters: Parameters) -> Array:
        total = self.linear_prior.log_prior(parameters.linear)
        for i, term in enumerate(self.terms):
            level, log_scale = parameters.level[i], parameters.log_scale[i]
            total += term.log_prior(parameters.smooth[i], level, log_scale) + term.log_hyperprior(
                level, log_scale
            )
        return total

    def logdensity(self, parameters: Parameters, points: Points) -> Array:
        """The log posterior density, up to a constant that is the same at every level."""
        return self.log_prior(parameters) + self.log_likelihood(self.coefficients(parameters), points)
