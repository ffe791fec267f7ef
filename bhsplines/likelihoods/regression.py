"""The joint density of a regression whose mean and sigma are sums of terms."""

from typing import NamedTuple

from bhsplines.likelihoods.laws import JOINT_LAWS, JointLaw
from bhsplines.likelihoods.points import Points, tamed
from bhsplines.priors import Exp, LinearPrior, Link, Term
from bhsplines.runtime.arrays import Array, pytree, row, static


class Linear(NamedTuple):
    """The parameters that have no level, by name. Each block lies along the last axis."""

    mean: Array
    sigma: Array
    law: Array  # unconstrained; empty for a law that has none

    @classmethod
    def split(cls, linear: Array, mean_size: int, sigma_size: int) -> "Linear":
        end = mean_size + sigma_size
        return cls(linear[..., :mean_size], linear[..., mean_size:end], linear[..., end:])

    @classmethod
    def of(cls, linear: Array, points: Points) -> "Linear":
        """The blocks that go with the columns of `points`."""
        return cls.split(linear, len(points.mean_linear), len(points.sigma_linear))

    @property
    def law_parameter(self) -> Array:
        """The law's one parameter, or zero."""
        return self.law[..., 0] if self.law.shape[-1] else self.law.sum(-1)


class Parameters(NamedTuple):
    """A point of the padded, unconstrained parameter space."""

    linear: Array  # the blocks of `Linear`, end to end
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
    """y = mean(x) + sigma(x) e, with errors e of the law that `errors` names."""

    terms: tuple[Term, ...]  # the mean's, then sigma's
    linear_prior: LinearPrior
    link: Link
    mean_terms: int = static(default=0)
    errors: str = static(default="normal")

    @property
    def law(self) -> type[JointLaw]:
        return JOINT_LAWS[self.errors]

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
        """The mean (rows, points), sigma's predictor eta (points,), and the law's parameter."""
        linear = Linear.of(coefficients.linear, points)
        values = self.term_values(coefficients, points)
        smooth_mean = sum(value[None] for value in values[: self.mean_terms])
        # As a plain matrix, or XLA transposes it for every gradient.
        mean = (linear.mean @ points.mean_linear.reshape(len(linear.mean), points.y.size)).reshape(
            points.y.shape
        )
        mean += smooth_mean if points.reach is None else smooth_mean * points.reach
        eta = linear.sigma @ points.sigma_linear + sum(values[self.mean_terms :])
        return mean, eta, linear.law_parameter

    def point_logpdf(self, square: Array, eta: Array, of_law: Array, count: Array) -> Array:
        """The log-likelihood of `count` rows with this weighted sum of squares."""
        if isinstance(self.link, Exp):
            square = square + count * self.link.blur**2
        return self.law.at(of_law).log_likelihood(square, self.link.variance(eta), count)

    def log_likelihood(self, coefficients: Coefficients, points: Points) -> Array:
        """The log-likelihood, without the constant sum of log(weight) / 2."""
        mean, eta, of_law = self.predictors(coefficients, points)
        square = (points.weight * (points.y - mean) ** 2).sum(0)
        return self.point_logpdf(tamed(square, eta, points), eta, of_law, points.count).sum()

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
