"""A regression whose mean is whitened exactly, given sigma.

Where the mean can nearly interpolate some rows, sigma there can be tiny, and the mean's spread shrinks
with it: a funnel that no fixed frame fits. Under normal errors the mean's law given sigma is Gaussian,
so this target follows it. That equals integrating the mean out, for one factorisation per evaluation.
"""

import jax.numpy as jnp
import numpy as np

from bhsplines.likelihoods import Coefficients, Parameters
from bhsplines.runtime.arrays import Array, pytree
from bhsplines.samplers import expansion as ex
from bhsplines.samplers.linalg import inverse_cholesky
from bhsplines.samplers.pilot import coefficient_jacobian, prior_precision, split
from bhsplines.samplers.reversible_jump import Position, widened
from bhsplines.samplers.whitened import WhitenedRegression

MAX_WORK = 20_000_000  # rows x (the mean's parameters)^2; funnels are a trouble of small data


@pytree
class ConditionalRegression(WhitenedRegression):
    """The same posterior as `WhitenedRegression`. Only sigma's parameters come from the frames."""

    def place(self, position: Position) -> tuple[Parameters, Coefficients, Array]:
        model, points, own = self.model, self.points, _mean_indices(self)
        framed = position._replace(z=position.z.at[own].set(0.0))
        parameters, coefficients, log_jacobians = WhitenedRegression.place(self, framed)
        weight = points.weight / model.link.variance(model.predictors(coefficients, points)[ex.SIGMA])[None]

        design = ex.designs(model, position.level, points)[ex.MEAN]
        jacobian = coefficient_jacobian(model, parameters)[np.ix_(own, own)]
        precision = jacobian.T @ ex.weighted_gram(design, weight, design) @ jacobian
        precision += prior_precision(model, parameters)[np.ix_(own, own)]
        prior_pull = (model.linear_prior.target @ model.linear_prior.root)[: len(points.mean_linear)]
        pull = (ex.project(design, weight * points.y) @ jacobian).at[: len(prior_pull)].add(prior_pull)
        root = inverse_cholesky(precision)
        mean = (root @ pull + position.z[own]) @ root

        flat = jnp.concatenate([parameters.linear, *parameters.smooth]).at[own].set(mean)
        parameters = Parameters(*split(model, flat), position.level, position.log_scale)
        log_jacobians = jnp.append(log_jacobians[model.mean_terms :], jnp.log(jnp.diag(root)).sum())
        return parameters, model.coefficients(parameters), log_jacobians


def sturdier(target: WhitenedRegression) -> WhitenedRegression:
    """The same posterior with wider jumps and, where it is Gaussian and affordable, the conditional mean."""
    model, frames = target.model, target.frames
    if frames.proposal is not None:
        frames = frames._replace(proposal=widened(frames.proposal))
    work = len(_mean_indices(target)) ** 2 * np.prod(target.points.y.shape)
    is_gaussian = model.law.is_gaussian and model.linear_prior.box is None
    return (ConditionalRegression if is_gaussian and 0 < work <= MAX_WORK else WhitenedRegression)(
        model, target.points, frames, target.pooled
    )


def _mean_indices(target: WhitenedRegression) -> np.ndarray:
    """Where the mean's parameters stand in z."""
    smooth = sum(term.size for term in target.model.terms[: target.model.mean_terms])
    start = target.frames.linear_mean.shape[0]
    return np.r_[: target.points.mean_linear.shape[0], start : start + smooth]
